"""Neural style transfer (Gatys, Ecker and Bethge, 2015), over any net that turns images into feature maps."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

from fuselet import nn, optim
from fuselet._core import Tensor
from fuselet.autograd import enable_grad, no_grad
from fuselet.nn._modes import evaluating


def layer_outputs(net: nn.Module, layers: Sequence[str], input: Tensor) -> list[Tensor]:
    """Runs `net` and returns what the named submodules gave, at their first call if they had several.

    Evaluation is lazy, so the layers after the last of them cost nothing.
    """
    if isinstance(layers, str):
        raise ValueError(f"layers are given as lists of names, so write [{layers!r}]")
    outputs: dict[str, Tensor] = {}

    def keep(name: str, module: nn.Module, args: Any, output: object) -> None:
        if not isinstance(output, Tensor):
            raise TypeError(f"the layer {name!r} must give one tensor, but gave a {type(output).__name__}")
        outputs.setdefault(name, output.clone())  # The next layer may work in place.

    modules = dict(net.named_modules(remove_duplicate=False))
    with ExitStack() as hooks:
        for name in layers:
            if name not in modules:
                children = ", ".join(child for child, _ in net.named_children())
                raise ValueError(f"the net has no layer {name!r}; at its top it has {children}")
            hooks.enter_context(modules[name].register_forward_hook(partial(keep, name)))
        net(input.clone())
    if missed := [name for name in layers if name not in outputs]:
        raise ValueError(f"the net never called {', '.join(missed)}")
    return [outputs[name] for name in layers]


def gram_matrix(maps: Tensor) -> Tensor:
    """The mean product of each pair of channels: from (N, C, ...) to (N, C, C)."""
    pixels = maps.movedim(1, -1).reshape(len(maps), -1, maps.shape[1])
    return pixels.mT @ pixels / pixels.shape[1]


def style_transfer(
    extractor: nn.Module,
    content: Tensor,
    style: Tensor,
    content_layers: Sequence[str],
    style_layers: Sequence[str],
    *,
    style_weight: float = 30.0,
    smoothness: float = 0.0,
    steps: int = 200,
    start: Tensor | None = None,
    callback: Callable[[Tensor, float], object] | None = None,
) -> Tensor:
    """An image with the features of `content` and the Gram matrices of `style`, found by L-BFGS.

    Images are (C, H, W) or (N, C, H, W), as `extractor` expects them, and `style` may have another size.
    The search runs from `start`, or else from `content`, for about `steps` evaluations of the loss, and calls
    `callback(image, loss)` after each. It leaves the extractor as it was, and does not clip the result.

    Each layer's squared error is divided by its target's square, so the weights suit any extractor.
    `smoothness` weighs the mean squared difference of neighbouring pixels.
    """
    if not style_layers:
        raise ValueError("style_layers must name at least one layer")
    if start is not None and start.shape != content.shape:
        raise ValueError(f"start must have the content's shape {content.shape}, but has {start.shape}")
    contents, styles = _as_batch("content", content), _as_batch("style", style)
    if len(styles) not in (1, len(contents)):
        raise ValueError(
            f"expected one style, or one for each of {len(contents)} images, but got {len(styles)}"
        )
    image = _as_batch("start", content if start is None else start).clone().requires_grad_()
    optimizer = optim.LBFGS(
        [image], max_iter=steps, max_eval=steps, history_size=20, line_search_fn="strong_wolfe"
    )

    def closure() -> Tensor:
        maps = layer_outputs(extractor, [*content_layers, *style_layers], image)
        grams = [gram_matrix(layer) for layer in maps[len(content_layers) :]]
        loss = _mismatch(grams, style_targets) * style_weight
        if content_layers:
            loss = loss + _mismatch(maps[: len(content_layers)], content_targets)
        if smoothness:
            loss = loss + _roughness(image) * smoothness
        # As a sum over pixels, the loss has gradients that stay clear of the optimizer's absolute tolerances.
        total = loss * image.numel()
        optimizer.zero_grad()
        total.backward(inputs=image)
        del maps, grams  # Whatever is still held when the loss is read has to be stored.
        if not loss.isfinite():
            raise FloatingPointError("the loss is not finite: check the images and the extractor's weights")
        if callback is not None:
            callback(image.detach().clone().view(content.shape), loss.item())
        return total

    with evaluating(extractor):
        with no_grad():
            content_targets = layer_outputs(extractor, content_layers, contents)
            style_targets = [gram_matrix(layer) for layer in layer_outputs(extractor, style_layers, styles)]
        with enable_grad():
            optimizer.step(closure)
    return image.detach().view(content.shape)


def _as_batch(name: str, images: Tensor) -> Tensor:
    if images.ndim not in (3, 4) or not images.dtype.is_floating_point:
        raise ValueError(
            f"{name} must be floats (C, H, W) or (N, C, H, W), not {images.dtype!r} {images.shape}"
        )
    return images.detach().view(-1, *images.shape[-3:])


def _mismatch(values: list[Tensor], targets: list[Tensor]) -> Tensor:
    first, *others = (
        (value - target).square().mean() / target.square().mean().clamp_min(1e-12)
        for value, target in zip(values, targets, strict=True)
    )
    return sum(others, first) / len(values)


def _roughness(images: Tensor) -> Tensor:
    down, across = images[..., 1:, :] - images[..., :-1, :], images[..., 1:] - images[..., :-1]
    return (down.square().sum() + across.square().sum()) / images.numel()
