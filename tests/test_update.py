"""`update` and `evaluate`, from the files that `adapt` writes to the next batch."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import amean
from amean.cli import app
from amean.errors import ConfigError, DataError
from tests.helpers import REPOSITORY, TINY, read_csv, save_image
from tests.result_helpers import (
    advance_clock,
    launch_browser,
    open_context,
    open_page,
    press_keys,
    save_labels,
)

CLASSES = ["cat", "dog", "fox"]
MEANS = np.random.default_rng(0).normal(size=(3, 32))


def make_embeddings(count, seed, shift=0.0):
    """A path names its true class."""
    rng, labels = np.random.default_rng(seed), np.arange(count) % 3
    vectors = MEANS[labels] + rng.normal(shift, 0.7, (count, 32))
    paths = [f"site {i % 2}/{CLASSES[label]} {seed} {i}.png" for i, label in enumerate(labels)]
    return pd.DataFrame({"path": paths, "embedding": list(vectors.astype(np.float32))})


def get_true_labels(paths):
    return {path: Path(path).name.split()[0] for path in paths}


def read_paths(file):
    return [row["path"] for row in read_csv(file)]


def write_labels(file, labels):
    pd.DataFrame(list(labels.items()), columns=["path", "label"]).to_csv(file, index=False)
    return file


def read_json(file):
    return json.loads(Path(file).read_text())


def invoke(arguments):
    return CliRunner().invoke(app, arguments.split(), catch_exceptions=False)


@pytest.fixture(scope="module")
def adapted_directory(tmp_path_factory):
    source, target = make_embeddings(90, 1), make_embeddings(300, 2)
    source["label"] = ["dog", *list(get_true_labels(source.path).values())[1:]]
    target.at[299, "embedding"] = target.embedding[2] + 0.01
    directory = tmp_path_factory.mktemp("results") / "out"
    amean.adapt(source, target, directory, track=False)
    return directory


@pytest.fixture
def out(adapted_directory):
    return shutil.copytree(adapted_directory, Path("out"))


def test_issues_and_label_studio_tasks_are_written(out):
    issues = read_csv(out / "issues.csv")
    assert (issues[0]["path"], issues[0]["issue"]) == ("site 0/cat 1 0.png", "wrong_label")
    duplicates = [(row["path"], row["related_path"]) for row in issues if row["related_path"]]
    assert duplicates == [("site 1/fox 2 299.png", "site 0/fox 2 2.png")]
    assert "Source labels that may be wrong" in (out / "report.html").read_text("utf-8")
    assert set(read_paths(out / "review.csv")).isdisjoint(read_paths(out / "random_sample.csv"))
    assert not any("predictions" in task for task in read_json(out / "label_studio_sample.json"))
    tasks = read_json(out / "label_studio_review.json")[:4]
    exported = [task | {"annotations": task["predictions"]} for task in tasks]
    Path("export.json").write_text(json.dumps(exported))
    assert amean.update(out, out=out, train_labels="export.json").summary.train_label_count == 4


def test_a_certificate_reaches_predict_and_ends_with_drift_or_a_refit(out):
    write_labels("sample.csv", get_true_labels(read_paths(out / "random_sample.csv")[:150]))
    code = (
        "import sys, amean; amean.evaluate('out', 'sample.csv', min_precision=0.95); "
        "assert 'torch' not in sys.modules"
    )
    subprocess.run(
        [sys.executable, "-c", f"import sys; sys.path[0] = r'{REPOSITORY}'; {code}"], check=True
    )
    metrics, rows = read_json(out / "metrics.json"), read_csv(out / "predictions.csv")
    accepted = [row["accepted"] == "true" for row in rows]
    assert sum(accepted) == metrics["accepted_images"] > 200
    assert (list(metrics["by_class"]), list(metrics["by_directory"])) == (
        CLASSES,
        ["site 0", "site 1"],
    )
    assert [p.accepted for p in amean.predict(out, make_embeddings(300, 2))][:299] == accepted[:299]

    for name, shift, exit_code in (("same", 0, 0), ("drifted", 3, 3)):
        make_embeddings(60, 3, shift).to_parquet(f"{name}.parquet")
        result = invoke(
            f"predict out {name}.parquet --out {name}.csv --metrics {name}.json --fail-on-drift "
            f"--report {name}.html"
        )
        assert result.exit_code == exit_code
        assert read_json(f"{name}.json")["drift"]["detected"] == bool(shift)
        assert (read_json(f"{name}.json")["accepted_images"] == 0) == bool(shift)
        assert ("has drifted" in Path(f"{name}.html").read_text("utf-8")) == bool(shift)
        assert any(row["accepted"] == "true" for row in read_csv(f"{name}.csv")) != bool(shift)

    write_labels("review.csv", get_true_labels(read_paths(out / "review.csv")[:6]))
    output = invoke("update out --train-labels review.csv --out out").output
    assert "Accuracy on 150 labelled images" in output
    assert "Estimated" not in output
    assert read_json(out / "model.json")["acceptance_threshold"] is None
    assert "accepted" not in read_csv(out / "predictions.csv")[0]
    command = output.splitlines()[-1].strip().removeprefix("amean ")
    assert "images can be accepted" in invoke(command).output


def test_reviewed_trained_or_too_few_labels_certify_nothing(out):
    reviewed = get_true_labels(read_paths(out / "review.csv"))
    result = amean.evaluate(out, reviewed, min_precision=0.5)
    assert (result.certificate.threshold, result.score.is_random) == (None, False)
    assert {row["accepted"] for row in read_csv(out / "predictions.csv")} == {"false"}
    few = get_true_labels(read_paths(out / "random_sample.csv")[:20])
    assert "about 30 more labels" in amean.evaluate(out, few, min_precision=0.95).verdict.finding
    amean.update(out, out=out, train_labels=reviewed)
    with pytest.raises(DataError, match="was trained on"):
        amean.evaluate(out, reviewed)
    with pytest.raises(ConfigError, match="between 0 and 1"):
        amean.evaluate(out, few, min_precision=95)
    (out / "state.npz").write_bytes(b"PK")
    with pytest.raises(DataError, match="damaged"):
        amean.evaluate(out, few)


def test_labels_accumulate_and_are_corrected_as_the_target_grows(out):
    sample, (first, second, *_) = (
        read_paths(out / "random_sample.csv"),
        read_paths(out / "review.csv"),
    )
    before = read_csv(out / "predictions.csv")
    amean.update(out, out="same")
    assert read_csv("same/predictions.csv") == before
    amean.update(out, out=out, train_labels={first: "owl", second: "dog"}, new_classes=["owl"])
    assert read_paths(out / "random_sample.csv") == sample
    correction = pd.DataFrame({"path": [second], "label": ["cat"]})
    result = amean.update(out, make_embeddings(90, 3), out="grown", train_labels=correction)
    labels = {p.path: p.label for p in result.predictions}
    assert (len(labels), labels[first], labels[second]) == (390, "owl", "cat")
    grown_sample = read_paths("grown/random_sample.csv")
    assert [path for path in grown_sample if path in sample] == sample != grown_sample

    renamed = make_embeddings(30, 4).assign(path=sample[:30])
    with pytest.raises(DataError, match="ambiguous"):
        amean.update(out, renamed, out="other", train_labels={sample[0]: "cat"})
    assert amean.update(out, renamed, out="other").predictions[-1].path == f"new/{sample[29]}"


def test_page_labels_survive_a_moved_target_without_the_source(domains, tiny_weights):
    rng = np.random.default_rng(0)

    def draw_blocks():
        return rng.integers(256, size=(2, 2, 3), dtype=np.uint8).repeat(16, 0).repeat(16, 1)

    for index in range(24):
        save_image(draw_blocks(), Path(f"target/=a {index}.png"))
    shutil.copytree(domains / "black", "source")
    weights = shutil.copy(tiny_weights, "weights.safetensors")
    amean.adapt("source", "target", "out", backbone=TINY, weights=weights, track=False)
    with launch_browser() as browser, open_context(browser) as context:
        page = open_page(context, Path("out/report.html"))
        press_keys(page, "2", "/")
        page.keyboard.type('=new "class"')
        advance_clock(page)
        page.click("#review-add")
        save_labels(page, "review.csv")
        first, second = (row["path"].removeprefix("./") for row in read_csv("review.csv")[:2])

        shutil.rmtree("source")
        Path(weights).unlink()
        Path("target").rename("moved")
        assert "have moved" in amean.update("out", out="out", train_labels="review.csv").notes[1]
        save_image(draw_blocks(), Path("moved/new.png"))
        labels = {p.path: p.label for p in amean.update("out", "moved", out="out").predictions}
        assert (len(labels), labels[first]) == (25, "both")
        assert labels[second] == '=new "class"'
        assert {p.path: p.label for p in amean.predict("out", "moved")} == labels

        page = open_page(context, Path("out/report.html"))
        assert "2target labels trained on" in page.text_content(".tiles")
        assert page.locator("#review-classes button:has(img)").count() == 4
        assert page.is_visible("#review-image")


def test_a_trained_backbone_is_trained_again_on_unchanged_images(domains):
    shutil.copytree(domains / "black", "source")
    options = {"backbone": "lenet", "method": "source_only", "steps": 5, "track": False}
    path = amean.adapt("source", domains / "red", "out", seed=3, **options).review[0].path
    assert (
        amean.update("out", out="out", train_labels={path: "down"}).summary.train_label_count == 1
    )
    settings = read_json("out/model.json")["settings"]
    assert (settings["train.steps"], settings["seed"], settings["method"]) == (5, 3, "source_only")
    shutil.rmtree("source/down")
    with pytest.raises(DataError, match="8 have moved or changed"):
        amean.update("out", out="out")
