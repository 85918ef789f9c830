import re
import sys

import pytest
from PIL import Image

import fuselet as fl
from fuselet.cli import main


@pytest.mark.large
def test_the_demo_learns_the_digits(device, capsys, tmp_path):
    main(["demo", "--epochs", "4", "--device", device, "--out", str(tmp_path / "demo.png")])
    printed = capsys.readouterr()
    assert "4/4" in printed.err
    assert float(re.search(r"test accuracy: ([\d.]+)%", printed.out)[1]) > 96
    assert float(re.search(r"asked for in ([\d.]+)%", printed.out)[1]) > 50
    with Image.open(tmp_path / "demo.png") as picture:
        assert picture.width > 2 * picture.height


@pytest.mark.large
def test_the_demo_keeps_its_earlier_pictures(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    earlier = tmp_path / "fuselet-demo.png"
    earlier.write_text("earlier")
    for out, reason in (
        (earlier, "--overwrite"),
        ("no/a.png", "does not exist"),
        ("a.txt", "ends in"),
    ):
        with pytest.raises(SystemExit, match=reason):
            main(["demo", "--out", str(out)])
    main(["demo", "--epochs", "1"])
    assert earlier.read_text() == "earlier"
    assert (tmp_path / "fuselet-demo-2.png").read_bytes().startswith(b"\x89PNG")


def test_the_demo_says_what_it_lacks(monkeypatch):
    monkeypatch.setitem(sys.modules, "sklearn.datasets", None)
    with pytest.raises(SystemExit, match=r"fuselet\[demo\]"):
        main(["demo"])


def test_info_names_the_gpu_or_says_why_there_is_none(capsys):
    main(["info"])
    expected = fl.cuda.get_device_name() if fl.cuda.is_available() else "none: "
    assert re.search(f"^GPUs +{re.escape(expected)}", capsys.readouterr().out, re.MULTILINE)


def test_info_names_the_instruction_set_in_use(capsys):
    for name in fl.instruction_sets():
        fl.set_instruction_set(name)
        main(["info"])
        assert re.search(rf"^instruction set +{name} ", capsys.readouterr().out, re.MULTILINE)


@pytest.mark.parametrize(
    "arguments", [[], ["dance"], ["demo", "--epochs", "0"], ["demo", "--device", "abacus"]]
)
def test_a_mistake_ends_with_a_message_and_no_traceback(arguments):
    with pytest.raises(SystemExit) as ending:
        main(arguments)
    assert ending.value.code == 2 or "abacus" in ending.value.code
