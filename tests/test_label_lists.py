"""Repeated options, the base of relative paths, undeclared classes and class descriptions."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest
from typer.testing import CliRunner

import amean
from amean import cli
from amean.commands.class_descriptions import load_class_descriptions
from amean.commands.inputs import list_inputs, list_target_labels
from amean.commands.request import resolve_request
from amean.data.listing import Listing, list_images
from amean.errors import ConfigError, DataError
from amean.tuning.results import StudyResult
from tests.helpers import CPU

CLASSES = ["0.50", "1-2", "1.5", "cat", "dog", "farmland"]


def write_file(path, text):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text)
    return path


@pytest.fixture(autouse=True)
def _write_images(_seeded_in_own_directory):
    paths = [f"source/{name}/0.png" for name in CLASSES]
    paths += [f"{batch}/{index}.png" for batch in ("target", "other") for index in range(4)]
    for path in paths:
        write_file(path, path)


def read_labels(labels, role="train_labels", **options):
    listings = list_inputs("source", "target", **{role: labels}, **options)
    listing = listings.sample or listings.train_labels
    return dict(zip(listing.names, listing.labels, strict=True))


@pytest.mark.parametrize("role", ["train_labels", "labels"])
def test_lists_accumulate_and_a_conflict_names_both(role):
    Path("link").symlink_to("target")
    first = write_file("a.csv", "0.png,cat\n1.png,dog\n")
    second = write_file("b.csv", "link/1.png,Dog\nlink/2.png,cat\n")
    expected = {"0.png": "cat", "1.png": "dog", "2.png": "cat", "3.png": "dog"}
    assert read_labels([first, second, {3: "dog"}], role) == expected
    with pytest.raises(DataError, match=r"0\.png is 'cat' in a\.csv and 'dog' in c\.csv"):
        read_labels((first, write_file("c.csv", "target/../target/0.png,dog\n")), role)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("adapt s t --out a --out=b", "--out takes one value, and is given 'a' and 'b'"),
        ("adapt s t --out a --frozen --fine-tune", "--frozen/--fine-tune takes one value"),
        ("adapt s t --out a --set train.lr=1 --set train.lr=2", "--set train.lr takes one value"),
        ("predict m t --out a --device cpu --device auto", "--device takes one value"),
        ("export m --out a --out b", "--out takes one value"),
        ("embed i --out a --slurm mem=1 --slurm mem=2", "--slurm mem takes one value"),
        ("tune --trials 1 --trials 2", "--trials takes one value"),
    ],
)
def test_an_option_with_two_values_is_an_error(arguments, message):
    error = CliRunner().invoke(cli.app, arguments).exception
    assert isinstance(error, ConfigError)
    assert message in str(error)


def test_file_options_accumulate_and_an_equal_value_may_be_repeated(monkeypatch):
    received = {}

    def record_options(*arguments, **options):
        received.update(options)
        raise SystemExit

    monkeypatch.setitem(vars(amean), "adapt", record_options)
    monkeypatch.setattr(cli, "prepare_process", lambda command: None)
    options = ("--train-labels", "--labels", "--class-descriptions", "--source", "--new-class")
    arguments = " ".join(f"{option} a {option} b --seed 1" for option in options)
    CliRunner().invoke(cli.app, f"adapt s t --out o {arguments}")
    for name in ("train_labels", "labels", "class_descriptions", "sources", "new_classes"):
        assert list(map(str, received[name])) == ["a", "b"]
    assert received["seed"] == 1


def test_a_study_of_another_method_supplies_its_training_settings(monkeypatch):
    result = StudyResult("amean", "lenet", None, None, {"amean.gamma": 0.5, "train.lr": 0.003})
    monkeypatch.setattr("amean.tuning.results.load_study_result", lambda name: result)
    options = dict.fromkeys(("backbone", "frozen", "weights", "k", "has_descriptions"))
    options |= {"study": "study", "method": "amean_plus", "seed": 0, "steps": 5}
    request = resolve_request(Listing([], [], []), CPU, settings={}, **options)
    config = request.build_config(request.backbone, {})
    assert (config.method, config.train.lr) == ("amean_plus", 0.003)
    with pytest.raises(ConfigError, match=r"--steps 5 conflicts with --set train\.steps=6"):
        resolve_request(Listing([], [], []), CPU, settings={"train.steps": 6}, **options)


def test_paths_that_name_different_images_in_two_directories_are_ambiguous(monkeypatch):
    text = "0.png,cat\n1.png,dog\n"
    file = write_file("other/labels.csv", text)
    with pytest.raises(DataError, match=r"0\.png may be target/0\.png or other/0\.png"):
        read_labels(file)
    write_file("target/labels.csv", text)
    monkeypatch.chdir("other")
    with pytest.raises(DataError, match=r"0\.png may be \.\./target/0\.png or 0\.png"):
        list_images("../target/labels.csv", labelled=True)
    listing = list_inputs("../source", "../target", "../target/labels.csv").sample
    assert listing.image_sources == [Path("../target/0.png"), Path("../target/1.png")]


def test_a_list_beside_copies_of_the_target_resolves_in_the_target():
    shutil.copytree("target", "copy")
    assert read_labels(write_file("copy/labels.csv", "0.png,cat\n")) == {"0.png": "cat"}


def test_a_list_of_other_images_never_labels_a_target_image_of_the_same_name():
    names = [write_file(f"other/{name}.png", name) for name in "0ab"]
    file = write_file("other/labels.csv", "0.png,cat\na.png,cat\nb.png,cat\n1.png,cat\nc.png,cat\n")
    Path("other/1.png").unlink()
    names += ["other/1.png", write_file("other/c.png", "c")]
    assert list(read_labels(file)) == [str(Path(name).absolute()) for name in names]


def test_labels_resolve_by_name_in_a_target_that_was_deleted():
    listing = list_images("target", labelled=False)
    shutil.rmtree("target")
    file = write_file("a.csv", "./1.png,cat\n")
    assert list_target_labels(file, None, listing, CLASSES).names == ["1.png"]


@pytest.mark.parametrize("role", ["train_labels", "labels"])
@pytest.mark.parametrize(
    ("label", "nearest"),
    [("farmlnd", "farmland"), ("farmland#1.5", "farmland"), ("0.5", "0.50"), ("1,5", "1.5")]
    + [(label, "") for label in ("02-Jan", "#NV", "N/a", "unsure", "?")],
)
def test_a_label_of_no_class_is_an_error_unless_it_is_declared(role, label, nearest):
    file = write_file("a.csv", f'path,label\n0.png,"{label}"\n')
    with pytest.raises(DataError, match="--new-class") as error:
        read_labels(file, role)
    assert f"{label!r} (0.png); nearest: {nearest}" in str(error.value)
    assert read_labels(file, role, new_classes=[label]) == {"0.png": label}


def test_a_new_class_column_declares_a_class_for_all_lists():
    header = "path,label,suggested_label,new_class\n"
    first = write_file("a.csv", header + "0.png,fox,cat,\n")
    second = write_file("b.csv", header + "1.png,Fox,cat,TRUE\n2.png,Cat,dog,true\n")
    assert read_labels([first, second]) == {"0.png": "Fox", "1.png": "Fox", "2.png": "cat"}
    with pytest.raises(DataError, match="'owl'"):
        read_labels([second, write_file("c.csv", header + "3.png,owl,cat,false\n")])


def test_a_label_studio_export_is_a_list():
    tasks = [{"image": "/data/upload/1/0123abcd-2.png", "choice": "dog"}]
    assert read_labels(write_file("export.json", json.dumps(tasks))) == {"2.png": "dog"}


@pytest.mark.parametrize(
    "text",
    [
        "class,description\nCat,a cat\n1,a one\n",
        "class,description,\ncat,a cat,\n01,a one,\n",
        "description,class\na cat,cat\na one,01\n",
        "Our classes\n\nid;Label;Description;notes\n7;cat;a cat;x\n8;01;a one;\n",
        "class,caption\ncat,a cat\n01,a one\n",
        "a\xa0cat\0\tcat\na one\t01\n",
    ],
)
def test_descriptions_take_the_forms_of_label_files(text):
    expected = {"cat": ["a cat"], "01": ["a one"]}
    assert load_class_descriptions(write_file("a.csv", text), expected) == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("class,description,\ncat,small, furry\n", "double quotes"),
        ("class,description\ncat,\n", "holds no description"),
        ("cat,small, furry\n", "double quotes"),
        ("dgo,a dog\ncat,a cat\n", "'dgo'.*nearest: dog"),
    ],
)
def test_ambiguous_descriptions_are_an_error(text, message):
    with pytest.raises(DataError, match=message):
        load_class_descriptions(write_file("a.csv", text), CLASSES)


def test_descriptions_accumulate():
    frame = pd.DataFrame({"label": ["cat", "dog"], "description": ["a kitten", None]})
    lists = [write_file("a.csv", "cat,a cat\n"), frame, {"cat": "a cat"}]
    assert load_class_descriptions(lists, CLASSES) == {"cat": ["a cat", "a kitten"]}
