"""The base class of optimizers: parameter groups, and state that can be saved."""

from __future__ import annotations

import copy
import functools
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from typing import Any, ClassVar

from fuselet import _core
from fuselet._core import Tensor
from fuselet._signatures import shown
from fuselet.autograd.gradients import zero_grads

Group = dict[str, Any]
Params = Iterable[Tensor] | Iterable[tuple[str, Tensor]] | Iterable[Group]


class Optimizer:
    """Holds `param_groups`, whose settings may be changed between steps, and a `state` for each parameter.

    A subclass defines `step`. Whatever is pending when that returns is evaluated, as one plan.
    """

    needs_closure: ClassVar[bool] = False  # Whether `step` has to be given a function that computes the loss.
    calls_backward: ClassVar[bool] = False  # Whether that function must leave `backward` to the optimizer.
    _seen: set[int] | None = None  # The parameters so far, while the first groups are added.

    def __init_subclass__(cls, *, evaluates: bool = False) -> None:
        """A subclass whose `step` calls `evaluate` itself says so with `evaluates=True`."""
        super().__init_subclass__()
        if "step" in vars(cls) and not evaluates:
            cls.step = _then_evaluate(cls.step)  # type: ignore[method-assign]

    def __init__(self, params: Params, defaults: Group) -> None:
        self.defaults = defaults
        self.state: defaultdict[Tensor, dict[str, Any]] = defaultdict(dict)
        self.param_groups: list[Group] = []
        if isinstance(params, Tensor):
            raise TypeError(
                "an optimizer takes an iterable of tensors or of dictionaries, but got one tensor"
            )
        items = _in_order(params)
        if not items:
            raise ValueError("the optimizer got an empty parameter list")
        self._seen = set()
        for group in items if isinstance(items[0], dict) else [{"params": items}]:
            self.add_param_group(group)
        del self._seen
        _core.evaluate()  # Or the first step would draw the initial weights, and hold them beside the new.

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Updates each parameter that has a gradient. `closure` is called first, and its result returned."""
        raise NotImplementedError(f"{type(self).__name__} does not define step()")

    def zero_grad(self, set_to_none: bool = True) -> None:
        for group in self.param_groups:
            zero_grads(group["params"], set_to_none)

    def add_param_group(self, param_group: Group) -> None:
        """Adds `{"params": ..., setting: value, ...}`. The other settings come from `defaults`."""
        require_keys("a parameter group", param_group, "params")
        given = param_group["params"]
        params = [given] if isinstance(given, Tensor) else _in_order(given)
        names = {}
        if params and all(isinstance(item, tuple) for item in params):
            names, params = {"param_names": [name for name, _ in params]}, [param for _, param in params]
        seen = {id(param) for param in _params_of(self.param_groups)} if self._seen is None else self._seen
        for param in params:
            if not isinstance(param, Tensor):
                raise TypeError(f"an optimizer can only update tensors, but got {type(param).__name__}")
            if not param.is_leaf:
                raise ValueError("an optimizer cannot update a tensor that was computed from others")
            if id(param) in seen:
                raise ValueError(f"a parameter of shape {param.shape} was given to the optimizer twice")
            seen.add(id(param))
        group = {"params": None} | self.defaults | param_group | {"params": params} | names
        self._check_settings(group)
        param_group.update(group)
        self.param_groups.append(param_group)

    def _check_settings(self, group: Group) -> None:
        """Raises if a group's settings make no sense."""

    def state_dict(self) -> dict[str, Any]:
        """Settings and state in PyTorch's form, where parameters go by their position."""
        positions = {param: i for i, param in enumerate(_params_of(self.param_groups))}
        return {
            "state": {i: self.state[param] for param, i in positions.items() if self.state.get(param)},
            "param_groups": [g | {"params": [positions[p] for p in g["params"]]} for g in self.param_groups],
        }

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Takes over settings and state. If they do not fit, this raises and has changed nothing."""
        require_keys("an optimizer's state", state_dict, "state", "param_groups")
        saved_groups = state_dict["param_groups"]
        sizes, saved_sizes = ([len(g["params"]) for g in gs] for gs in (self.param_groups, saved_groups))
        if sizes != saved_sizes:
            raise ValueError(
                f"the saved groups have {saved_sizes} parameters, but the optimizer's have {sizes}"
            )
        groups = [
            group | copy.deepcopy(saved) | {"params": group["params"]}
            for group, saved in zip(self.param_groups, saved_groups, strict=True)
        ]
        state: defaultdict[Tensor, dict[str, Any]] = defaultdict(dict)
        for group, saved in zip(groups, saved_groups, strict=True):
            if missing := [name for name in self.defaults if name not in saved]:
                raise ValueError(f"the saved state is not from {type(self).__name__}: it lacks {missing}")
            self._check_settings(group)
            for param, position in zip(group["params"], saved["params"], strict=True):
                if saved_state := state_dict["state"].get(position):
                    state[param] = self._restored_state(saved_state, param, group)
        self.state, self.param_groups = state, groups

    def _restored_state(self, saved: Mapping[str, Any], param: Tensor, group: Group) -> dict[str, Any]:
        return {name: _copy_for(param, value) for name, value in saved.items()}

    def __repr__(self) -> str:
        groups = [
            "".join(
                [
                    f"Parameter Group {i}\n",
                    *(f"    {k}: {group[k]}\n" for k in sorted(group) if k != "params"),
                ]
            )
            for i, group in enumerate(self.param_groups)
        ]
        return f"{type(self).__name__} (\n" + "\n".join(groups) + ")"


def require_keys(what: str, given: Any, *keys: str) -> None:
    if not isinstance(given, Mapping):
        raise TypeError(f"{what} must be a dictionary, but got {shown(given)}")
    if missing := [key for key in keys if key not in given]:
        raise ValueError(f"{what} needs the keys {missing}, but has {shown(list(given))}")


def _then_evaluate(step: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(step)
    def step_and_evaluate(*args: Any, **kwargs: Any) -> Any:
        result = step(*args, **kwargs)
        _core.evaluate()
        return result

    return step_and_evaluate


def _in_order(params: Iterable[Any]) -> list[Any]:
    if isinstance(params, set | frozenset):
        raise TypeError("parameters need an order that is the same in every run, and a set has none")
    return list(params)


def _params_of(groups: list[Group]) -> list[Tensor]:
    return [param for group in groups for param in group["params"]]


def _copy_for(param: Tensor, value: Any) -> Any:
    """Copies saved state to the parameter's device and, if it is floating-point, to its dtype."""
    if isinstance(value, Tensor):
        dtype = param.dtype if value.dtype.is_floating_point else value.dtype
        return value.detach().to(param.device, dtype).clone()
    if isinstance(value, dict):
        return {key: _copy_for(param, item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(_copy_for(param, item) for item in value)
    return copy.deepcopy(value)
