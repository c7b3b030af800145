import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from mlflow import MlflowClient
from PIL import Image
from typer.testing import CliRunner

import amean
from amean.cli import app
from amean.commands.auto_config import choose_backbone, choose_schedule
from amean.config.settings import Recipe
from amean.errors import AmeanError, ConfigError, DataError, DivergedError
from tests.helpers import CLASSES, CPU, TINY, read_csv, run_command, save_image

SHORT = {"steps": 6, "track": False, "device": "cpu"}


@pytest.fixture(autouse=True)
def _source_and_target(domains, _seeded_in_own_directory):
    shutil.copytree(domains / "black", "source")
    for name in ("red", "blue"):
        shutil.copytree(domains / name, f"target/{name}")


def adapt(source="source", target="target", out="out", **options):
    return amean.adapt(source, target, out, **SHORT | options)


def read_files(directory):
    return {file.name: file.read_bytes() for file in Path(directory).iterdir()}


def test_the_command_labels_scores_and_logs(domains):
    arguments = "adapt source target --out out --k 2 --steps 150 --device cpu --labels"
    done = CliRunner().invoke(
        app, [*arguments.split(), str(domains / "red")], catch_exceptions=False
    )
    rows = read_csv("out/predictions.csv")
    assert list(rows[0]) == [
        "path",
        "label",
        "confidence",
        "sub_target",
        "source_only_label",
        "unknown_score",
    ]
    assert len(rows) == 48
    assert all(row["label"] == row["path"].split("/")[1] for row in rows)
    assert len({(row["path"].split("/")[0], row["sub_target"]) for row in rows}) == 2
    assert " labelled images: 100.0%" in done.output
    assert "backbone quicknet at 32 pixels, 150 steps" in done.output
    page = Path("out/report.html").read_text(encoding="utf-8")
    for heading in ("Sub-target 1: 24 images", "Least certain", "Differences from", "Confusion"):
        assert heading in page
    client = MlflowClient(f"sqlite:///{Path.cwd()}/mlflow.db")
    (logged,) = client.search_runs([client.get_experiment_by_name("adapt").experiment_id])
    assert (logged.info.status, logged.data.params["amean_plus.k"]) == ("FINISHED", "2")
    assert logged.info.run_name.startswith("[k=2, steps=")
    assert logged.data.metrics["accuracy/pooled"] == 100


def test_layout_names_extra_files_and_labels_change_no_weight(domains):
    clean = adapt()
    Path("flat").mkdir()
    names = {}
    for i, file in enumerate(sorted(Path("target").rglob("*.png"), reverse=True)):
        names[f"{i} é.BMP"] = file.relative_to("target").as_posix()
        Image.open(file).save(f"flat/{i} é.BMP")
    Path("flat/readme.txt").touch()
    Path("flat/loop").symlink_to(".")
    files = sorted(Path("source").rglob("*.png"), reverse=True)
    Path("source.csv").write_text("".join(f"{file};{file.parent.name}\n" for file in files))
    messy = adapt("source.csv", "flat", "messy", labels=domains / "red")
    assert read_files("out")["model.safetensors"] == read_files("messy")["model.safetensors"]
    assert sorted(p._replace(path=names[p.path]) for p in messy.predictions) == clean.predictions


def test_classes_go_by_name_and_anomalies_are_reported():
    Path("source/a empty").mkdir()
    save_image(np.zeros((32, 32), np.uint8), Path("source/a rare/only.png"))
    shutil.copytree("target/red/down", "sample/down")
    shutil.copytree("target/red/both", "sample/a new one")
    result = adapt(method="source_only", steps=150, labels="sample", new_classes=["a new one"])
    assert json.loads(Path("out/model.json").read_text())["classes"] == ["a rare", *CLASSES]
    assert [group.accuracy for group in result.score.by_class.values()] == [0, 100]
    assert result.notes[:5] == [
        "Class directories without images in source: a empty",
        "Source classes with a single image: a rare",
        "Labels that the source lacks, scored as wrong: a new one",
        "Classes that the labelled sample lacks: a rare, across, both",
        "Classes predicted for no target image: a rare",
    ]
    assert {row["sub_target"] for row in read_csv("out/predictions.csv")} == {""}


