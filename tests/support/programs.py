"""Runs a program's lines in both libraries, and shrinks it if they disagree."""

import inspect

import numpy as np
import torch

import fuselet as fl
from support.compare import assert_within, dtype_name, to_numpy

REPEATS = 3
TOLERANCE = {"float32": 2e-4, "float64": 1e-9}


def environment(lib, device, dtype, repeat, read):
    """What a program sees. Each repeat has other data, other scalars `s` and another offset `k`."""
    random = np.random.default_rng(repeat)

    def new(*shape, scale=1.0):
        array = np.array(scale * random.standard_normal(shape), np.float32)
        return lib.tensor(array.astype(dtype), device=device)

    def index(bound, *shape):
        return lib.tensor(random.integers(bound, size=shape), device=device)

    # The first scalars tempt a planner to fold or merge them.
    s = [1.0, 1.0, 0.0, -1.0] if repeat % 10 == 0 else [float(x) / 8 for x in random.integers(-12, 12, 4)]
    helpers = {"new": new, "index": index, "read": read}
    return {"lib": lib, "F": lib.nn.functional, "s": s, "k": repeat % 2, **helpers}


def readings(lib, lines, device, dtype, repeat):
    values = []

    def read(tensor):
        values.append(None if tensor is None else (dtype_name(tensor), to_numpy(tensor)))

    exec("\n".join(lines), environment(lib, device, dtype, repeat, read))
    return values


def references(lines, dtype, data=0):
    return {
        repeat: [readings(torch, lines, "cpu", precision, repeat) for precision in (dtype, "float64")]
        for repeat in range(10 * data, 10 * data + REPEATS)
    }


def disagreement(lines, device, dtype, expected):
    """What Fuselet gets wrong, if anything."""
    try:
        for repeat, (natives, exacts) in expected.items():
            ours = readings(fl, lines, device, dtype, repeat)
            for number, values in enumerate(zip(ours, natives, exacts, strict=True)):
                compare(*values, dtype, f"read {number} of repeat {repeat}")
    except Exception as error:
        return f"{type(error).__name__}: {error}"
    return None


def compare(ours, native, exact, dtype, label):
    if ours is None or native is None:
        # A gradient may be absent or zero.
        assert not any(value[1].any() for value in (ours, native) if value), f"{label}: None"
        return
    assert ours[0] == native[0], f"{label}: {ours[0]}, not {native[0]}"
    exact, native = exact[1], native[1]
    lost = np.abs(native - exact.astype(float)).max(initial=0)
    allowed = TOLERANCE[dtype] * np.abs(exact.astype(float)).max(initial=1) + 8 * lost
    assert_within(ours[1], exact, allowed, label, alternative=native)


def shrunk(lines, device, dtype):
    for position in reversed(range(len(lines))):
        fewer = lines[:position] + lines[position + 1 :]
        try:
            expected = references(fewer, dtype)
        except (NameError, RuntimeError, TypeError):
            continue
        if disagreement(fewer, device, dtype, expected):
            lines = fewer
    return lines


def as_script(lines, device, dtype):
    source = "\n".join(lines)
    return (
        f"import numpy as np, torch, fuselet\n\n{inspect.getsource(environment)}\n"
        f'program = """\n{source}\n"""\n'
        f"for repeat in range({REPEATS}):\n"
        f"    exec(program, environment(fuselet, {device!r}, {dtype!r}, repeat, print))\n"
        f"    exec(program, environment(torch, 'cpu', {dtype!r}, repeat, print))\n"
    )


def check(lines, device, dtype, data_sets=1):
    """Among very many float32 numbers, one may lie so near a kink that rounding decides its gradient. A fault
    in the plan also shows on a second set of data, and such bad luck does not."""
    if all(disagreement(lines, device, dtype, references(lines, dtype, data)) for data in range(data_sets)):
        lines = shrunk(lines, device, dtype)
        problem = disagreement(lines, device, dtype, references(lines, dtype))
        raise AssertionError(f"{problem}\n\n{as_script(lines, device, dtype)}")
