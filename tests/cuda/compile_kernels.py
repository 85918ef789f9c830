"""Compiles every kernel in a kernel cache for real GPUs, with NVIDIA's NVRTC. It needs no GPU.

The cache keeps each kernel's source, so after the tests have run on the host stand-in, this covers all the
kernels that they made the back end generate.
"""

import argparse
import ctypes
import os
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import nvidia

SOURCES = Path(__file__).parents[2] / "csrc"
ARCHITECTURES = ("sm_80", "sm_90a")
KERNELS_IN_PROGRAM = 32  # Starting NVRTC costs as much as a small kernel does.
QUICKER = "-Ofc=mid"  # Skips the costliest optimisations, which saves two fifths of the time.


def load(pattern):
    paths = (path for root in nvidia.__path__ for path in Path(root).glob(f"cu13/lib/{pattern}"))
    return ctypes.CDLL(str(next(paths)))


def compile_program(source, options):
    """Returns NVRTC's log if it fails."""
    load("libnvrtc-builtins.so.13*")
    nvrtc = load("libnvrtc.so.13")
    program = ctypes.c_void_p()
    nvrtc.nvrtcCreateProgram(ctypes.byref(program), source.encode(), b"kernels.cu", 0, None, None)
    encoded = (ctypes.c_char_p * len(options))(*map(str.encode, options))
    failed = nvrtc.nvrtcCompileProgram(program, len(options), encoded)
    size = ctypes.c_size_t()
    nvrtc.nvrtcGetProgramLogSize(program, ctypes.byref(size))
    log = ctypes.create_string_buffer(size.value)
    nvrtc.nvrtcGetProgramLog(program, log)
    nvrtc.nvrtcDestroyProgram(ctypes.byref(program))
    return f"{' '.join(options)}\n{log.value.decode()}" if failed else None


def sources_by_options(cache):
    groups = {}
    for file in sorted((cache / "kernels").iterdir()):
        heading, source = file.read_bytes().partition(b"\0")[0].decode().split("\n", 1)
        options = tuple(word for word in heading.split() if word.startswith("-") and "-arch" not in word)
        groups.setdefault(options, set()).add(source)
    return {options: sorted(sources) for options, sources in groups.items()}


def program_for(target, sources):
    return "".join(source for source in sources if target == "sm_90a" or "Unit::Warpgroups" not in source)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cache", type=Path, help="what FUSELET_CACHE_DIR was")
    groups = sources_by_options(parser.parse_args().cache)
    programs = [
        (
            program_for(target, sources[first : first + KERNELS_IN_PROGRAM]),
            [*options, f"-arch={target}", QUICKER, f"-I{SOURCES}"],
        )
        for options, sources in groups.items()
        for first in range(0, len(sources), KERNELS_IN_PROGRAM)
        for target in ARCHITECTURES
    ]
    with ProcessPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        errors = list(filter(None, pool.map(compile_program, *zip(*programs, strict=True))))
    count = sum(map(len, groups.values()))
    print(*errors, f"{count} kernels for {' and '.join(ARCHITECTURES)}: {len(errors)} errors", sep="\n")
    return bool(errors) or count == 0


if __name__ == "__main__":
    sys.exit(main())
