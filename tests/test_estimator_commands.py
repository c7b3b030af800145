"""The commands, the pipeline and the exports all give the estimator's labels."""

import json
from pathlib import Path

import mlflow.pyfunc
import numpy as np
import onnxruntime
import pandas as pd
import pytest

import amean
import amean.inference.loading
from amean.data.task import Task
from amean.errors import DataError
from amean.training.loop import train
from amean.training.run_config import build_run_config
from tests.helpers import CPU, FROZEN, TINY
from tests.synthetic_features import draw_blend, draw_features, embed_features

LABELS = np.arange(200) % 5
SOURCE = draw_features(LABELS, seed=1)
TARGET, TRUTH, _ = draw_blend()
SOURCE_TABLE = pd.DataFrame({"embedding": list(SOURCE), "label": LABELS.astype(str)})
TARGET_TABLE = pd.DataFrame({"embedding": list(TARGET)})


def test_adapt_and_the_training_loop_equal_the_estimator_under_its_settings():
    expected = amean.BlendedTargetClassifier(n_rounds=1, n_sub_targets=1, random_state=3)
    expected.fit(SOURCE, LABELS, TARGET)
    assert np.mean(expected.target_labels_ == TRUTH) < 0.97  # so the defaults' labels would differ
    settings = {"amean_plus.rounds": 1, "amean_plus.k": 1}
    table = amean.adapt(
        SOURCE_TABLE, TARGET_TABLE, "model", settings=settings, seed=3, track=False
    ).to_pandas()
    assert table.label.astype(int).tolist() == expected.target_labels_.tolist()
    assert table.source_only_label.astype(int).tolist() == expected.source_only_labels_.tolist()
    assert list(table) == list(pd.read_csv("model/predictions.csv"))

    features, indices = np.r_[SOURCE, TARGET], np.arange(500)
    task = Task.from_arrays(features, features, indices[:200], LABELS, indices[200:], CPU.device)
    network = train(
        task, build_run_config("amean_plus", FROZEN, seed=3, overrides=settings), CPU
    ).network
    assert network.logits(task.target).argmax(1).tolist() == expected.target_labels_.tolist()


def test_a_model_of_embeddings_keeps_training_labels_in_every_interface(domains):
    wrong = str(TRUTH[0] + 1)
    expected = amean.adapt(
        SOURCE_TABLE, TARGET_TABLE, "model", train_labels={0: wrong}, track=False
    ).to_pandas()
    assert (expected.label[0], expected.confidence[0]) == (wrong, 1)
    session = onnxruntime.InferenceSession(amean.export("model", "model.onnx"))
    labels, probabilities = session.run(None, {"embeddings": TARGET})
    served = mlflow.pyfunc.load_model(str(amean.export("model", "exported", mlflow=True)))
    model = amean.load_model("model")
    for table in (
        model.predict(TARGET_TABLE).to_pandas(),
        served.predict(TARGET),
        pd.DataFrame({"label": labels, "confidence": probabilities.max(1)}),
    ):
        assert table.label.tolist() == expected.label.tolist()
        assert table.confidence.to_numpy() == pytest.approx(expected.confidence, abs=1e-3)
    for other in (domains / "red", pd.DataFrame({"embedding": list(TARGET[:, :5])})):
        with pytest.raises(DataError, match="48 dimensions"):
            model.predict(other)


def test_an_unrelated_target_is_not_vouched_for():
    source = SOURCE_TABLE.assign(embedding=list(embed_features(SOURCE)))
    target = pd.DataFrame({"embedding": list(embed_features(TARGET, 1))})
    result = amean.adapt(source, target, "model", reject_unknown=True, track=False)
    assert not result.summary.is_recognized
    assert json.loads(Path("model/metrics.json").read_text())["estimated_accuracy_low"] == 0
    assert all(p.label == "" and p.confidence < 0.3 for p in result.predictions)


def test_a_loaded_model_builds_its_backbone_once_and_only_for_uncached_images(
    domains, tiny_weights, monkeypatch
):
    options = {"backbone": TINY, "weights": tiny_weights, "precision": "fp32", "track": False}
    expected = amean.adapt(domains / "black", domains / "red", "model", **options).to_pandas()
    build_encoder, calls = amean.inference.loading.build_frozen_encoder, []
    monkeypatch.setattr(
        "amean.inference.loading.build_frozen_encoder",
        lambda *a, **k: calls.append(1) or build_encoder(*a, **k),
    )
    model = amean.load_model("model", precision="fp32")
    pd.testing.assert_frame_equal(model.predict(domains / "red").to_pandas(), expected, atol=1e-4)
    assert not calls
    images = np.random.default_rng(0).integers(256, size=(3, 32, 32, 3), dtype=np.uint8)
    assert [len(model.predict(images[[i]]).to_pandas()) for i in (0, 1)] == [1, 1]
    assert len(calls) == 1
    Path("model/backbone.safetensors").unlink()
    with pytest.raises(DataError, match=r"has no backbone\.safetensors"):
        list(amean.predict("model", images[2:]))


def test_a_trained_network_keeps_training_labels_in_predict(domains):
    name = "across/red_across_0.png"
    result = amean.adapt(
        domains / "black",
        domains / "red",
        "model",
        backbone="lenet",
        steps=20,
        train_labels={name: "down"},
        track=False,
    )
    plain = amean.adapt(
        domains / "black", domains / "red", "plain", backbone="lenet", steps=20, track=False
    )
    table = amean.predict("model", domains / "red").to_pandas().set_index("path")
    assert (table.label[name], table.confidence[name]) == ("down", pytest.approx(1))
    assert table.label.tolist() == result.to_pandas().label.tolist()
    assert table.source_only_label.tolist() == plain.to_pandas().source_only_label.tolist()
