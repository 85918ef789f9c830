import io
import json
import math
import os
import pickle
import signal
import stat
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
import safetensors.torch
import torch

import fuselet as fl
from support.compare import assert_close, dtype_name
from support.twins import assert_same_state

DTYPES = ["bool", "uint8", "int32", "int64", "bfloat16", "float32", "float64"]


def round_trip(obj, **options):
    file = io.BytesIO()
    fl.save(obj, file)
    return fl.load(io.BytesIO(file.getvalue()), **options)


def nested(depth):
    value = 1
    for _ in range(depth):
        value = [value]
    return value


def with_outline(outline, version="1"):
    metadata = {"fuselet.version": version, "fuselet.outline": outline}
    return safetensors.numpy.save({"x": np.ones(1, np.float32)}, metadata)


def with_header(header, data=b""):
    text = json.dumps(header).encode()
    return len(text).to_bytes(8, "little") + text + data


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_dtype_and_shape_returns_exactly(dtype, device):
    base = (fl.rand(3, 4, device=device) * 200).to(getattr(fl, dtype))
    tensors = [base, base.T, base[0, 0], base[:0], base[:1].expand(2, 4)]
    for loaded, tensor in zip(round_trip(tensors, map_location=device), tensors, strict=True):
        assert (loaded.dtype, loaded.device, loaded.shape) == (tensor.dtype, tensor.device, tensor.shape)
        assert loaded.tolist() == tensor.tolist()


def test_plain_values_keep_their_types_and_order():
    plain = {
        "z": [1, 1.0, True, None, "é\ud800", -0.0, 0.1, 2**100, math.nan, -math.inf],
        7: {"7": (), (1, "a"): [[], {}], None: (0.9, 0.999), 2.5: {"tensor": "x"}},
        "deep": nested(99),
    }
    assert repr(round_trip(plain)) == repr(plain)
    assert repr(round_trip([np.float32(0.5), np.float64(2), np.int64(3), np.True_])) == "[0.5, 2.0, 3, True]"


def test_arrays_of_any_layout_return_as_arrays():
    arrays = [
        np.arange(6, dtype=">i2").reshape(2, 3).T,
        np.arange(4, dtype=np.uint64)[::-1],
        np.ones((), "f2"),
    ]
    for loaded, array in zip(round_trip(arrays), arrays, strict=True):
        np.testing.assert_array_equal(loaded, array.astype(array.dtype.name), strict=True)


def test_names_that_collide_or_are_reserved_lose_nothing():
    a, b, c, d, e, f = fl.arange(6).unbind()
    obj = {"a.b": a, "a": {"b": b}, 1: c, "1": d, "__metadata__": e, "\ud800": f}
    assert repr(round_trip(obj)) == repr(obj)


def test_a_tensor_returns_without_history():
    loaded = round_trip(fl.ones(2, requires_grad=True) * 3)
    assert (loaded.tolist(), loaded.requires_grad) == ([3, 3], False)


def test_weights_move_to_and_from_pytorch(tmp_path):
    def net(nn):
        return nn.Sequential(nn.Conv2d(1, 2, 3), nn.BatchNorm2d(2), nn.Linear(2, 3).bfloat16())

    ours, theirs = net(fl.nn), net(torch.nn)
    fl.save(ours.state_dict(), tmp_path / "ours")
    theirs.load_state_dict(safetensors.torch.load_file(tmp_path / "ours"))
    assert_same_state(ours, theirs, tolerance=0)
    theirs = net(torch.nn)
    safetensors.torch.save_file(theirs.state_dict(), tmp_path / "theirs")
    ours.load_state_dict(fl.load(tmp_path / "theirs"))
    assert_same_state(ours, theirs, tolerance=0)


@pytest.mark.parametrize(
    ("theirs", "ours"), [("float16", "float32"), ("int8", "int32"), ("int16", "int32"), ("uint32", "int64")]
)
def test_other_dtypes_are_widened(theirs, ours):
    tensor = torch.tensor([0, 100]).to(getattr(torch, theirs))
    loaded = fl.load(io.BytesIO(safetensors.torch.save({"x": tensor})))["x"]
    assert (dtype_name(loaded), loaded.tolist()) == (ours, [0, 100])


def test_a_file_of_format_version_1_still_loads():
    loaded = fl.load(Path(__file__).parent / "files" / "version-1.safetensors")
    assert_close(loaded["model"].pop("weight"), [[1.5, -2.0]], tolerance=0)
    assert loaded.pop("order").tolist() == [2, 0, 1]
    assert loaded == {"model": {}, "state": {0: {"step": 3}}, "betas": (0.9, 0.999), "notes": [None, "é"]}


@pytest.mark.parametrize(
    "name", ["net.pt", "net", ".hidden", "весы 1.pth", "n" * 255, os.fsdecode(b"\xff.bin")]
)
def test_any_file_name_works_and_nothing_else_is_left(name, tmp_path):
    for path in (tmp_path / name, str(tmp_path / name), bytes(tmp_path / name)):
        fl.save({"x": fl.ones(1)}, path)
        assert fl.load(path)["x"].item() == 1
    assert [path.name for path in tmp_path.iterdir()] == [name]


