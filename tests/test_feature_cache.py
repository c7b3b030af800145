"""Cached features belong to the pixels and to the weights, and Hub downloads survive a 503."""

import sqlite3
import threading
import zlib
from contextlib import closing
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from huggingface_hub import constants

from amean.config.settings import Backbone
from amean.data.image_set import ImageSet, compute_pixel_digest
from amean.errors import DataError
from amean.files import compute_digest
from amean.hardware import Hardware
from amean.networks import weights
from amean.networks.feature_cache import (
    compute_weights_fingerprint,
    load_frozen_features,
    load_network_inputs,
)
from amean.networks.hub import fetch_model_file
from amean.networks.inputs import Pixels
from amean.networks.pretrained import load_pretrained
from amean.networks.vector_cache import VectorCache
from tests.helpers import TINY

CPU = Hardware(torch.device("cpu"), bf16=False)
SIGLIP = Backbone("siglip2_base", "frozen")


@pytest.fixture(autouse=True)
def _empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("AMEAN_CACHE", str(tmp_path / "cache"))


def build_images(values):
    pixels = np.stack([np.full((2, 2, 3), value, np.uint8) for value in values])
    return ImageSet(pixels, np.array([compute_pixel_digest(p) for p in pixels], "S32"))


def build_identity_encoder(std=1 / 255):
    return torch.nn.Sequential(Pixels(2, [0] * 3, [std] * 3), torch.nn.Flatten())


def test_the_encoder_is_built_only_for_uncached_images():
    load_frozen_features(build_images([5, 3]), SIGLIP, CPU, build_identity_encoder)
    values = [*range(20), 3, 19]
    images = build_images(values)
    features = load_frozen_features(images, SIGLIP, CPU, build_identity_encoder)
    np.testing.assert_allclose(features, np.repeat(values, 12).reshape(-1, 12))
    assert np.array_equal(load_frozen_features(images, SIGLIP, CPU, pytest.fail), features)
    assert np.array_equal(load_network_inputs(images, SIGLIP, CPU), features[:, :3])


@pytest.mark.parametrize("options", [{"weights_fingerprint": "other"}, {"inner_blocks": ()}])
def test_other_weights_or_blocks_have_their_own_cache(options):
    images = build_images([255])
    load_frozen_features(images, SIGLIP, CPU, build_identity_encoder)
    other = load_frozen_features(images, SIGLIP, CPU, lambda: build_identity_encoder(1), **options)
    assert (other == 1).all()


def test_non_finite_vectors_are_neither_stored_nor_served():
    with pytest.raises(DataError, match="not finite"):
        load_frozen_features(build_images([1]), SIGLIP, CPU, lambda: build_identity_encoder(0))
    cache = VectorCache("vectors")
    cache.write_vectors({b"finite": np.ones(2), b"infinite": np.array([1, np.inf])})
    value = np.float32([np.nan]).tobytes()
    with closing(sqlite3.connect(cache.file)) as database, database:
        assert database.execute("SELECT key FROM vectors").fetchall() == [(b"finite",)]
        row = (b"nan", value, zlib.crc32(b"nan" + value))
        database.execute("INSERT INTO vectors VALUES (?, ?, ?)", row)
    assert list(cache.read_vectors([b"finite", b"nan"])) == [b"finite"]


def test_a_weights_file_is_hashed_again_only_after_a_change(monkeypatch):
    backbone = Backbone(TINY, "frozen", "weights.pt")
    for content in (b"first", b"second"):
        Path("weights.pt").write_bytes(content)
        assert compute_weights_fingerprint(backbone) == compute_digest(content)
    monkeypatch.setattr(weights, "compute_file_digest", None)
    assert compute_weights_fingerprint(backbone) == compute_digest(b"second")


@pytest.fixture
def mock_hub(tmp_path, monkeypatch):
    """A Hub on loopback that serves `files`, after responding with each of `error_codes`."""
    hub = SimpleNamespace(files={}, error_codes=[], paths=[], main_revision="a" * 40)

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            hub.paths.append(self.path)
            *_, revision, filename = self.path.split("/")
            revision = revision.replace("main", hub.main_revision)
            content = hub.files.get(filename, b"")
            status_code = 200 if content else 404
            self.send_response(hub.error_codes.pop(0) if hub.error_codes else status_code)
            self.send_header("X-Error-Code", "" if content else "EntryNotFound")
            self.send_header("X-Repo-Commit", revision)
            self.send_header("ETag", revision)
            self.send_header("Content-Length", len(content))
            self.end_headers()
            if self.command == "GET":
                self.wfile.write(content)

        do_HEAD = do_GET

    with HTTPServer(("127.0.0.1", 0), Handler) as hub.server:
        endpoint = f"http://127.0.0.1:{hub.server.server_port}"
        template = endpoint + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(constants, "ENDPOINT", endpoint)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        threading.Thread(target=hub.server.serve_forever, args=[0.01]).start()
        yield hub
        hub.server.shutdown()


def test_a_transient_error_is_retried_at_the_pinned_revision(mock_hub):
    mock_hub.files, mock_hub.error_codes = {"model.bin": b"weights"}, [503, 503]
    file = fetch_model_file("owner/model", "model.bin", revision="b" * 40)
    assert (file.path.read_bytes(), file.revision) == (b"weights", "b" * 40)


def test_a_refused_connection_is_not_retried(mock_hub, monkeypatch):
    mock_hub.server.shutdown()
    mock_hub.server.server_close()
    monkeypatch.setattr("huggingface_hub.hf_hub_download", pytest.fail)
    with pytest.raises(DataError, match="cannot be downloaded"):
        fetch_model_file("owner/model", "model.bin", revision=None)


def test_an_alternative_file_is_fetched_if_the_first_does_not_exist(mock_hub):
    mock_hub.files = {"model.bin": b"weights"}
    file = fetch_model_file("owner/model", "model.safetensors", "model.bin", revision=None)
    assert file.path.read_bytes() == b"weights"


def test_a_timm_model_stays_at_the_revision_of_its_fingerprint(mock_hub, tiny_weights):
    mock_hub.files = {"model.safetensors": tiny_weights.read_bytes()}
    backbone = Backbone(TINY, "frozen")
    assert compute_weights_fingerprint(backbone) == "a" * 40
    mock_hub.main_revision, mock_hub.paths = "c" * 40, []
    load_pretrained(backbone)
    assert (compute_weights_fingerprint(backbone), mock_hub.paths) == ("a" * 40, [])
