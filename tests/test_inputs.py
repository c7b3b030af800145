"""Several sources, training labels, images in memory and conflicting labels."""

from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file

import amean
from amean.commands.inputs import decode_inputs, list_inputs
from amean.errors import AmeanError, DataError
from tests.helpers import TINY, save_image

GRAY_LEVELS = {"first/cat/0.png": 1, "first/dog/0.png": 2, "second/Dog/0.png": 3}
GRAY_LEVELS |= {"second/fox/0.png": 4, "target/0.png": 5, "target/=1.png": 6, "target/2.png": 7}
REVIEW_HEADER = "path,label,suggested_label\n"


def build_image(gray_level):
    return np.full((4, 4, 3), gray_level, np.uint8)


@pytest.fixture(autouse=True)
def _write_images(_seeded_in_own_directory):
    for path, gray_level in GRAY_LEVELS.items():
        save_image(build_image(gray_level), Path(path))
    Path("out").mkdir()


def load_inputs(source="first", target="target", skip_unreadable=False, **options):
    listings = list_inputs(source, target, **options)
    return decode_inputs(listings, 4, Path("images.npy"), skip_unreadable)


def get_labels_by_gray_level(inputs, part):
    gray_levels = inputs.images.pixels[part.indices, 0, 0, 0].tolist()
    return dict(zip(gray_levels, part.labels, strict=True))


def test_sources_are_merged_by_class_name():
    inputs = load_inputs(extra_sources=["second", "first", ([build_image(9)], ["cat"])])
    assert inputs.classes == ["cat", "dog", "fox"]
    expected = {1: "cat", 2: "dog", 3: "dog", 4: "fox", 9: "cat"}
    assert get_labels_by_gray_level(inputs, inputs.source) == expected
    assert inputs.source.domains == ["first", "first", "second", "second", "source 4"]
    assert "Classes of second matched by spelling: Dog = dog" in inputs.notes


def test_a_partly_filled_review_file_labels_target_images_and_adds_a_class():
    rows = "2.png,,dog\n./=1.png,'=new,dog\n0.png,Cat,dog\n"
    Path("out/review.csv").write_text(REVIEW_HEADER + rows)
    inputs = load_inputs(train_labels="out/review.csv", new_classes=["=new"])
    assert get_labels_by_gray_level(inputs, inputs.train_labels) == {6: "=new", 5: "cat"}
    assert {*inputs.train_labels.indices} < {*inputs.target.indices}
    assert inputs.classes == ["=new", "cat", "dog"]
    assert "Classes added by --train-labels: =new" in inputs.notes


def test_an_unfilled_review_file_is_ignored_for_training_and_an_error_for_scoring():
    Path("out/review.csv").write_text(REVIEW_HEADER + "2.png,,dog\n")
    assert load_inputs(train_labels="out/review.csv").train_labels is None
    with pytest.raises(DataError, match=r"review\.csv holds no labelled image"):
        load_inputs(labels="out/review.csv")


@pytest.mark.parametrize(
    "convert",
    [
        list,
        np.stack,
        lambda arrays: torch.from_numpy(np.stack(arrays)),
        lambda arrays: [*map(Image.fromarray, arrays)],
    ],
)
def test_images_in_memory_give_the_pixels_of_their_files(convert):
    source = convert([build_image(1), build_image(2)]), np.array(["cat", "dog"])
    target = convert([build_image(gray_level) for gray_level in (5, 7, 6)])
    expected = load_inputs().images.digests
    Path("out/review.csv").write_text(REVIEW_HEADER + "0,,cat\n2,dog,cat\n")
    for train_labels in ("out/review.csv", {2: "dog"}, {"2": "dog", "0": None}):
        inputs = load_inputs(source, target, train_labels=train_labels)
        assert inputs.images.digests.tolist() == expected.tolist()
        assert inputs.target.names == ["0", "1", "2"]
        assert get_labels_by_gray_level(inputs, inputs.train_labels) == {6: "dog"}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"source": [build_image(1)]}, r"a tuple \(images, labels\)"),
        ({"source": ([build_image(1)], ["a", "b"])}, "expected 1 labels"),
        ({"source": ([build_image(1)] * 2, [1, np.nan])}, "index 1: 1 has no label"),
        ({"target": build_image(1)}, r"is one image: pass \[image\]"),
        ({"target": []}, "holds no images"),
        ({"target": {"bad": np.zeros((3, 8, 8), np.uint8)}}, "image bad: expected shape"),
        ({"train_labels": {"9.png": "cat"}}, r"not in the target: 9\.png"),
    ],
)
def test_invalid_input_in_memory_names_the_cause(options, message):
    with pytest.raises(DataError, match=message):
        load_inputs(**options)


def test_an_image_under_two_classes_is_reported():
    save_image(build_image(1), Path("first/dog/copy.bmp"))
    expected = "1 image(s) appear under more than one class: cat/0.png (cat) = dog/copy.bmp (dog)"
    assert expected in load_inputs().notes


def test_input_variants_and_a_failed_write_end_in_the_same_model(
    domains, tiny_weights, monkeypatch
):
    for index, file in enumerate(sorted((domains / "black").rglob("*.png"))):
        gray = np.asarray(Image.open(file).convert("L"))
        save_image(gray, Path("clean", file.parent.name, file.name))
        twelve_bit = np.rint(gray / 255 * 4095).astype(np.uint16)
        save_image(
            twelve_bit, Path("splits", ("train", "val")[index % 2], file.parent.name, file.name)
        )
    torch.save({f"model.{k}": v for k, v in load_file(tiny_weights).items()}, "prefixed.pt")
    options = {"method": "source_only", "backbone": TINY, "steps": 3, "track": False}
    amean.adapt("clean", "target", "expected", weights=tiny_weights, **options)

    def fail_to_copy(*paths):
        raise OSError("disk full")

    with monkeypatch.context() as patch:
        patch.setattr("shutil.copyfile", fail_to_copy)
        with pytest.raises(AmeanError, match="disk full"):
            amean.adapt("splits", "target", "out", weights="prefixed.pt", **options)
    amean.adapt("splits", "target", "out", weights="prefixed.pt", **options)
    for name in ("model.safetensors", "predictions.csv"):
        assert Path("out", name).read_bytes() == Path("expected", name).read_bytes()
