"""Calls one subject with plausible and then odd arguments. Each call must give a clear error, or a result
that is PyTorch's wherever PyTorch has one."""

import random
import re

import numpy as np
import torch

import fuselet as fl
from stress.arguments import Scene
from stress.confinement import is_clear, unclear
from stress.differences import comparison_for
from stress.stage import Stage, TooLargeToReadError
from support.compare import assert_within, typical_size

SEARCHES, ODD_CALLS = 100, 12
# A data set is any object with the right methods, so Python itself tells what is wrong with another.
OF_THE_USERS_SET = re.compile(
    "values to unpack|is not (iterable|subscriptable)|has no len|index out of range"
    "|indices must be|out of bounds|scalar index"
)
NEVER_WORKED = "no call gave a result"


def trial(subject, seed):
    def run(announce):
        chance = random.Random(f"{subject.name} {seed}")
        for _ in range(SEARCHES):
            scene = Scene(chance, subject.name)
            usual = {
                (stage, parameter): scene.plausible(parameter)
                for stage, signature in enumerate(subject.signatures)
                for parameter in signature
            }
            given = {key: text for key, text in usual.items() if key[1].required or chance.random() < 0.3}
            if (yield from judged(source_of(subject, given), announce)):
                break
        else:
            yield f"{NEVER_WORKED}: {subject.name}"
        for _ in range(ODD_CALLS if usual else 0):
            keys = chance.sample(list(usual), min(len(usual), chance.choice([1, 1, 1, 2])))
            odd = {key: scene.odd(usual[key], must_be_tensor=key[1].name == "self") for key in keys}
            yield from judged(source_of(subject, given | odd), announce)

    return run


def source_of(subject, given):
    lists = []
    for stage, signature in enumerate(subject.signatures):
        parts, by_position = [], True
        for parameter in signature:
            text = given.get((stage, parameter))
            by_position &= text is not None and not parameter.keyword_only
            if text is not None and (by_position or not parameter.starred):
                parts.append(text if by_position else f"{parameter.name}={text}")
        lists.append(", ".join(parts))
    return subject.template.format(*lists)


def judged(source, announce):
    """Yields what is wrong with the call, and returns whether it gave a result."""
    announce(source)
    fl.manual_seed(0)
    try:
        ours = Stage(fl)(source)
    except TooLargeToReadError:
        return True
    except Exception as error:
        if not (is_clear(error) or (source.startswith("listed") and OF_THE_USERS_SET.search(str(error)))):
            yield f"{unclear(error)}: {source}"
        return False
    if comparison := comparison_for(source):
        announce(None)
        try:
            theirs = Stage(torch)(source.replace("lib.data.", "lib.utils.data."))
        except Exception:
            return True
        announce(source)
        try:
            tolerance = None if ours[2] or comparison == "shapes" else 0.05 if "bfloat16" in source else 1e-3
            compare(ours[0], theirs[0], tolerance, "result")
            if comparison == "all":
                compare(ours[1], theirs[1], tolerance and 10 * tolerance, "gradient")
        except AssertionError as error:
            yield f"wrong {error!s:.150}: {source}"
    return True


def compare(ours, theirs, tolerance, label):
    """Without a tolerance, only types and shapes count."""
    if ours is None or theirs is None:
        return
    assert type(ours) is type(theirs), f"{label}: a {type(ours).__name__}"
    if isinstance(ours, list):
        assert len(ours) == len(theirs), f"{label}: {len(ours)} parts, not {len(theirs)}"
        for mine, reference in zip(ours, theirs, strict=True):
            compare(mine, reference, tolerance, label)
        return
    (dtype, actual), (expected_dtype, expected) = ours, theirs
    assert dtype == expected_dtype, f"{label}: {dtype}, not {expected_dtype}"
    assert actual.shape == expected.shape, f"{label}: shape {actual.shape}, not {expected.shape}"
    if tolerance is not None:
        size = np.abs(expected.astype(float))
        if label == "gradient":  # Where PyTorch has none that is finite, any will do.
            actual = np.where(np.isfinite(expected), actual, expected)
        assert_within(actual, expected, tolerance * (size + max(typical_size(size), 0.1)), label)
