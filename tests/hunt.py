"""Hunts for faults at greater length than the test suite does, and prints each finding as it is made."""

import argparse
import sys
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1] / "bench/training"))

from stress import calls, files, growth, programs, shapes, soak, subjects
from stress.confinement import findings


def in_rounds(seeds, size):
    return [seeds[start : start + size] for start in range(0, len(seeds), size)]


def hunt_calls(seeds, only):
    chosen = [s for family in subjects.families().values() for s in family if only in s.name]
    for seed in seeds:
        found = findings([calls.trial(subject, seed) for subject in chosen])
        yield from (line for line in found if not line.startswith(calls.NEVER_WORKED))
        print(f"done: seed {seed} of {len(chosen)} subjects", file=sys.stderr)


def hunt_files(seeds, only):
    for name in (name for name in files.KINDS if only in name):
        yield from findings([files.trial(name, part) for part in in_rounds(seeds, 100)])


def hunt_programs(seeds, only):
    for part in in_rounds(seeds, 1000):
        yield from findings([programs.trial(seed) for seed in part if only in programs.theme_of(seed).name])
        print(f"done: seeds below {part.stop}", file=sys.stderr)


def hunt_shapes(seeds, only):
    for family in (family for family in shapes.FAMILIES if only in family):
        yield from findings([shapes.trial(family, seed) for seed in seeds], shapes.SPARE_BYTES)
        print(f"done: {family}", file=sys.stderr)


def hunt_memory(steps, only):
    for name in (name for name in soak.TRAINERS if only in name):
        for through in ("fit", "step"):
            grown = soak.growth(name, through, len(steps))
            print(f"{name}.{through} grew by {grown}", file=sys.stderr)
            if not soak.is_flat(grown, len(steps)):
                yield f"leak: {name}.{through}"


def hunt_growth(_, only):
    for name in (name for name in growth.WORK if only in name):
        for line in findings([growth.trial(name)]):
            if line.startswith(" "):
                print(line, file=sys.stderr)
            else:
                yield line


HUNTS = {
    "calls": (hunt_calls, 20),
    "files": (hunt_files, 1000),
    "programs": (hunt_programs, 100_000),
    "shapes": (hunt_shapes, 200),
    "memory": (hunt_memory, 100_000),
    "growth": (hunt_growth, 0),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("hunt", choices=HUNTS)
    parser.add_argument(
        "count", nargs="?", help="a number of seeds or steps, or a range of seeds such as 50:80"
    )
    parser.add_argument("--only", default="", help="a part of the name of the op, format, trainer or work")
    arguments = parser.parse_args()
    hunt, usual = HUNTS[arguments.hunt]
    found = 0
    for finding in hunt(range(*map(int, (arguments.count or str(usual)).split(":"))), arguments.only):
        print(finding, flush=True)
        found += 1
    return bool(found)


if __name__ == "__main__":
    sys.exit(main())
