"""Finds all that a user can call with tensors and settings, by walking the public names."""

import enum
import inspect
import operator
import re
from typing import NamedTuple

import fuselet as fl
from fuselet._signatures import python_twin

LEFT_OUT = re.compile(
    # These change the process or start others, reach files or the network, or take whole models.
    r"set_\w+|\w*seed\w*|use_\w+|autocast|(no|enable)_grad|inference_mode|cuda"
    r"|save\w*|load\w*|download|splits|read_idx|from_dlpack|export_onnx|profile|summary|\w*Trainer"
    r"|Batches|StreamedDataset|prepare_like|preprocessing|channel_statistics"
    # These are Python's own, or only bases.
    r"|dtype|Size|Module|RNN(Cell)?Base|Optimizer|LRScheduler|Sampler|IterableDataset|Metric|Distribution"
)
OPERATORS = re.compile(r"__(?!init|new|class|deepcopy|dlpack|array|reduce|...attr|.etstate)\w+__")


class Parameter(NamedTuple):
    name: str
    hint: str
    required: bool = True
    keyword_only: bool = False
    starred: bool = False


class Subject(NamedTuple):
    """`template` is a line of Python with a field for each list of parameters."""

    name: str
    template: str
    signatures: list


def parameters_of(function):
    if inspect.isbuiltin(function):
        function = python_twin(function)
    try:
        found = list(inspect.signature(function).parameters.values())
    except ValueError:  # A class of the engine's.
        return [Parameter("data", "Any", required=False, starred=True)]
    if inspect.isclass(function) and any(p.name == "options" for p in found):  # They go to the base class.
        own = [p.name for p in found]
        inherited = list(inspect.signature(function.__base__).parameters.values())[1:]
        found += [p for p in inherited if p.name not in own]
    listed = [
        Parameter(
            p.name.replace("from_", "from"),
            "Any" if p.annotation is p.empty else str(p.annotation),
            p.default is p.empty,
            p.kind is p.KEYWORD_ONLY,
            p.kind is p.VAR_POSITIONAL,
        )
        for p in found
        if p.kind is not p.VAR_KEYWORD and p.name not in ("options", "num_workers", "multiprocessing_context")
    ]
    if any(p.name == "kwargs" for p in found):
        listed += [Parameter(name, name, required=False, keyword_only=True) for name in ("dtype", "device")]
    return listed


def public(path):
    module = operator.attrgetter(path)(fl) if path else fl
    for name in getattr(module, "__all__", None) or dir(module):
        if name.startswith("_") or LEFT_OUT.fullmatch(name) or not callable(value := getattr(module, name)):
            continue
        is_imported = value.__module__ != module.__name__ and not hasattr(module, "__path__")
        if not is_imported and not isinstance(value, enum.EnumType):
            yield f"{path}.{name}".lstrip("."), value


def functions(*paths):
    return [Subject(n, f"lib.{n}({{}})", [parameters_of(f)]) for path in paths for n, f in public(path)]


def objects(path, template, method=None):
    """Each class is built and then used, with the parameters of `method` if there is one."""
    for name, value in public(path):
        if not inspect.isclass(value):
            yield Subject(name, f"lib.{name}({{}})", [parameters_of(value)])
        elif getattr(value, "forward", None) is fl.nn.Module.forward:  # A container.
            yield Subject(name, f"listed(lib.{name}({{}}))", [parameters_of(value)])
        elif method is None:
            yield Subject(name, template.replace("$", f"lib.{name}"), [parameters_of(value)])
        elif hasattr(value, method):
            signatures = [parameters_of(value), parameters_of(getattr(value, method))[1:]]
            yield Subject(name, template.replace("$", f"lib.{name}"), signatures)


def methods():
    for name in vars(fl.Tensor):
        if LEFT_OUT.fullmatch(name) or (name.startswith("_") and not OPERATORS.fullmatch(name)):
            continue
        if isinstance(value := getattr(fl.Tensor, name), property):
            yield Subject(f"Tensor.{name}", f"({{}}).{name}", [[Parameter("self", "Tensor")]])
        elif inspect.isroutine(value := getattr(value, "__func__", value)):
            signature = [Parameter("self", "Tensor"), *parameters_of(value)[1:]]
            yield Subject(f"Tensor.{name}", f"lib.Tensor.{name}({{}})", [signature])


def families():
    tools = ("nn.init", "nn.utils", "nn.utils.rnn", "linalg", "regularize")
    return {
        "ops": functions(""),
        "methods": list(methods()),
        "functionals": functions("nn.functional", *tools),
        "layers": list(objects("nn", "filled($({}))({})", "forward")),
        "optimizers": [*objects("optim", "trained($({}))"), *objects("optim.lr_scheduler", "rates($({}))")],
        "transforms": [
            *objects("data.transforms", "$({})({})", "forward"),
            *functions("data.transforms.functional"),
        ],
        "samplers and data sets": list(objects("data", "listed($({}))")),
        "metrics": list(objects("metrics", "scored($({}), {})", "update")),
        "distributions": list(objects("distributions", "described($({}), {})", "log_prob")),
    }
