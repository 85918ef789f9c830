"""`einsum` and `tensordot`. Operands are contracted two at a time, each pair as one batched product."""

from __future__ import annotations

import functools
import itertools
import math
import re
from collections.abc import Sequence
from typing import Any

from fuselet._composed._common import axis_of
from fuselet._composed.diagonals import diagonal
from fuselet._core import Tensor

# A tensor, and a distinct character for each of its axes.
_Term = tuple[Tensor, str]

_ELLIPSIS_LABELS = "".join(map(chr, range(0x100, 0x110)))  # One for each axis that a tensor can have.
_SUBSCRIPTS = re.compile(r"[a-zA-Z]*(\.\.\.)?[a-zA-Z]*")


def einsum(equation: str, *operands: Any) -> Tensor:
    """Sums products over the axes that the output lacks, as in "bij,bjk->bik".

    "..." stands for broadcast axes. Without "->", the output has those, and then the letters that appear
    once, in alphabetical order. Of three or more operands, the pair with the smallest result goes first.
    """
    tensors = operands[0] if len(operands) == 1 and isinstance(operands[0], list | tuple) else operands
    if not isinstance(equation, str) or not all(isinstance(tensor, Tensor) for tensor in tensors):
        raise TypeError("einsum: expected an equation as a string, and then tensors")
    inputs, output, sizes = _parse(equation, tuple(tensor.shape for tensor in tensors))
    terms = [
        _with_distinct_labels(tensor, labels, sizes) for tensor, labels in zip(tensors, inputs, strict=True)
    ]

    def needed_after(pair: tuple[int, int]) -> str:
        return output + "".join(labels for i, (_, labels) in enumerate(terms) if i not in pair)

    def result_size(pair: tuple[int, int]) -> int:
        kept = {*terms[pair[0]][1], *terms[pair[1]][1]}.intersection(needed_after(pair))
        return math.prod(sizes[label] for label in kept)

    while len(terms) > 1:
        i, j = (
            min(itertools.combinations(range(len(terms)), 2), key=result_size) if len(terms) > 2 else (0, 1)
        )
        terms[i] = _contract(terms[i], terms[j], needed_after((i, j)))
        del terms[j]
    return _arranged(_summed(terms[0], output), output)


@functools.lru_cache(maxsize=256)
def _parse(equation: str, shapes: tuple[tuple[int, ...], ...]) -> tuple[list[str], str, dict[str, int]]:
    """The labels of each operand and of the output, and each label's size."""
    left, arrow, right = equation.replace(" ", "").partition("->")
    inputs = left.split(",")
    if not all(map(_SUBSCRIPTS.fullmatch, [*inputs, right])):
        raise RuntimeError(f"einsum: subscripts must be letters with at most one '...', but got {equation!r}")
    if len(inputs) != len(shapes):
        raise RuntimeError(f"einsum: {equation!r} names {len(inputs)} operands, but got {len(shapes)}")
    sizes: dict[str, int] = {}
    for i, shape in enumerate(shapes):
        unnamed = len(shape) - len(inputs[i].replace("...", ""))
        if unnamed < 0 or (unnamed and "..." not in inputs[i]):
            raise RuntimeError(f"einsum: subscripts {inputs[i]!r} do not fit an operand of shape {shape}")
        inputs[i] = inputs[i].replace("...", _ELLIPSIS_LABELS[len(_ELLIPSIS_LABELS) - unnamed :])
        for label, size in zip(inputs[i], shape, strict=True):
            known = sizes.get(label, 1)
            if size != shape[inputs[i].index(label)] or (size != known and 1 not in (size, known)):
                name = repr(label) if label.isascii() else "'...'"
                raise RuntimeError(f"einsum: the sizes of {name} differ in {equation!r} with shapes {shapes}")
            sizes[label] = size if known == 1 else known
    if not arrow:
        right = "..." + "".join(sorted(label for label in sizes if left.count(label) == 1))
    output = right.replace("...", "".join(label for label in _ELLIPSIS_LABELS if label in sizes))
    if len(sizes.keys() & output) != len(output):
        raise RuntimeError(
            f"einsum: each output subscript of {equation!r} must be new there, and in an operand"
        )
    return inputs, output, sizes


