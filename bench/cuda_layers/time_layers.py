"""Times each product and convolution of the training workloads on a GPU, beside PyTorch.

Every layer runs as a plan would run it, under several of our schedules, and under the libraries'
first suggestions. All must agree with float64. Build the `cuda_layers` target first.
"""

import argparse
import os
import subprocess
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator
from itertools import pairwise
from pathlib import Path

import nvidia
import torch
from torch import nn

sys.path.append(str(Path(__file__).parents[1] / "training"))
from workloads import LATENT, WORKLOADS

PASSES = ("forward", "input_grad", "weight_grad")
ALLOWED_ERROR = {"float64": 1e-13, "float32": 1e-5, "tf32": 2e-3, "bfloat16": 6e-3}
REPEATS = 10


def lines_of(module: nn.Module, x: torch.Tensor, y: torch.Tensor) -> Iterator[str]:
    """The passes of a layer, as `cuda_layers` reads them."""
    if isinstance(module, nn.Linear):
        (rows, inputs), outputs = x.shape, y.shape[1]
        for kind in ("float32", "bfloat16"):
            yield f"matmul {kind} 1 {rows} {outputs} {inputs} 0 1"
            yield f"matmul {kind} 1 {rows} {inputs} {outputs} 0 0"
            yield f"matmul {kind} 1 {outputs} {inputs} {rows} 1 0"
    elif isinstance(module, nn.Conv2d | nn.ConvTranspose2d):
        x, y = (y, x) if module.transposed else (x, y)
        axis = f"{x.shape[2]} {module.kernel_size[0]} {module.stride[0]} {module.padding[0]} 1"
        sizes = f"{len(x)} {x.shape[1]} {y.shape[1]} {module.groups} 1 1 1 0 1 {axis} {axis}"
        yield from (f"{name} {kind} {sizes}" for kind in ("tf32", "bfloat16") for name in PASSES)


def layers_of(name: str) -> list[str]:
    workload, lines = WORKLOADS[name], []
    with torch.device("meta"):
        shape = (LATENT, 1, 1) if workload.is_gan else workload.sample_shape
        net = nn.Sequential(*(make(nn) for make in workload.nets))
        for module in net.modules():
            module.register_forward_hook(lambda m, x, y: lines.extend(lines_of(m, x[0], y)))
        net(torch.empty(workload.batch_size, *shape))
    mixed = name in ("convnet", "resnet20", "resnet9")
    return [line for line in lines if mixed or "bfloat16" not in line]


def torch_call(line: str) -> Callable[[], object]:
    name, kind, *words = line.split()
    sizes = [int(word) for word in words]
    dtype = torch.float32 if kind == "tf32" else getattr(torch, kind)

    def random(*shape: int) -> torch.Tensor:
        return torch.randn(shape, dtype=dtype, device="cuda")

    if name == "matmul":
        _, m, n, k, a_transposed, b_transposed = sizes
        a = random(k, m).T if a_transposed else random(m, k)
        b = random(n, k).T if b_transposed else random(k, n)
        return lambda: a @ b
    batch, inputs, outputs, groups, *_, size, kernel, stride, padding, dilation = sizes
    x = random(batch, size, size, inputs).permute(0, 3, 1, 2)
    w = random(outputs, kernel, kernel, inputs // groups).permute(0, 3, 1, 2)
    options = ([stride] * 2, [padding] * 2, [dilation] * 2, False, [0, 0], groups)
    if name == "forward":
        return lambda: torch.convolution(x, w, None, *options)
    y = torch.convolution(x, w, None, *options)
    wanted = [name == "input_grad", name == "weight_grad", False]
    return lambda: torch.ops.aten.convolution_backward(y, x, w, None, *options, wanted)


def torch_microseconds(line: str) -> float:
    call, graph = torch_call(line), torch.cuda.CUDAGraph()
    with torch.cuda.stream(torch.cuda.Stream()):
        call()
        graph.capture_begin()
        for _ in range(REPEATS):
            call()
        graph.capture_end()
    events = [torch.cuda.Event(enable_timing=True) for _ in range(8)]
    for event in events:
        graph.replay()
        event.record()
    torch.cuda.synchronize()
    times = sorted(a.elapsed_time(b) for a, b in pairwise(events))
    return times[len(times) // 2] * 1000 / REPEATS


def rows_of(command: list[str], lines: list[str]) -> Iterator[str]:
    """As they come, so that a run that is cut short has still checked its first layers."""
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as program:
        with program.stdin:
            program.stdin.write("\n".join(lines))
        yield from program.stdout
    if program.returncode:
        sys.exit(program.returncode)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=list(WORKLOADS))
    parser.add_argument("--program", default="build/cuda_layers")
    parser.add_argument("--layers", type=Path, help="a file of layers, in place of the workloads'")
    parser.add_argument("--schedules", type=int, default=1, help="how many of ours to try")
    parser.add_argument("--suggestions", type=int, default=1, help="how many of the libraries'")
    parser.add_argument("--without-torch", action="store_true")
    parser.add_argument("--log", type=Path, help="where to keep the time of every variant")
    options = parser.parse_args()

    if options.layers:
        lines = options.layers.read_text().splitlines()
    else:
        lines = list(dict.fromkeys(line for name in options.workloads for line in layers_of(name)))
    libraries = [folder for root in nvidia.__path__ for folder in Path(root).glob("*/lib")]
    command = [options.program, options.schedules, options.suggestions, REPEATS, *libraries]
    times: dict[str, dict[str, float]] = defaultdict(dict)
    wrong = []
    with (options.log or Path(os.devnull)).open("w", buffering=1) as log:
        for row in rows_of(list(map(str, command)), lines):
            log.write(row)
            line, variant, _, error, time = row.split("\t")
            if line not in times:
                print(f"layer {len(times) + 1} of {len(lines)}", file=sys.stderr)
            times[line][variant] = float(time)
            if not float(error) <= ALLOWED_ERROR[line.split()[1]]:
                wrong.append(row)
                print("wrong:", row, end="", file=sys.stderr)

    torch.backends.cudnn.benchmark = True
    print(f"{'microseconds':62}  chosen    ours    best library    best   torch")
    for line, variants in times.items():
        ours = [time for name, time in variants.items() if name.startswith("fragments")]
        library = [time for name, time in variants.items() if name.startswith("library")]
        columns = [variants["chosen"]]
        for group in (ours or [float("nan")], library or [float("nan")]):
            columns += [group[0], min(group)]
        if not options.without_torch:
            columns.append(torch_microseconds(line))
        print(f"{line:62}", *(f"{time:7.1f}" for time in columns), flush=True)
    if wrong:
        sys.exit(f"{len(wrong)} variants disagree with float64")


if __name__ == "__main__":
    main()
