"""`amean embed` writes each image's features on its own row, also after an interruption."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from amean.commands import embedding_shards
from amean.commands.embed import embed
from amean.config.settings import Backbone
from amean.data.embeddings import read_embeddings
from amean.data.images import decode_image
from amean.errors import AmeanError
from amean.networks.feature_cache import build_frozen_encoder
from tests.helpers import TINY

NAMES = [f"{label}/{index}.png" for label in ("cat", "dog") for index in range(3)]


@pytest.fixture
def run_embed(tiny_weights, monkeypatch, tmp_path):
    monkeypatch.setattr(embedding_shards, "SHARD_SIZE", 2)
    monkeypatch.setenv("AMEAN_CACHE", str(tmp_path / "cache"))
    for seed, name in enumerate(NAMES):
        write_random_image(Path("images", name), seed)

    def run(images="images", out="out.parquet", **options):
        defaults = {"backbone": TINY, "weights": tiny_weights, "precision": "fp32"}
        return embed(images, out, **defaults | options)

    return run


@pytest.fixture
def assert_rows_match(tiny_weights):
    encoder = build_frozen_encoder(Backbone(TINY, "frozen", str(tiny_weights)))

    def check(names):
        table = read_embeddings("out.parquet")
        assert (table.names, table.labels) == (names, [name[:3] for name in names])
        pixels = np.stack([decode_image(Path("images", name), 160) for name in names])
        np.testing.assert_allclose(table.vectors, encoder(torch.from_numpy(pixels)), atol=1e-5)

    return check


def write_random_image(file, seed):
    file.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.random.default_rng(seed).integers(256, size=(4, 4, 3), dtype="u1")).save(
        file
    )


def test_an_interrupted_run_keeps_its_unchanged_shards(run_embed, assert_rows_match, monkeypatch):
    decode_chunks, decoded = embedding_shards.decode_chunks, []

    def decode_until_interrupted(sources, *arguments, **options):
        decoded.append(sources[0].relative_to(Path("images").absolute()).as_posix())
        if len(decoded) == 3:
            raise KeyboardInterrupt
        return decode_chunks(sources, *arguments, **options)

    monkeypatch.setattr(embedding_shards, "decode_chunks", decode_until_interrupted)
    with pytest.raises(KeyboardInterrupt):
        run_embed()
    assert not Path("out.parquet").exists()
    write_random_image(Path("images", NAMES[1]), seed=99)
    assert run_embed().to_pandas().columns.tolist() == ["path", "embedding", "label"]
    assert decoded[3:] == [NAMES[0], NAMES[4]]
    assert_rows_match(NAMES)
    assert not list(Path().glob(".*"))


def test_unreadable_images_are_named_or_skipped(run_embed, assert_rows_match, in_process):
    for name in NAMES[1:4]:
        Path("images", name).write_bytes(b"damaged")
    with pytest.raises(AmeanError, match=r"3 image\(s\) cannot be read"):
        run_embed(workers=2)
    assert len(run_embed(workers=2, skip_unreadable=True).skipped) == 3
    assert_rows_match([NAMES[0], *NAMES[4:]])
    assert NAMES[3] in Path("out.skipped.csv").read_text()


def test_images_without_classes_get_no_label_column(run_embed):
    assert run_embed("images/cat").to_pandas().columns.tolist() == ["path", "embedding"]


def test_two_tables_share_a_scale_for_16_bit_images(run_embed):
    for name, value in (("both/dim", 500), ("both/bright", 60000)):
        Path(name).parent.mkdir(exist_ok=True)
        Image.fromarray(np.uint16([[0, value]] * 2)).save(f"{name}.png")
    shutil.copy("both/dim.png", "dim.png")
    run_embed("both", "both.parquet")
    run_embed("dim.png", "dim.parquet", scale_from="both.parquet")
    both, dim = read_embeddings("both.parquet"), read_embeddings("dim.parquet")
    assert both.value_ranges == dim.value_ranges != {}
    assert np.array_equal(both.vectors[1], dim.vectors[0])
    unscaled = read_embeddings(run_embed("dim.png").file)
    assert both.weights_fingerprint == dim.weights_fingerprint != unscaled.weights_fingerprint


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"out": "out.csv"}, "ends in .parquet"),
        ({"out": "existing.parquet"}, "--overwrite"),
        ({"backbone": "quicknet"}, "no pretrained weights"),
        ({"workers": 0}, "workers"),
        ({"slurm": {"partition": "gpu"}}, "needs --executor slurm"),
        ({"images": ([np.zeros((4, 4), "u1")] * 2, ["cat"])}, "expected 2 labels"),
    ],
)
def test_invalid_options_are_explained(run_embed, options, message):
    Path("existing.parquet").touch()
    with pytest.raises(AmeanError, match=message):
        run_embed(**options)
