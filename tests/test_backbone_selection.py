"""The source's content, and not just its size, decides `adapt`'s backbone."""

from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnxruntime
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import amean
from amean.commands.auto_config import DEFAULT_PRETRAINED, QUICKNET, choose_size
from amean.commands.backbone_selection import (
    evaluate_probe,
    evaluate_quicknet,
    prefers_pretrained,
    select_backbone,
    split_source,
)
from amean.config.settings import Backbone
from amean.data.image_set import ImageSet
from amean.data.images import decode_image
from amean.errors import DataError
from amean.files import read_json
from amean.hardware import choose_hardware
from amean.networks.feature_cache import build_frozen_encoder
from tests.helpers import FROZEN, TINY, draw_bars, save_image

SHORT = {"steps": 6, "track": False, "device": "cpu", "precision": "fp32"}


@pytest.fixture(autouse=True)
def _empty_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("AMEAN_CACHE", str(tmp_path / "cache"))


def write_task(draw, image_size):
    rng = np.random.default_rng(0)
    for index in range(120):
        image_source = np.asarray(
            Image.fromarray(draw(index % 3, rng)).resize((image_size, image_size))
        )
        save_image(
            image_source, Path(f"source/{index % 3}" if index < 90 else "target", f"{index}.png")
        )


def draw_shape(label, rng):
    return draw_bars(label, rng.integers(100, size=3), rng)


def draw_tint(label, rng):
    return (rng.integers(100, size=(32, 32, 1)) + 150 * np.eye(3)[label]).astype(np.uint8)


def get_selection(out="out", **options):
    notes = amean.adapt("source", "target", out, **SHORT | options).notes
    description = read_json(Path(out, "model.json"))
    return description["backbone"], description["preprocessing"]["image_size"], " ".join(notes)


@pytest.fixture
def stub_backbone(tiny_weights, monkeypatch):
    """An untrained ResNet as the pretrained backbone."""
    backbone = Backbone(TINY, "frozen", str(tiny_weights))
    monkeypatch.setattr("amean.commands.auto_config.DEFAULT_PRETRAINED", backbone)
    monkeypatch.setattr("amean.commands.backbone_selection.SMALL_IMAGE_PROBE", backbone)
    return backbone


@pytest.fixture
def chance_quicknet(monkeypatch):
    """Right by chance alone."""
    monkeypatch.setattr(
        "amean.commands.backbone_selection.evaluate_quicknet", lambda *arguments: 10
    )


def test_small_shapes_need_no_pretrained_network_wherever_they_lie(monkeypatch):
    write_task(
        lambda label, rng: np.roll(draw_shape(label, rng), rng.integers(32, size=2), (0, 1)), 32
    )
    monkeypatch.setattr("amean.commands.backbone_selection.load_network_inputs", None)
    assert get_selection()[:2] == ("quicknet", 32)
    monkeypatch.setattr("amean.commands.backbone_selection.train", None)  # the trial is cached
    assert get_selection("again")[:2] == ("quicknet", 32)


def test_small_images_beyond_quicknet_get_the_model_that_naming_it_gives(
    stub_backbone, chance_quicknet
):
    write_task(draw_tint, 40)
    backbone, size, notes = get_selection()
    assert (backbone, size) == (stub_backbone.label, 40)
    assert "33% of 30 held-out source images, and pretrained features 100%" in notes
    get_selection("named", backbone=TINY, weights=stub_backbone.weights)
    for name in ("model.safetensors", "predictions.csv"):
        assert Path("out", name).read_bytes() == Path("named", name).read_bytes()

    first = next(iter(amean.predict("out", "target", precision="fp32")))
    session = onnxruntime.InferenceSession(amean.export("out", "model.onnx"))
    images = np.asarray(Image.open(Path("target", first.path)))[None]
    labels, probabilities = session.run(None, {"images": images})
    assert (labels[0], probabilities.max()) == (first.label, pytest.approx(first.confidence, 1e-3))


def test_large_shapes_go_to_quicknet_unless_a_mode_is_named(stub_backbone, monkeypatch):
    write_task(draw_shape, 96)
    random_features = np.random.default_rng(0).normal(size=(90, 16)).astype(np.float32)
    monkeypatch.setattr(
        "amean.commands.backbone_selection.load_network_inputs", lambda *arguments: random_features
    )
    assert get_selection()[:2] == ("quicknet", 32)
    assert get_selection("frozen", frozen=True)[:2] == (stub_backbone.label, 96)


def test_without_weights_small_images_go_on_and_large_ones_stop(monkeypatch, chance_quicknet):
    monkeypatch.setattr("huggingface_hub.try_to_load_from_cache", lambda *_, **options: None)
    write_task(draw_tint, 32)
    backbone, _, notes = get_selection()
    assert backbone == "quicknet"
    assert "A pretrained backbone may suit these images far better, but model.safetensors" in notes
    write_task(draw_tint, 96)
    with pytest.raises(DataError, match="is not cached, and cannot be downloaded"):
        get_selection("large")


