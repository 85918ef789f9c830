"""What a run has recorded, epoch by epoch."""

from __future__ import annotations

import math
import os
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from fuselet._extras import needs_extra

_BOOKKEEPING = ("epoch", "updates", "seconds", "lr")


def is_score(name: str) -> bool:
    return name not in _BOOKKEEPING


def rises(name: str) -> bool:
    """Whether a score that is known only by its name improves upward."""
    return name.endswith(("accuracy", "precision", "recall", "f1", "iou", "likelihood"))


def plain(logs: Mapping[str, Any]) -> dict[str, Any]:
    """Tensors and arrays become numbers or lists."""
    return {name: value.tolist() if hasattr(value, "tolist") else value for name, value in logs.items()}


class History(Mapping[str, list[Any]]):
    """`history["val_loss"]` has a value for each epoch, and NaN where there was none.

    Beside the scores there are "epoch", "updates", "seconds" and "lr". `rows` holds the same by epoch.
    """

    def __init__(self, rows: Iterable[dict[str, Any]] = (), best_epoch: int | None = None) -> None:
        self.rows = list(rows)
        self.best_epoch = best_epoch

    def __getitem__(self, name: str) -> list[Any]:
        if not any(name in row for row in self.rows):
            raise KeyError(f"the history has no '{name}', only {', '.join(self)}")
        return [row.get(name, math.nan) for row in self.rows]

    def __iter__(self) -> Iterator[str]:
        return iter({name: None for row in self.rows for name in row})

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __repr__(self) -> str:
        last = f"; {format_scores(self.rows[-1])}" if self.rows else ""
        return f"History({len(self.rows)} epochs{last})"

    def to_csv(self) -> str:
        """The columns that hold plain numbers."""
        import csv
        import io

        text = io.StringIO()
        table = csv.DictWriter(text, self._numeric(), extrasaction="ignore", lineterminator="\n")
        table.writeheader()
        table.writerows(self.rows)
        return text.getvalue()

    def plot(self, path: str | os.PathLike[str] | None = None) -> Any:
        """Draws each score beside its validation twin. Returns the figure, and saves it if given a path."""
        titles = list(dict.fromkeys(name.removeprefix("val_") for name in self._numeric() if is_score(name)))
        if not titles:
            raise ValueError("the history has no scores to plot")
        rows, columns = math.ceil(len(titles) / 3), min(len(titles), 3)
        figure = new_figure((4.5 * columns, 3.4 * rows), to_show=path is None)
        for position, title in enumerate(titles, 1):
            axes = figure.add_subplot(rows, columns, position, title=title, xlabel="epoch")
            for name, label, colour in (title, "training", "C0"), (f"val_{title}", "validation", "C1"):
                if points := [(row["epoch"], row[name]) for row in self.rows if name in row]:
                    marker = "o" if len(points) <= 30 else None
                    axes.plot(*zip(*points, strict=True), label=label, color=colour, marker=marker, ms=3)
            if self.best_epoch:
                axes.axvline(self.best_epoch, color="grey", linestyle=":", label="best")
            axes.locator_params("x", integer=True)
            axes.legend()
        if path is not None:
            figure.savefig(path)
        return figure

    def _numeric(self) -> list[str]:
        return list({name: None for row in self.rows for name in row if isinstance(row[name], float | int)})


def format_scores(logs: Mapping[str, Any]) -> str:
    return ", ".join(f"{k} {v:.4g}" for k, v in logs.items() if is_score(k) and isinstance(v, float | int))


def new_figure(size: tuple[float, float], *, to_show: bool) -> Any:
    """Only a figure to show needs a window system."""
    with needs_extra("plot", "plotting"):
        from matplotlib import figure, pyplot
    return (pyplot.figure if to_show else figure.Figure)(figsize=size, layout="constrained")
