"""The default random stream, which serves every device."""

from fuselet._core import Tensor, default_generator, manual_seed

__all__ = ["get_rng_state", "initial_seed", "manual_seed", "set_rng_state"]


def initial_seed() -> int:
    return default_generator.initial_seed()


def get_rng_state() -> Tensor:
    return default_generator.get_state()


def set_rng_state(new_state: Tensor) -> None:
    default_generator.set_state(new_state)
