"""Times single operations beside PyTorch's, forward and (where marked) backward."""

import argparse
import re
from contextlib import ExitStack, closing

import numpy as np

from engines import pause
from op_runner import Runner
from remote import Remote, median_seconds
from report import cpu_name, print_table

ROUNDS = 5
SHAPES = {
    "a": (1024, 1024),
    "b": (1024, 1024),
    "row": (1024,),
    "batch": (32, 128, 128),
    "maps": (32, 64, 32, 32),
    "photos": (8, 3, 128, 128),
    "channel": (64,),
    "w1": (64, 64, 1, 1),
    "w3": (64, 64, 3, 3),
    "w4": (64, 64, 4, 4),
    "w7": (64, 3, 7, 7),
    "depthwise": (64, 1, 3, 3),
}
FORWARD = [
    *("a + b", "a * row", "a.relu()", "a.exp()", "a.tanh()", "a.sigmoid()", "a.erf()", "a.sin()"),
    *("a.abs().log()", "a.abs() ** b", "lib.where(a > b, a, b)", "a.long()", "a.t() + b"),
    *("a.sum()", "a.sum(0)", "a.sum(1)", "a.var(1)", "a.amax(1)", "a.argmax(1)", "a.norm()"),
    *("lib.cat([a, b], 1)", "a.flip(1)", "a[labels]", "a.gather(1, labels[:, None])"),
    *(
        "a.sort()",
        "a.flatten().argsort()",
        "a.view(-1, 16).sort()",
        "a.topk(5)",
        "a.topk(100)",
        "a.median(1)",
    ),
    *("a.cumsum(0)", "a.cumsum(1)", "a.cumprod(1)", "a.cummax(1)", "lib.bucketize(a, row.sort().values)"),
    *("a.masked_select(b > 0)", "a.nonzero()", "a.index_add(0, labels, b)", "F.one_hot(labels, 1024)"),
    *(
        "(a * 9).long().unique()",
        "(a * a).long().flatten().bincount()",
        "a.roll(5, 1)",
        "a.repeat_interleave(2, 1)",
    ),
    *(
        "row.diag()",
        "F.pad(maps, (1, 1, 1, 1))",
        "lib.cdist(a[:, :64], b[:, :64])",
        "lib.cdist(batch[0], batch[1], 1)",
    ),
    *("a @ b", "a @ b.t()", "a @ row", "batch @ batch"),
]
BACKWARD = [
    *("F.linear(a, b, row)", "a.softmax(1)", "F.cross_entropy(a, labels)", "a[labels]"),
    "F.conv2d(maps, w1)",
    "F.conv2d(maps, w3, channel, padding=1)",
    "F.conv2d(maps, w3, stride=2, padding=1)",
    "F.conv2d(maps, w3, padding=2, dilation=2)",
    "F.conv2d(maps, depthwise, padding=1, groups=64)",
    "F.conv2d(photos, w7, stride=2, padding=3)",
    "F.conv_transpose2d(maps[:8], w4, stride=2, padding=1)",
    *("F.max_pool2d(maps, 2)", "F.max_pool2d(maps, 3, 2, 1)", "F.avg_pool2d(maps, 2)"),
    "F.adaptive_avg_pool2d(maps, 1)",
    "F.max_unpool2d(*F.max_pool2d(maps, 2, return_indices=True), 2)",
    *("F.interpolate(maps[:8], scale_factor=2)", "F.interpolate(maps[:8], scale_factor=2, mode='bilinear')"),
    *("F.interpolate(photos, 200, mode='bilinear')", "F.pixel_shuffle(maps, 2)"),
    *("F.embedding(labels, a, 0)", "lib.einsum('bij,bkj->bik', batch, batch)"),
    "F.batch_norm(maps, None, None, channel, channel, training=True)",
]
RANDOM = ["lib.rand_like(a)", "lib.randn_like(a)", "F.dropout(a, 0.3)"]
RANDOM += ["a.abs().multinomial(100)", "a.abs().multinomial(200, True)"]
CASES = [*FORWARD, *RANDOM, *(f"backward({expression})" for expression in BACKWARD)]


def race(case: str, runners: list[Remote], seconds: float, rest: float) -> list[str]:
    ours, theirs, *_ = [runner.call("norms", case) for runner in runners]
    if not np.allclose(ours, theirs, rtol=1e-2 if case in RANDOM else 1e-3):
        return [case, *["-"] * len(runners), "wrong"]
    medians = median_seconds(runners, case, seconds, ROUNDS, rest)
    return [case, *(f"{1e6 * t:.0f}" for t in medians), f"{min(medians[1:]) / medians[0]:.2f}x"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="only the cases that match")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--threads", type=int)
    parser.add_argument("--seconds", type=float, default=0.05, help="for each engine and case")
    parser.add_argument(
        "--inside-net", action="store_true", help="give Fuselet images laid out as a layer leaves them"
    )
    options = parser.parse_args()
    engines = ["fuselet-nhwc" if options.inside_net else "fuselet", "torch", "torch-nhwc"]
    with ExitStack() as cleanup:
        runners = [Remote(Runner, engine, options.device, options.threads, SHAPES) for engine in engines]
        for runner in runners:
            cleanup.enter_context(closing(runner))
        cases = [case for case in CASES if re.search(options.pattern, case)]
        rows = [
            race(case, runners, options.seconds, pause(options.device, options.threads)) for case in cases
        ]
    print(f"Microseconds on {options.device}, with {cpu_name(options.threads)}; the target is 0.9x")
    print_table(["operation", *engines, "ratio"], rows)


if __name__ == "__main__":
    main()
