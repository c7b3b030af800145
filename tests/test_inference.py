"""`predict` and both exports give the labels that `adapt` wrote."""

import json
import shutil
from pathlib import Path

import mlflow.pyfunc
import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file

import amean
from amean.data.images import decode_image
from amean.errors import AmeanError, DataError
from amean.inference.weight_files import save_weights
from tests.helpers import BACKGROUNDS, REPOSITORY, TINY, are_states_equal, draw_bars, save_image


@pytest.fixture(scope="module", params=["lenet", "frozen", "fine-tuned"])
def adapted(request, domains, tiny_weights, tmp_path_factory):
    root, rng = tmp_path_factory.mktemp("adapted"), np.random.default_rng(0)
    for i, (width, height) in enumerate([(20, 20), (32, 32), (300, 90), (57, 411), (160, 160)] * 2):
        image_source = Image.fromarray(draw_bars(i % 3, BACKGROUNDS["red"], rng)).resize(
            (width, height)
        )
        save_image(np.asarray(image_source), root / f"target/{i}.png")
    options = {"method": "revgrad", "steps": 20, "track": False, "precision": "fp32"}
    if request.param != "lenet":
        shutil.copy(tiny_weights, root / "weights.safetensors")
        frozen = request.param == "frozen"
        options |= {"backbone": TINY, "weights": root / "weights.safetensors", "frozen": frozen}
    result = amean.adapt(domains / "black", root / "target", root / "out", **options)
    (root / "weights.safetensors").unlink(missing_ok=True)  # a saved model stands alone
    return root, result.predictions


def test_predict(adapted, monkeypatch):
    root, expected = adapted
    for unpickler in ("torch.load", "pickle.load", "pickle.loads"):
        monkeypatch.setattr(unpickler, None)
    exact = list(amean.predict(root / "out", root / "target", precision="fp32"))
    assert [p.confidence for p in exact] == pytest.approx(
        [p.confidence for p in expected], abs=1e-4
    )
    for name in ("sub_target", "source_only_label", "unknown_score"):
        values = [getattr(p, name) for p in expected]
        assert [getattr(p, name) for p in exact] == pytest.approx(values, abs=1e-4)
    for found in (exact, amean.predict(root / "out", root / "target", precision="bf16")):
        assert [p[:2] for p in found] == [p[:2] for p in expected]
    assert [p[:2] for p in amean.predict(root / "out", root / "target/0.png")] == [expected[0][:2]]


def test_onnx_takes_any_batch_and_image_size(adapted):
    root, expected = adapted
    session = onnxruntime.InferenceSession(amean.export(root / "out", "model.onnx"))
    model = amean.load_model(root / "out", precision="fp32")
    size = model.module.metadata.preprocessing.image_size
    pixels = np.stack([decode_image(root / "target" / p.path, size) for p in expected])
    recognition = model.module.classify(pixels, model.hardware).recognition.tolist()
    for count, prediction in enumerate(expected, 1):
        images = np.stack([amean.read_image(root / "target" / prediction.path)] * count)
        labels, probabilities = session.run(None, {"images": images})
        assert labels.tolist() == [prediction.label] * count
        assert probabilities.max(1) == pytest.approx(prediction.confidence, abs=2e-3)
        # A random backbone does not recognize the target, which scales the whole row.
        assert probabilities.sum(1) == pytest.approx(recognition[count - 1], abs=2e-3)
    assert str(REPOSITORY).encode() not in Path("model.onnx").read_bytes()
    with pytest.raises(AmeanError, match="already exists"):
        amean.export(root / "out", "model.onnx")


def test_mlflow_model_takes_paths_or_arrays_in_any_number(adapted):
    root, expected = adapted
    model = mlflow.pyfunc.load_model(str(amean.export(root / "out", "exported", mlflow=True)))
    paths = [str(root / "target" / p.path) for p in expected]
    assert model.predict(pd.DataFrame({"path": paths})).label.tolist() == [
        p.label for p in expected
    ]
    for count in (1, 7):
        images = np.stack([np.asarray(Image.open(paths[0]))] * count)
        assert model.predict(images).label.tolist() == [expected[0].label] * count
    assert not list(Path("exported").rglob("*.pkl"))


@pytest.mark.parametrize("adapted", ["lenet"], indirect=True)
def test_a_damaged_or_newer_model_is_explained(adapted):
    root, _ = adapted
    shutil.copytree(root / "out", "copy")
    content = Path("copy/model.safetensors").read_bytes()
    for damaged in (b"truncated", content[:-1000] + bytes(1000)):
        Path("copy/model.safetensors").write_bytes(damaged)
        with pytest.raises(DataError, match=r"is damaged: .*model\.safetensors"):
            amean.predict("copy", root / "target")
    Path("copy/model.json").write_text(json.dumps({"format_version": 99}))
    with pytest.raises(DataError, match="newer amean"):
        amean.predict("copy", root / "target")


@pytest.mark.parametrize("adapted", ["lenet"], indirect=True)
def test_onnx_with_all_outputs_and_external_weights(adapted, monkeypatch):
    root, expected = adapted
    monkeypatch.setattr("amean.inference.onnx_export.MAX_EMBEDDED_BYTES", 1000)
    file = amean.export(root / "out", "large.onnx", all_outputs=True)
    assert file.stat().st_size < Path("large.onnx.data").stat().st_size
    session, prediction = onnxruntime.InferenceSession(file), expected[1]
    images = amean.read_image(root / "target" / prediction.path)[None]
    names = ["labels", "confidence", "source_only_labels", "unknown_scores"]
    values = [
        prediction.label,
        prediction.confidence,
        prediction.source_only_label,
        prediction.unknown_score,
    ]
    assert [x[0] for x in session.run(names, {"images": images})] == pytest.approx(values, abs=1e-3)


def test_tied_weights_are_saved():
    network = torch.nn.Sequential(torch.nn.Linear(3, 3), torch.nn.Linear(3, 3))
    network[1].weight = network[0].weight
    save_weights(network, Path("tied.safetensors"))
    assert are_states_equal(load_file("tied.safetensors"), network.state_dict())
