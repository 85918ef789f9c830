"""A run's folder is enough to rebuild and use its model."""

import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pandas
import pytest
import safetensors.torch
import torch
from PIL import Image

import fuselet as fl
from fuselet import nn
from fuselet.train.architecture import build_layers, describe_layers
from support.training import blobs, fit_stripes, stripes

VERSION_1 = Path(__file__).parent.parent / "files" / "run-version-1"  # Two epochs of `fit_stripes(1)`.


def test_a_run_of_version_1_predicts_and_resumes(tmp_path):
    run, data = fl.train.load_run(VERSION_1), stripes(3, seed=2)
    assert (run.kind, run.description["classes"]) == ("classifier", ["top", "middle", "bottom"])
    assert run.predict(data)[0].tolist() == pytest.approx([-0.01859, -0.24405, -0.27262], abs=1e-4)
    shutil.copytree(VERSION_1, tmp_path / "run")
    history = fit_stripes(2, out=tmp_path / "run", resume=True).history
    assert history["loss"] == pytest.approx(fit_stripes(1).history["loss"], rel=1e-2)


def test_files_are_prepared_as_the_training_data_was(tmp_path):
    data = stripes(6).with_transform(fl.data.transforms.Normalize([0.3], [0.2]))
    trainer = fl.Trainer(nn.Sequential(nn.Flatten(), nn.Linear(64, 3)))
    trainer.fit(data, 1, out=tmp_path / "run")
    Image.fromarray(data.tensors[0][4, 0].numpy()).convert("RGB").save(tmp_path / "four.png")
    stream = fl.get_rng_state().tolist()
    output = fl.train.load_run(tmp_path / "run").predict(tmp_path / "four.png")
    np.testing.assert_allclose(output.numpy(), trainer.predict(data)[4:5].numpy(), atol=1e-5)
    assert fl.get_rng_state().tolist() == stream


def test_pytorch_reads_the_weights(tmp_path):
    x, y = blobs(8)
    fl.Trainer(nn.Linear(4, 1)).fit((x, y / 2), 1, out=tmp_path)
    theirs = torch.nn.Linear(4, 1)
    theirs.load_state_dict(safetensors.torch.load_file(tmp_path / "model.safetensors"))
    run = fl.train.load_run(tmp_path)
    assert run.kind == "regressor"
    np.testing.assert_allclose(run.predict(x).numpy(), theirs(torch.tensor(x).float()).detach(), atol=1e-5)


@pytest.mark.parametrize(
    "name", ["mlp", "lenet5", "lenet5_1998", "googlenet", "resnet9", "resnet20", "se_resnet18"]
)
def test_models_survive_json(name):
    net, x = fl.models.classifier(name, (1, 32, 32), 3).eval(), fl.randn(1, 1, 32, 32)
    twin = build_layers(json.loads(json.dumps(describe_layers(net)))).eval()
    twin.load_state_dict(net.state_dict())
    assert twin(x).tolist() == net(x).tolist()


def test_a_model_with_the_users_code_leaves_its_weights(tmp_path):
    class Linear(nn.Linear):
        pass

    hooked = nn.Linear(4, 3)
    hooked.register_forward_hook(lambda module, args, output: 2 * output)
    for net in Linear(4, 3), hooked:
        fl.Trainer(net).fit(blobs(8), 1, out=tmp_path, overwrite=True)
        run = fl.train.load_run(tmp_path)
        with pytest.raises(ValueError, match="only its own code can build"):
            run.model()
        assert run.weights["bias"].tolist() == net.bias.tolist()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"version": 1', '"version": 2', "has version 2"),
        ('"version": 1', '"version" 1', "damaged"),
        ('"description"', '"other"', "damaged"),
        ('"classifier"', '"this"', "kind 'this'"),
        ('"Conv2d"', '"this.s"', "'this.s' is not one of Fuselet's layers"),
        ('"in_channels"', '"forward"', "'forward' is not a setting"),
        ('"float32"', '"save"', "does not describe a model"),
        ('"layers": {', '"layers": ' + "[" * 100_000, "damaged"),
    ],
    ids=range(8),
)
def test_an_odd_description_is_refused_and_imports_nothing(old, new, message, tmp_path):
    shutil.copytree(VERSION_1, tmp_path / "run")
    (tmp_path / "run" / "run.json").write_text((VERSION_1 / "run.json").read_text().replace(old, new))
    with pytest.raises(ValueError, match=message):
        fl.train.load_run(tmp_path / "run").model()
    assert "this" not in sys.modules


@pytest.mark.parametrize("stored_as", ["bytes", "floats"])
def test_arrays_and_data_sets_are_prepared_as_files_are(stored_as, tmp_path):
    plain = stripes(6)
    pixels, labels = plain.tensors
    source = plain if stored_as == "bytes" else fl.data.as_dataset(pixels / 255, labels)
    data = source.with_transform(fl.data.transforms.Normalize([0.3], [0.2]))
    trainer = fl.Trainer(nn.Sequential(nn.Flatten(), nn.Linear(64, 3)))
    trainer.fit(data, 1, out=tmp_path)
    run, expected = fl.train.load_run(tmp_path), trainer.predict(data).numpy()
    np.save(tmp_path / "new.npy", pixels.numpy())
    sets = data, plain, fl.data.TensorDataset(pixels / 255), fl.data.Subset(plain, range(6))
    for inputs in *sets, fl.data.DataLoader(plain, 4), pixels.numpy(), pixels / 255, tmp_path / "new.npy":
        np.testing.assert_allclose(run.predict(inputs).numpy(), expected, atol=1e-5)
    assert plain.transform is None
    if stored_as == "bytes":
        with pytest.raises(ValueError, match="these reach 255"):
            run.predict(pixels.float())


def test_a_tables_columns_go_by_their_names(tmp_path):
    x, y = blobs(8)
    table = pandas.DataFrame(x, columns=list("abcd"))
    trainer = fl.Trainer(nn.Linear(4, 3))
    trainer.fit((table, y), 1, out=tmp_path)
    for model in trainer, fl.train.load_run(tmp_path):
        assert model.predict(table[list("dacb")]).tolist() == trainer.predict(x).tolist()
        with pytest.raises(ValueError, match=r"must be .*'d'.*but are .*'e'"):
            model.predict(table.rename(columns={"d": "e"}))