def _with_distinct_labels(tensor: Tensor, labels: str, sizes: dict[str, int]) -> _Term:
    """Takes the diagonal along repeated labels, and drops the axes that broadcast."""
    for label in labels:
        while labels.count(label) > 1:
            first, last = labels.index(label), labels.rindex(label)
            tensor = diagonal(tensor, 0, first, last)
            labels = labels[:first] + labels[first + 1 : last] + labels[last + 1 :] + label
    if 1 not in tensor.shape:
        return tensor, labels
    kept = "".join(label for label, size in zip(labels, tensor.shape, strict=True) if size == sizes[label])
    return tensor.reshape([sizes[label] for label in kept]), kept


def _summed(term: _Term, needed: str) -> _Term:
    tensor, labels = term
    axes = [axis for axis, label in enumerate(labels) if label not in needed]
    return (tensor.sum(axes), "".join(label for label in labels if label in needed)) if axes else term


def _arranged(term: _Term, order: str) -> Tensor:
    return term[0].permute([term[1].index(label) for label in order])


def _contract(first: _Term, second: _Term, needed: str) -> _Term:
    (a, a_labels), (b, b_labels) = first, second = (
        _summed(first, needed + second[1]),
        _summed(second, needed + first[1]),
    )
    sizes = dict(zip(a_labels + b_labels, a.shape + b.shape, strict=True))
    batch = "".join(label for label in a_labels if label in b_labels and label in needed)
    inner = "".join(label for label in a_labels if label not in needed)
    rows = "".join(label for label in a_labels if label not in b_labels)
    columns = "".join(label for label in b_labels if label not in a_labels)
    count, m, k, n = (math.prod(sizes[label] for label in group) for group in (batch, rows, inner, columns))
    a = _arranged(first, batch + rows + inner).reshape(count, m, k)
    b = _arranged(second, batch + inner + columns).reshape(count, k, n)
    # Outer and dot products fuse with their neighbours.
    product = a * b if k == 1 else (a * b.mT).sum(-1) if m == n == 1 else a @ b
    labels = batch + rows + columns
    return product.reshape([sizes[label] for label in labels]), labels


def tensordot(a: Tensor, b: Tensor, dims: int | Sequence[Sequence[int]] = 2) -> Tensor:
    """Contracts the last `dims` axes of `a` with the first of `b`, or two lists of axes pair by pair."""
    if isinstance(dims, int):
        if not 0 <= dims <= min(a.ndim, b.ndim):
            raise RuntimeError(f"tensordot: cannot contract {dims} axes of shapes {a.shape} and {b.shape}")
        dims = range(-dims, 0), range(dims)
    if len(dims) != 2:
        raise RuntimeError(f"tensordot: expected a list of axes for each tensor, but got {dims}")
    ours, theirs = (
        [axis_of("tensordot", dim, x.ndim) for dim in axes] for x, axes in zip((a, b), dims, strict=True)
    )
    if not len(ours) == len(theirs) == len(set(ours)) == len(set(theirs)):
        raise RuntimeError(f"tensordot: expected two equally long lists of distinct axes, but got {dims}")
    first = "abcdefghijklmnop"[: a.ndim]
    second = [first[ours[theirs.index(i)]] if i in theirs else chr(ord("A") + i) for i in range(b.ndim)]
    if any(
        a.shape[i] != b.shape[j] and 1 not in (a.shape[i], b.shape[j])
        for i, j in zip(ours, theirs, strict=True)
    ):
        raise RuntimeError(
            f"tensordot: axes {ours} of shape {a.shape} do not fit axes {theirs} of shape {b.shape}"
        )
    output = [label for label in (*first, *second) if (label in first) != (label in second)]
    return einsum(f"{first},{''.join(second)}->{''.join(output)}", a, b)
