"""Compiles every kernel in a kernel cache for real GPUs, with NVIDIA's NVRTC. It needs no GPU.

The cache keeps each kernel's source, so after the tests have run on the host stand-in, this covers all the
kernels that they made the back end generate.
"""

import argparse
import ctypes
import os
import sys
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import nvidia

SOURCES = Path(__file__).parents[2] / "csrc"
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


def sources_by_architecture(sources):
    """Warpgroup instructions exist on sm_90a alone."""
    return {"sm_80": [source for source in sources if "Unit::Warpgroups" not in source], "sm_90a": sources}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cache", type=Path, help="what FUSELET_CACHE_DIR was")
    arguments = parser.parse_args()
    programs, counts = [], Counter()
    for options, group in sources_by_options(arguments.cache).items():
        for target, sources in sources_by_architecture(group).items():
            counts[target] += len(sources)
            for first in range(0, len(sources), KERNELS_IN_PROGRAM):
                program = "".join(sources[first : first + KERNELS_IN_PROGRAM])
                programs.append((program, [*options, f"-arch={target}", QUICKER, f"-I{SOURCES}"]))
    if not programs:
        return f"{arguments.cache} holds no kernels"
    with ProcessPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        errors = list(filter(None, pool.map(compile_program, *zip(*programs, strict=True))))
    compiled = " and ".join(f"{count} for {target}" for target, count in counts.items())
    print(*errors, f"Compiled kernels, {compiled}: {len(errors)} errors", sep="\n")
    return bool(errors)


if __name__ == "__main__":
    sys.exit(main())
