"""Fuselet, with its default settings."""

import fuselet
from engine_loop import Loop


class Fuselet(Loop):
    library = fuselet

    def finish(self) -> None:
        fuselet.synchronize()
