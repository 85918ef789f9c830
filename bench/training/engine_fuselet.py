"""Fuselet, with its default settings."""

from engine_loop import Loop

import fuselet


class Fuselet(Loop):
    library = fuselet

    def finish(self) -> None:
        fuselet.synchronize()
