"""Fetches well-known data sets by name, and checks each file against its SHA-256."""

from __future__ import annotations

import os
from pathlib import Path
from typing import NamedTuple

from fuselet._extras import needs_extra

_MNIST = {  # LeCun, Cortes and Burges
    "train-images-idx3-ubyte.gz": "440fcabf73cc546fa21475e81ea370265605f56be210a4024d2ca8f203523609",
    "train-labels-idx1-ubyte.gz": "3552534a0a558bbed6aed32b30c495cca23d567ec52cac8be1a0730e8010255c",
    "t10k-images-idx3-ubyte.gz": "8d422c7b0a1c1c79245a5bcf07fe86e33eeafee792b84584aec276f5a2dbc4e6",
    "t10k-labels-idx1-ubyte.gz": "f7ae60f92e00ec6debd23a6088c31dbd2371eca3ffa0defaefb259924204aec6",
}
_FASHION_MNIST = {  # Xiao, Rasul and Vollgraf
    "train-images-idx3-ubyte.gz": "3aede38d61863908ad78613f6a32ed271626dd12800ba2636569512369268a84",
    "train-labels-idx1-ubyte.gz": "a04f17134ac03560a47e3764e11b92fc97de4d1bfaf8ba1a3aa29af54cc90845",
    "t10k-images-idx3-ubyte.gz": "346e55b948d973a97e58d2351dde16a484bd415d4595297633bb08f03db6a073",
    "t10k-labels-idx1-ubyte.gz": "67da17c76eaffca5446c3361aaab5c3cd6d1c2608764d35dfb1850b086bf8dd5",
}
_CIFAR10 = {  # Krizhevsky, Nair and Hinton
    "cifar-10-binary.tar.gz": "c4a38c50a1bc5f3a1c5537f2155ab9d68f9f25eb1ed8d9ddda3db29a59bca1dd"
}
_CIFAR10_REPACKED = {
    "cifar-10-binary.tar.gz": "5c42663433fe855e7227a0c588428176a867e401971f6e0be5fc37ca1b885452"
}
_TIMEOUT_SECONDS = 30


class Remote(NamedTuple):
    mirrors: dict[str, dict[str, str]]  # For each address, the checksums of the files there.
    classes: list[str] | None = None  # Where the files do not name them.


CATALOGUE = {
    "mnist": Remote(
        {
            "https://ossci-datasets.s3.amazonaws.com/mnist/": _MNIST,
            "https://storage.googleapis.com/cvdf-datasets/mnist/": _MNIST,
        }
    ),
    "fashion-mnist": Remote(
        {
            "https://storage.googleapis.com/tensorflow/tf-keras-datasets/": _FASHION_MNIST,
            "https://raw.githubusercontent.com/zalandoresearch/fashion-mnist/master/data/fashion/": _FASHION_MNIST,  # noqa: E501
            "http://fashion-mnist.s3-website.eu-central-1.amazonaws.com/": _FASHION_MNIST,
        },
        "T-shirt/top,Trouser,Pullover,Dress,Coat,Sandal,Shirt,Sneaker,Bag,Ankle boot".split(","),  # noqa: SIM905
    ),
    "cifar10": Remote(
        {
            "https://www.cs.toronto.edu/~kriz/": _CIFAR10,
            "https://apache-mxnet.s3-accelerate.dualstack.amazonaws.com/gluon/dataset/cifar10/": _CIFAR10_REPACKED,  # noqa: E501
        }
    ),
}


def catalogue_name(name: str) -> str | None:
    """Case, hyphens and underscores do not matter."""
    letters = name.lower().replace("-", "").replace("_", "")
    return next((known for known in CATALOGUE if known.replace("-", "") == letters), None)


def download(name: str, folder: str | os.PathLike[str] | None = None) -> Path:
    """Makes sure that `folder` has a set's files, whole and unchanged, and returns the folder.

    The default is a folder for the set in `FUSELET_DATA`, or else in the user's cache.
    """
    if (known := catalogue_name(name)) is None:
        raise ValueError(f"there is no data set called {name!r}; the names are {list(CATALOGUE)}")
    with needs_extra("download", f"downloading {known}"):
        import pooch
    if folder is None:
        folder = Path(os.environ.get("FUSELET_DATA") or pooch.os_cache("fuselet") / "data") / known
    folder, mirrors = Path(folder).expanduser(), CATALOGUE[known].mirrors
    for file in next(iter(mirrors.values())):
        checksums = {address + file: files[file] for address, files in mirrors.items()}
        if not (folder / file).is_file() or pooch.file_hash(str(folder / file)) not in checksums.values():
            _retrieve(checksums, folder / file)
    return folder


def _retrieve(checksums: dict[str, str], path: Path) -> None:
    import sys

    import pooch
    import requests

    downloader = pooch.HTTPDownloader(sys.stderr.isatty(), chunk_size=1 << 16, timeout=_TIMEOUT_SECONDS)
    failures = []
    for url, checksum in checksums.items():
        try:
            pooch.retrieve(url, checksum, path.name, path.parent, downloader=downloader)
        except (requests.RequestException, ValueError) as error:
            wrong = not isinstance(error, requests.RequestException)
            failures.append(f"{url} ({'wrong checksum' if wrong else type(error).__name__})")
        else:
            return
    raise ConnectionError(f"could not download {path.name} into {path.parent} from {' or '.join(failures)}")