@pytest.mark.parametrize("copies", [1, 2, 40])
def test_a_target_of_few_or_identical_images_and_very_unequal_classes(copies):
    for file in [*Path("source/both").iterdir()][1:]:
        file.unlink()
    for i in range(copies):
        save_image(np.asarray(Image.open("target/red/down/red_down_0.png")), Path(f"few/{i}.png"))
    result = adapt(target="few", k=5, steps=200)
    assert [(p.label, p.sub_target) for p in result.predictions] == [("down", None)] * copies
    assert "trained on the source alone" in " ".join(result.notes)


def test_a_collapsed_adaptation_falls_back_to_source_only():
    overrides = {"amean.entropy_weight": 1000, "amean.warmup": 0, "train.source_part": 0}
    result = adapt(steps=100, backbone="lenet", settings=overrides)
    assert result.notes[0].startswith("Adaptation collapsed: its labels spread over 1.0 classes")
    assert all(p.label == p.path.split("/")[1] for p in result.predictions)
    assert json.loads(Path("out/model.json").read_text())["settings"]["method"] == "source_only"


def test_the_fallback_gives_the_labels_of_its_model_and_no_gain(monkeypatch, tiny_weights):
    monkeypatch.setattr("amean.runs.model_fitting.describe_collapse", lambda *logits: ["collapsed"])
    result = adapt(
        backbone=TINY, weights=tiny_weights, method="mcc", precision="bf16", labels="target/red"
    )
    exact = list(amean.predict("out", "target", precision="fp32"))
    assert [p.label for p in result.predictions] == [p.label for p in exact]
    assert [p.confidence for p in result.predictions] == pytest.approx(
        [p.confidence for p in exact], abs=0.05
    )
    assert result.score.gain == 0


def test_labels_that_differ_only_in_case_are_pointed_out():
    Path("list.csv").write_text(
        "".join(f"{file},{'cC'[i % 2]}at\n" for i, file in enumerate(Path("source").rglob("*.png")))
    )
    assert "Different classes, though spelled alike: Cat, cat" in adapt("list.csv").notes


def test_unreadable_images_are_all_named_and_stop_the_run_unless_skipped():
    clean = adapt(out="clean")
    bad = ["source/down/empty.jpg", "target/phone.HEIC", "target/gone.png"]
    Path(bad[0]).touch()
    Path(bad[1]).write_bytes(b"ftypheic")
    Path(bad[2]).symlink_to("nowhere")
    with pytest.raises(DataError) as error:
        adapt()
    assert all(name in str(error.value) for name in bad)
    assert not Path("out").exists()
    assert adapt(skip_unreadable=True).predictions == clean.predictions
    assert sorted(row["path"] for row in read_csv("out/skipped.csv")) == sorted(bad)

    with pytest.raises(DataError, match=r"(?s)gone\.png.*phone\.HEIC"):
        list(amean.predict("out", "target"))
    arguments = "predict out target --out again.csv --skip-unreadable"
    CliRunner().invoke(app, arguments.split(), catch_exceptions=False)
    assert (len(read_csv("again.csv")), len(read_csv("again.skipped.csv"))) == (48, 2)


def test_names_stay_text():
    for old, new in zip(CLASSES, ["=1+1", "<script>alert(1)<", "@sum"], strict=True):
        Path("source", old).rename(Path("source", new))
    Path("target/red").rename("target/=<script>")
    Path("target").rename("@t='\"")
    result = adapt(target="@t='\"", track=True, steps=100)
    assert {p.label for p in result.predictions} == {"=1+1", "<script>alert(1)<", "@sum"}
    rows = read_csv("out/predictions.csv")
    assert {row["label"] for row in rows} == {"'=1+1", "<script>alert(1)<", "'@sum"}
    assert all(row["path"][0] != "=" and Path("@t='\"", row["path"]).exists() for row in rows)
    page = Path("out/report.html").read_text(encoding="utf-8")
    assert "&lt;script&gt;" in page
    assert page.count("<script") == 1  # the labelling widget
    again = adapt(target="@t='\"", out="again", labels="out/predictions.csv", steps=100)
    assert again.score.accuracy == 100