def test_large_images_that_the_features_master_spare_quicknet_its_trial(stub_backbone, monkeypatch):
    write_task(draw_tint, 96)
    monkeypatch.setattr("amean.commands.backbone_selection.evaluate_quicknet", None)
    assert get_selection()[:2] == (stub_backbone.label, 96)


@pytest.mark.parametrize(("screening_correct", "expected_steps"), [(15, [120]), (17, [120, 600])])
def test_screening_counts_accuracy_above_chance(screening_correct, expected_steps, monkeypatch):
    steps = []

    def record_steps(images, split, max_steps, hardware):
        steps.append(max_steps)
        return screening_correct

    monkeypatch.setattr("amean.commands.backbone_selection.evaluate_quicknet", record_steps)
    monkeypatch.setattr("amean.commands.backbone_selection.evaluate_probe", lambda *arguments: 20)
    inputs = SimpleNamespace(
        images=ImageSet(np.arange(90), np.arange(90).astype("S32")),
        source=SimpleNamespace(indices=np.arange(90), labels="abc" * 30),
    )
    selection = select_backbone(inputs, DEFAULT_PRETRAINED, choose_hardware("cpu"))
    assert (selection.backbone, steps) == (DEFAULT_PRETRAINED, expected_steps)


@pytest.mark.parametrize(
    ("quicknet_correct", "probe_correct", "if_small", "if_large"),
    [
        (110, 170, True, True),
        (200, 221, True, True),
        (170, 180, False, True),
        (240, 240, False, True),
        (240, 236, False, True),
        (238, 223, False, False),
    ],
)
def test_size_decides_a_close_contest(quicknet_correct, probe_correct, if_small, if_large):
    assert prefers_pretrained(quicknet_correct, probe_correct, 240, is_small=True) == if_small
    assert prefers_pretrained(quicknet_correct, probe_correct, 240, is_small=False) == if_large


def build_split(contents, labels):
    """Each part as (content, class index) pairs."""
    images = ImageSet(np.array(contents), np.array([str(c) for c in contents], dtype="S32"))
    source = SimpleNamespace(indices=np.arange(len(labels)), labels=labels)
    split = split_source(SimpleNamespace(images=images, source=source))
    return split and [list(zip(images.pixels[p.indices], p.labels, strict=True)) for p in split]


@given(st.lists(st.integers(1, 120), min_size=1, max_size=50), st.integers(0, 2**32))
def test_the_split_ignores_order_and_copies_and_has_each_class_on_both_sides(sizes, seed):
    items = list(enumerate(str(label) for label, size in enumerate(sizes) for _ in range(size)))
    split = build_split(*zip(*items, strict=True))
    if sum(size >= 3 for size in sizes) < 2:
        assert split is None
        return
    items += items[::3]
    np.random.default_rng(seed).shuffle(items)
    assert build_split(*zip(*items, strict=True)) == split
    train_split, validation_split = split
    assert len(dict(train_split + validation_split)) == len(train_split) + len(validation_split)
    assert len(validation_split) <= 240
    classes = {label for _, label in validation_split}
    assert [label for _, label in train_split[: len(classes)]] == list(range(len(classes)))
    assert len(
        {(dict(items)[content], label) for content, label in train_split + validation_split}
    ) == len(classes)


def test_validation_split_is_disjoint(stub_backbone):
    pixels = np.random.default_rng(0).integers(256, size=(90, 32, 32, 3), dtype=np.uint8)
    images = ImageSet(pixels, np.arange(90).astype("S32"))
    source = SimpleNamespace(indices=np.arange(90), labels="abc" * 30)
    split = split_source(SimpleNamespace(images=images, source=source))
    hardware = choose_hardware("cpu", "fp32")
    assert len(split.validation_split.indices) == 30
    assert evaluate_quicknet(images, split, 150, hardware) < 18
    assert evaluate_probe(images, split, stub_backbone, hardware) < 18


def test_only_equal_squares_are_kept_small_and_that_changes_no_input(stub_backbone):
    image_source = draw_tint(0, np.random.default_rng(0))
    square, other = (
        save_image(image_source, Path("a.png")),
        save_image(image_source[1:], Path("b.png")),
    )
    large = save_image(np.zeros((300, 300), np.uint8), Path("c.png"))
    cases = [[square] * 3, [square, square, other], [other], [large]]
    assert [choose_size(FROZEN, files) for files in cases] == [32, 224, 224, 224]
    assert choose_size(QUICKNET, [save_image(image_source[:9, :9], Path("d.png"))]) == 32
    pixels = build_frozen_encoder(stub_backbone)[0]
    small, full = (
        pixels(torch.tensor(decode_image(square, image_size))[None])
        for image_size in (32, pixels.image_size)
    )
    assert ((small - full) * pixels.std).abs().max() < 1.01
