"""The README's chart: how many times faster each step is than in its fastest peer."""

from pathlib import Path

from matplotlib.figure import Figure

TITLES = {
    "mlp": "MLP",
    "lenet": "LeNet",
    "convnet": "MNIST convnet",
    "resnet20": "ResNet-20",
    "resnet9": "ResNet-9",
    "dcgan": "DCGAN",
    "wgan-gp": "WGAN-GP",
    "lstm": "LSTM",
    "pcd1": "RBM, 1 sweep",
    "pcd25": "RBM, 25 sweeps",
    "ais": "RBM, AIS",
}
LIBRARIES = {"torch": "PyTorch", "jax": "JAX", "sklearn": "scikit-learn"}
OURS, THEIRS, FAINT = "#d9480f", "#495057", "#868e96"


def draw_chart(milliseconds: dict[str, dict[str, float]], machine: str, path: Path) -> None:
    """`milliseconds` has each engine's time on each workload."""
    figure = Figure(figsize=(8, 1.1 + 0.3 * len(milliseconds)), layout="constrained")
    axes = figure.subplots()
    for place, times in enumerate(milliseconds.values()):
        peer = min(times.keys() - {"fuselet"}, key=times.__getitem__)
        ratio = times[peer] / times["fuselet"]
        bars = axes.barh(place, ratio, height=0.68, color=OURS)
        axes.bar_label(bars, [f"{ratio:.1f}x"], padding=4, weight="bold")
        detail = f"{times['fuselet']:.3g} ms; {LIBRARIES[peer.partition('-')[0]]} {times[peer]:.3g}"
        axes.bar_label(bars, [detail], padding=36, color=FAINT, size=8.5)
    axes.axvline(1, color=THEIRS, linewidth=1, linestyle="--")
    axes.set_xticks([1], ["fastest peer"])
    axes.set_yticks(range(len(milliseconds)), [TITLES[name] for name in milliseconds])
    axes.set(xlim=(0, 1.35 * axes.get_xlim()[1]), ylim=(len(milliseconds) - 0.5, -0.5))
    axes.set_title(f"Speed of a training step on {machine}", loc="left", size=11)
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    figure.savefig(path, dpi=130)