def test_earlier_output_survives_a_rerun_and_a_failure():
    adapt()
    Path("out/mine.txt").write_text("keep")
    before = read_files("out")
    with pytest.raises(AmeanError, match="--overwrite"):
        adapt(seed=1)
    with pytest.raises(DivergedError):
        adapt(overwrite=True, settings={"train.lr": 1e30})
    assert read_files("out") == before
    assert not list(Path().glob(".out*"))
    adapt(seed=1, overwrite=True)
    assert read_files("out")["mine.txt"] == b"keep"
    assert read_files("out")["model.safetensors"] != before["model.safetensors"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"source": "nope"}, "nope does not exist"),
        ({"source": "source/down"}, "needs a directory per class"),
        ({"method": "amen"}, "did you mean amean"),
        ({"k": 0}, "amean_plus.k: must be at least 1"),
        ({"method": "dan", "k": 2}, "dan.k: unknown key"),
        ({"backbone": "lenet", "frozen": True}, "trains from scratch"),
        ({"backbone": "alexnet", "weights": "nope.pt"}, "nope.pt does not exist"),
        ({"backbone": TINY, "weights": "source/down/black_down_0.png"}, "cannot load"),
    ],
)
def test_bad_arguments_are_explained(options, message):
    with pytest.raises(AmeanError, match=message):
        adapt(**options)


def test_weights_that_cannot_be_downloaded_are_an_error(monkeypatch):
    def raise_offline(*arguments, **options):
        raise OSError("no network")

    monkeypatch.setattr("torchvision.models._api.load_state_dict_from_url", raise_offline)
    with pytest.raises(DataError, match="cannot load alexnet's weights"):
        adapt(backbone="alexnet", frozen=False)


def test_choices_follow_the_images_and_the_options():
    small = [*Path("source").rglob("*.png")]
    photos = [save_image(np.zeros((90, 120), np.uint8), Path("photo.jpg"))]
    assert choose_backbone(None, None, None, small).label == "quicknet"
    assert choose_backbone(None, None, None, photos * 3000).label == "siglip2_base-frozen"
    assert choose_backbone(None, False, None, photos).label == "resnet50-fine-tuned"
    assert choose_backbone(None, None, Path("own.pt"), photos).label == "resnet50-frozen"
    assert choose_schedule(Recipe("frozen"), 10**6, CPU)["train.steps"] == 3200
    with pytest.raises(ConfigError):
        choose_backbone("convnet", False, None, small)


def test_features_are_computed_once_and_found_by_content(tiny_weights, monkeypatch):
    options = {"backbone": TINY, "weights": tiny_weights, "method": "mcc"}
    adapt(**options)
    Path("target").rename("moved")
    monkeypatch.setattr("amean.networks.feature_cache._compute_features", None)
    adapt(target="moved", out="again", **options)
    first, second = read_files("out"), read_files("again")
    for name in (
        "model.json",
        "model.safetensors",
        "predictions.csv",
        "review.csv",
        "metrics.json",
    ):
        assert first[name] == second[name]
    save_image(np.zeros((5, 5), np.uint8), Path("moved/blue/down/blue_down_0.png"))
    with pytest.raises(TypeError, match="not callable"):
        adapt(target="moved", out="third", **options)


def test_no_track_needs_none_of_the_experiment_tools():
    Path("job.py").write_text(
        "import sys\n"
        "sys.modules.update(dict.fromkeys(['dvc', 'mlflow', 'optuna', 'onnx']))\n"
        "from amean.cli import main\n"
        "main()\n"
    )
    run_command(
        "python", "job.py", "adapt", "source", "target", "--out", "out", "--steps", 2, "--no-track"
    )
    assert len(read_csv("out/predictions.csv")) == 48
    assert not Path("mlflow.db").exists()
