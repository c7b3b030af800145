"""Training on target labels, several sources, and rejected images."""

import json
import shutil
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch

import amean
from tests.helpers import CLASSES, TINY, draw_bars, read_csv


@pytest.fixture
def adapt(domains, tiny_weights):
    def run_adapt(source=domains / "black", target=domains / "red", out="out", **options):
        defaults = {"backbone": TINY, "weights": tiny_weights, "steps": 40, "track": False}
        return amean.adapt(source, target, out, **defaults | options)

    return run_adapt


def test_trained_images_are_never_scored_and_filled_in_files_survive(adapt, domains):
    paths = [p.path for p in adapt().review[:6]]
    content = "path,label\n" + "".join(f"{path},{path.split('/')[0]}\n" for path in paths)
    Path("out/review.csv").write_text(content)
    shutil.copytree(domains / "red", "sample")
    shutil.copytree(domains / "black", "sample", dirs_exist_ok=True)
    result = adapt(train_labels="out/review.csv", labels="sample", overwrite=True)
    assert 0 < result.score.images <= 18  # some bars are near-duplicates
    assert any("of the 48 images of --labels" in note for note in result.notes)
    assert Path("out/review.1.csv").read_text() == content
    assert {row["path"] for row in read_csv("out/random_sample.csv")}.isdisjoint(paths)
    metrics = json.loads(Path("out/metrics.json").read_text())
    mean_confidence = 100 * np.mean([p.confidence for p in result.predictions])
    assert metrics["estimated_accuracy"] == pytest.approx(mean_confidence, abs=0.01)
    assert sum(entry["images"] for entry in metrics["sub_targets"]) == 24
    assert amean.predict("out", domains / "red", labels="sample").summary.score.images == 18
    assert amean.predict("out", domains / "red", labels=domains / "black").summary.score is None


def test_sources_in_memory_with_different_classes_are_merged(adapt):
    rng = np.random.default_rng(0)

    def make_source(labels):
        return [draw_bars(label, (0, 0, 0), rng) for label in labels], [CLASSES[i] for i in labels]

    images, labels = make_source([0, 1, 2] * 6)
    options = {"backbone": "lenet", "weights": None, "steps": 150, "method": "source_only"}
    result = adapt(make_source([0, 1] * 40), images, sources=[make_source([2] * 3)], **options)
    assert [p.label for p in result.predictions] == labels  # the rare class needs balancing


def test_rejected_images_have_no_label_in_adapt_predict_and_onnx(adapt, domains, monkeypatch):
    def flag_every_other_anchor(name, statistics, columns):
        is_flagged = (torch.arange(len(statistics)) % 2 == 0) | (name == "recognition")
        return torch.where(is_flagged, 50.0, -50.0).reshape(-1, *[1] * (statistics.ndim - 2))

    monkeypatch.setattr("amean.estimator.fitting.apply_logistic_model", flag_every_other_anchor)
    result = adapt(reject_unknown=True, backbone="lenet", weights=None, method="source_only")
    labels = [p.label for p in result.predictions]
    assert 0 < labels.count("") == result.summary.unknown_count < len(labels)
    assert all((p.label == "") == (p.unknown_score >= 0.7) for p in result.predictions)
    assert "Possibly unknown classes" in Path("out/report.html").read_text(encoding="utf-8")
    assert [p.label for p in amean.predict("out", domains / "red")] == labels
    images = np.stack([amean.read_image(domains / "red" / p.path) for p in result.predictions])
    session = onnxruntime.InferenceSession(amean.export("out", "model.onnx"))
    assert session.run(None, {"images": images})[0].tolist() == labels
