"""Makes modules importable under the further paths that PyTorch and torchvision have for them."""

import sys


def add_submodules(owner: str, **modules: object) -> None:
    """`import owner.name` gives each module, and `owner.name.inner` each of its loaded submodules."""
    for name, module in modules.items():
        sys.modules[f"{owner}.{name}"] = module  # type: ignore[assignment]
        vars(sys.modules[owner]).setdefault(name, module)
        if hasattr(module, "__path__"):  # Python would otherwise load each of them a second time.
            prefix = f"{vars(module)['__name__']}."
            for path in [path for path in sys.modules if path.startswith(prefix)]:
                sys.modules[f"{owner}.{name}.{path.removeprefix(prefix)}"] = sys.modules[path]
