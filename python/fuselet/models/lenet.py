"""LeNet-5 (LeCun, Bottou, Bengio and Haffner, 1998), as it is built today and as it was published."""

from __future__ import annotations

from fuselet import _core, nn
from fuselet._core import Tensor
from fuselet.models.pretrained import Source, load_pretrained
from fuselet.nn import functional as F

# The maps of S2 that each map of C3 reads: three in a row, four in a row, two pairs, and all six.
_CONNECTIONS = (
    *({(first + i) % 6 for i in range(run)} for run in (3, 4) for first in range(6)),
    *({(first + i) % 6 for i in (0, 1, 3, 4)} for first in range(3)),
    set(range(6)),
)


def lenet5(*, num_classes: int = 10, in_channels: int = 1, pretrained: Source = None) -> nn.Sequential:
    """With ReLU, max pooling and a dense output. It takes images of 28x28 or 32x32."""
    net = nn.Sequential(
        *(_FirstConv(in_channels, 6, 5), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(6, 16, 5), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten()),
        *(nn.Linear(400, 120), nn.ReLU(), nn.Linear(120, 84), nn.ReLU(), nn.Linear(84, num_classes)),
    )
    load_pretrained(net, pretrained, str(len(net) - 1))
    return net


def lenet5_1998(*, num_classes: int = 10, in_channels: int = 1, pretrained: Source = None) -> nn.Sequential:
    """The paper's net, with 60,000 parameters. Its fixed class prototypes are random signs, not glyphs."""
    net = nn.Sequential(
        *(_FirstConv(in_channels, 6, 5), _Squash(), _Subsampling(6), _Squash()),
        *(_SparseConv(), _Squash(), _Subsampling(16), _Squash(), nn.Flatten()),
        *(nn.Linear(400, 120), _Squash(), nn.Linear(120, 84), _Squash(), _Prototypes(84, num_classes)),
    )
    load_pretrained(net, pretrained, str(len(net) - 1))
    return net


class _FirstConv(nn.Conv2d):
    """Pads images of 28x28 to the 32x32 that the net was drawn for."""

    def forward(self, input: Tensor) -> Tensor:
        if input.shape[2:] not in ((28, 28), (32, 32)):
            raise ValueError(f"LeNet-5 takes batches of 28x28 or 32x32 images, but got shape {input.shape}")
        return F.conv2d(input, self.weight, self.bias, padding=(32 - input.shape[2]) // 2)


class _Squash(nn.Module):
    """A tanh that maps 1 to 1."""

    def forward(self, input: Tensor) -> Tensor:
        return 1.7159 * (input * (2 / 3)).tanh()


class _Subsampling(nn.Module):
    """The mean of each 2x2 block, with a learnt gain and bias for each map."""

    def __init__(self, maps: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(_core.ones(maps, 1, 1))
        self.bias = nn.Parameter(_core.zeros(maps, 1, 1))

    def forward(self, input: Tensor) -> Tensor:
        return F.avg_pool2d(input, 2) * self.weight + self.bias


class _SparseConv(nn.Module):
    """Layer C3, which holds a 5x5 filter only for the 60 connected pairs of maps."""

    def __init__(self) -> None:
        super().__init__()
        connected = [source in sources for sources in _CONNECTIONS for source in range(6)]
        filters = sum(connected)
        bound = (25 * filters / len(_CONNECTIONS)) ** -0.5
        self.weight = nn.Parameter(_core.empty(filters, 5, 5).uniform_(-bound, bound))
        self.bias = nn.Parameter(_core.zeros(len(_CONNECTIONS)))
        filter_of_pair = [sum(connected[:pair]) if is_on else filters for pair, is_on in enumerate(connected)]
        self.register_buffer("filter_of_pair", _core.tensor(filter_of_pair), persistent=False)

    def forward(self, input: Tensor) -> Tensor:
        with_blank = F.pad(self.weight, (0, 0, 0, 0, 0, 1))
        return F.conv2d(input, with_blank[self.filter_of_pair].view(-1, 6, 5, 5), self.bias)


class _Prototypes(nn.Module):
    """Scores each class by minus the squared distance to its prototype."""

    def __init__(self, features: int, classes: int) -> None:
        super().__init__()
        self.register_buffer("weight", 2.0 * (_core.rand(classes, features) < 0.5) - 1)

    def forward(self, input: Tensor) -> Tensor:
        distances: Tensor = (input.unsqueeze(1) - self.weight).square().sum(2)
        return -distances
