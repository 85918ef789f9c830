"""Times the layers, losses and optimizers that are written in other ops beside PyTorch's, small and large.

Layers and losses run forward and backward. Our images are channels-last, as they are after a convolution.
"""

import argparse
import functools
import re
from contextlib import ExitStack, closing
from typing import Any

from engines import pause
from op_runner import Runner
from remote import Remote
from report import cpu_name, print_table
from time_ops import race

# Images, logits, and the widths of a multi-layer perceptron.
SIZES = {
    "small": ((8, 16, 8, 8), (64, 10), (64, 32, 10)),
    "large": ((32, 64, 32, 32), (1024, 1024), (1024, 1024, 512, 256, 10)),
}
LAYERS = [
    *(f"F.{name}(x)" for name in ("relu6", "hardswish", "elu", "gelu", "silu", "softplus", "mish")),
    *("F.gelu(x, approximate='tanh')", "F.prelu(x, c)", "F.glu(x, 1)", "maxout(x)", "F.dropout2d(x, 0.0001)"),
    *(
        "F.layer_norm(a, row.shape, row, row)",
        "F.group_norm(x, 8, c, c)",
        "F.instance_norm(x, weight=c, bias=c)",
    ),
    *("F.local_response_norm(x, 5)", "F.lp_pool2d(x, 2, 2)", "F.lp_pool2d(x, 4, 3, 2)"),
    *("soft_pool(x, 2, 2)", "soft_pool(x, 3, 2)", "locally_connected(x[:, :8], local)"),
    *(f"F.pad(x, (1, 1, 1, 1), '{mode}')" for mode in ("constant", "reflect", "replicate", "circular")),
    *(
        f"F.{name}(a, p)"
        for name in ("mse_loss", "l1_loss", "huber_loss", "binary_cross_entropy_with_logits")
    ),
    *("F.binary_cross_entropy(a.sigmoid(), p)", "F.kl_div(a, p, reduction='batchmean')"),
    *("F.gaussian_nll_loss(a, p, a.exp())", "F.multi_margin_loss(a, labels)", "F.nll_loss(a, labels)"),
    *(
        "F.cross_entropy(a, labels, label_smoothing=0.1)",
        "F.cross_entropy(a, p)",
        "F.cross_entropy(x, pixels)",
    ),
    "F.cross_entropy(x, pixels, p_c)",
    "spectral_norm(a)",
]
UPDATES = [
    *(f"update('{name}')" for name in ("Adagrad", "Adadelta", "RMSprop")),
    "clipped_update()",
    "lbfgs()",
]
CASES = [*(f"backward({expression})" for expression in LAYERS), *UPDATES]


class ToolboxRunner(Runner):
    """What PyTorch has no name for is written as its users would write it."""

    def __init__(self, engine: str, device: str, threads: int | None, size: str) -> None:
        self.ours = engine == "fuselet"
        image, logits, self.widths = SIZES[size]
        _, channels, height, width = image
        local = (height - 2, width - 2, 8, 8, 3, 3)
        super().__init__(
            engine,
            device,
            threads,
            {"x": image, "c": (channels,), "a": logits, "row": logits[1:], "local": local},
        )
        lib = self.lib
        self.linear = lib.nn.Linear(logits[1], logits[1], device=device)
        self.linear.weight.data = self.normal(self.linear.weight.shape)
        lib.nn.utils.spectral_norm(self.linear).weight_u.data = self.normal(logits[1:])
        self.linear.bias.data.zero_()
        self.inputs["weight"] = self.linear.weight_orig
        self.names |= {
            "p": self.normal(logits).sigmoid(),
            "p_c": self.normal((channels,)).sigmoid(),
            "labels": self.normal(logits).argmax(1),
            "pixels": self.normal(image).argmax(1),
            "spectral_norm": lambda x: self.linear(x[:8]),
        }
        helpers = ("maxout", "soft_pool", "locally_connected", "update", "clipped_update", "lbfgs")
        self.names |= {name: getattr(self, name) for name in helpers}
        self.optimizer = functools.cache(self.optimizer)

    def normal(self, shape: tuple[int, ...], seed: str = "") -> Any:
        tensor = super().normal(shape, seed)
        if not (self.ours and len(shape) == 4):
            return tensor
        return self.lib.from_numpy(tensor.movedim(1, 3).cpu().numpy()).to(self.device).movedim(3, 1).clone()

    def maxout(self, x: Any) -> Any:
        return self.lib.nn.functional.maxout(x, 2) if self.ours else x.unflatten(1, (-1, 2)).amax(2)

    def soft_pool(self, x: Any, size: int, stride: int) -> Any:
        if self.ours:
            return self.lib.nn.functional.logsumexp_pool2d(x, size, stride)
        return (
            x.unfold(2, size, stride).unfold(3, size, stride).logsumexp((4, 5))
            - self.lib.tensor(size**2).log()
        )

    def locally_connected(self, x: Any, weight: Any) -> Any:
        if self.ours:
            return self.lib.nn.functional.locally_connected(x, weight)
        return self.lib.einsum("nchwij,hwocij->nohw", x.unfold(2, 3, 1).unfold(3, 3, 1), weight)

    def parameters(self) -> list[Any]:
        pairs = zip(self.widths, self.widths[1:], strict=False)
        return [self.normal(shape).requires_grad_() for m, n in pairs for shape in ((n, m), (n,))]

    def optimizer(self, name: str) -> Any:
        params = self.parameters()
        for param in params:
            param.grad = self.normal(param.shape, "gradient")
        fastest = {"fused": True} if name in ("SGD", "Adagrad") else {"foreach": True}
        return getattr(self.lib.optim, name)(params, **fastest)

    def update(self, name: str) -> Any:
        self.optimizer(name).step()
        return self.optimizer(name).param_groups[0]["params"][0]

    def clipped_update(self) -> Any:
        self.lib.nn.utils.clip_grad_norm_(self.optimizer("SGD").param_groups[0]["params"], 1.0, foreach=True)
        return self.update("SGD")

    def lbfgs(self) -> Any:
        """Twenty iterations from a fresh start, on a cheap loss, so that the optimizer is what counts.

        It is float64, because in float32 rounding sends the libraries' line searches down different paths.
        """
        shape = (self.widths[0], self.widths[0] // 4)
        x, scales = self.cotangent(shape).double().requires_grad_(), self.cotangent(shape, "scales").exp()
        optimizer = self.lib.optim.LBFGS([x], line_search_fn="strong_wolfe")

        def closure() -> Any:
            optimizer.zero_grad()
            (loss := (scales * (x - 1).square()).sum()).backward()
            return loss

        optimizer.step(closure)
        return x


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="only the cases that match")
    parser.add_argument("--size", choices=SIZES, default="large")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--threads", type=int)
    parser.add_argument("--seconds", type=float, default=0.05, help="for each engine and case")
    options = parser.parse_args()
    engines = ["fuselet", "torch", "torch-nhwc"]
    with ExitStack() as cleanup:
        settings = options.device, options.threads, options.size
        runners = [
            cleanup.enter_context(closing(Remote(ToolboxRunner, engine, *settings))) for engine in engines
        ]
        cases = [case for case in CASES if re.search(options.pattern, case)]
        rows = [
            race(case, runners, options.seconds, pause(options.device, options.threads)) for case in cases
        ]
    print(f"Microseconds on {options.device}, with {cpu_name(options.threads)}; the target is 0.9x")
    print_table(["operation", *engines, "ratio"], rows)


if __name__ == "__main__":
    main()