def test_links_permissions_and_pipes_are_kept(tmp_path):
    target, link, pipe = tmp_path / "target", tmp_path / "link", tmp_path / "pipe"
    target.touch(0o600)
    link.symlink_to(target)
    fl.save(1, link)
    assert (link.is_symlink(), fl.load(target), stat.S_IMODE(target.stat().st_mode)) == (True, 1, 0o600)
    os.mkfifo(pipe)
    with os.fdopen(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        fl.save(2, pipe)
        assert (fl.load(reader), pipe.is_fifo()) == (2, True)


@pytest.mark.parametrize(("reaction", "status"), [("SIG_DFL", -signal.SIGXFSZ), ("SIG_IGN", 1)])
def test_a_kill_or_a_full_disk_in_the_middle_of_a_save_leaves_the_old_file(reaction, status, tmp_path):
    fl.save("old", path := tmp_path / "net")
    script = f"""if True:
        import resource, signal, fuselet as fl
        signal.signal(signal.SIGXFSZ, signal.{reaction})
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_FSIZE, (1_000_000, 1_000_000))
        fl.save(fl.ones(1_000_000), {str(path)!r})"""
    assert subprocess.run([sys.executable, "-c", script], capture_output=True).returncode == status
    assert fl.load(path) == "old"
    assert reaction == "SIG_DFL" or list(tmp_path.iterdir()) == [path]


def circular():
    loop = []
    loop += [loop, loop]
    return loop


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: {"net": fl.nn.ReLU()}, TypeError, "ReLU at 'net'; save its state_dict"),
        (lambda: {"a": [{1}]}, TypeError, "set at 'a.0'"),
        (lambda: {"a": np.array([None])}, TypeError, "'a'.*object"),
        (lambda: nested(101), ValueError, "100 deep"),
        (circular, ValueError, "contains itself"),
        (lambda: [0] * 5_000_001, ValueError, "5000000"),
        (lambda: "x" * 100_000_001, ValueError, "100000000 bytes"),
    ],
)
def test_what_cannot_be_saved_is_named_and_leaves_the_old_file(make, error, message, tmp_path):
    fl.save("old", path := tmp_path / "net")
    with pytest.raises(error, match=message):
        fl.save(make(), path)
    assert fl.load(path) == "old"


def test_a_missing_folder_is_named(tmp_path):
    with pytest.raises(FileNotFoundError, match="nowhere'"):
        fl.save(1, tmp_path / "nowhere" / "net")


DAMAGED = {
    "empty": (b"", "damaged"),
    "text": (b"weights, honestly", "not a safetensors file"),
    "pickle": (pickle.dumps(list(range(100))), "pickle"),
    "cut short": (with_outline("1")[:-1], "damaged"),
    "header past the end": ((10**7).to_bytes(8, "little") + b"{}", "damaged"),
    "huge claim": (
        with_header({"x": {"dtype": "U8", "shape": [2**50], "data_offsets": [0, 2**50]}}),
        "damaged",
    ),
    "complex": (with_header({"x": {"dtype": "C64", "shape": [], "data_offsets": [0, 8]}}, bytes(8)), "C64"),
    "newer": (with_outline("1", version="2"), "version 2"),
    "not JSON": (with_outline("{"), "outline"),
    "missing tensor": (with_outline('{"tensor": "y"}'), "outline"),
    "unknown item": (with_outline('{"code": "print(1)"}'), "outline"),
    "list as a key": (with_outline('{"dict": [[[], 1]]}'), "outline"),
    "deep": (with_outline(json.dumps(nested(101))), "100 deep"),
    "very deep": (with_outline("[" * 10**6), "100 deep"),
}


@pytest.mark.parametrize("damage", DAMAGED)
def test_a_damaged_file_is_named(damage, tmp_path):
    content, message = DAMAGED[damage]
    (tmp_path / "broken").write_bytes(content)
    with pytest.raises(ValueError, match=f"cannot load .*broken: .*{message}"):
        fl.load(tmp_path / "broken")


def test_a_file_from_torch_save_gets_advice(tmp_path):
    torch.save({"x": torch.ones(1)}, tmp_path / "net.pt")
    with pytest.raises(ValueError, match=r"safetensors.torch.save_file"):
        fl.load(tmp_path / "net.pt")


@pytest.mark.parametrize(
    "keys",
    [["outline"], ["version"], ["orders"], ["crc32xxxersion", "outline"], ["version", "outline", "crcxxx"]],
)
def test_a_file_with_damaged_keys_does_not_pass_for_another_program_s(keys):
    metadata = {f"fuselet.{key}": "1" for key in keys}
    content = safetensors.numpy.save({"x": np.ones(1, np.float32)}, metadata)
    with pytest.raises(ValueError, match=r"damaged.*wrong keys"):
        fl.load(io.BytesIO(content))
