"""The readers, on small files in the official layouts."""

import bz2
import gzip
import hashlib
import struct
import tarfile
import threading
from dataclasses import replace
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import numpy as np
import pytest
from scipy.io import savemat

from amean.config.params import Data
from amean.data import digit_five, digits_mini
from amean.data.benchmarks import read_benchmark
from amean.data.images import decode_image
from amean.data.store import PreparedDataset, write_prepared_dataset
from amean.errors import DataError
from tests.helpers import save_image

DIGITS = [0, 3, 9]


def draw_digit(label, image_size):
    """Asymmetric, so that a transposed image would differ."""
    image = np.zeros((image_size, image_size), np.uint8)
    image[label, : image_size // 2] = 255
    return image


def write_digits(root):
    directories = {name: root / "digits" / name for name in digit_five.DIGIT_SETS}
    for directory in directories.values():
        directory.mkdir(parents=True)
    for split in ("train", "t10k"):
        pixels = b"".join(draw_digit(d, 28).tobytes() for d in DIGITS)
        images = struct.pack(">4I", 2051, 3, 28, 28) + pixels
        labels = struct.pack(">2I", 2049, 3) + bytes(DIGITS)
        (directories["mnist"] / f"{split}-images-idx3-ubyte.gz").write_bytes(gzip.compress(images))
        (directories["mnist"] / f"{split}-labels-idx1-ubyte.gz").write_bytes(gzip.compress(labels))
    stack = np.stack([np.dstack([draw_digit(d, 32)] * 3) for d in DIGITS], axis=3)
    for split in ("train", "test"):
        savemat(directories["svhn"] / f"{split}_32x32.mat", {"X": stack, "y": [[10], [3], [9]]})
        savemat(
            directories["synth"] / f"synth_{split}_32x32.mat", {"X": stack, "y": [[0], [3], [9]]}
        )
        for i, d in enumerate(DIGITS):
            save_image(draw_digit(d, 32), root / f"mnist_m/mnist_m_{split}/{i}.png")
        lines = "".join(f"{i}.png {d}\n" for i, d in enumerate(DIGITS))
        (root / f"mnist_m/mnist_m_{split}_labels.txt").write_text(lines)
    with tarfile.open(directories["mnist_m"] / "mnist_m.tar.gz", "w:gz") as archive:
        archive.add(root / "mnist_m", "mnist_m")
    rows = [
        f"{d + 1} "
        + " ".join(f"{i}:{v / 127.5 - 1}" for i, v in enumerate(draw_digit(d, 16).flat, 1))
        for d in DIGITS
    ]
    for name in ("usps.bz2", "usps.t.bz2"):
        (directories["usps"] / name).write_bytes(bz2.compress("\n".join(rows).encode()))


def read_domains(benchmark, root, download=False, **options):
    return read_benchmark(Data(benchmark=benchmark, image_size=32, **options), root, download)


def test_digit_five(tmp_path):
    write_digits(tmp_path)
    domains = read_domains("digit_five", tmp_path)
    assert list(domains) == ["mnist", "mnist_m", "svhn", "synth", "usps"]
    for name, domain in domains.items():
        image_size = {"mnist": 28, "usps": 16}.get(name, 32)
        for split in (domain.train, domain.test):
            assert sorted(split.labels) == ["0", "3", "9"]
            for image_source, label in zip(split.image_sources, split.labels, strict=True):
                assert (
                    decode_image(image_source, image_size)[..., 0]
                    == draw_digit(int(label), image_size)
                ).all()


def test_a_missing_domain_is_an_error_unless_the_domains_are_listed(tmp_path):
    write_digits(tmp_path)
    (tmp_path / "digits/synth/synth_test_32x32.mat").unlink()
    with pytest.raises(DataError, match=r"synth_test_32x32.mat \(get it from SynthDigits.zip"):
        read_domains("digit_five", tmp_path)
    assert list(read_domains("digit_five", tmp_path, domains=["usps", "svhn"])) == ["usps", "svhn"]
    (tmp_path / "digits/usps/usps.bz2").write_text("<html>")
    with pytest.raises(DataError, match="usps is not in the official format"):
        read_domains("digit_five", tmp_path, domains=["usps", "svhn"])


@pytest.mark.parametrize(
    ("benchmark", "layout", "directories"),
    [
        ("office31", "office31/{}/images", ["amazon", "dslr", "webcam"]),
        (
            "office_home",
            "OfficeHomeDataset_10072016/{}",
            ["Art", "Clipart", "Product", "Real World"],
        ),
    ],
)
def test_office_classes_are_matched_by_name(benchmark, layout, directories, tmp_path):
    with pytest.raises(DataError, match=f"(?s){directories[-1]}.*get it from https://"):
        read_domains(benchmark, tmp_path)
    for i, directory in enumerate(directories):
        for gray_level, name in [(50, "bike"), (100, "mug"), (150, "pen")][i > 0 :]:
            save_image(
                np.full((9, 9), gray_level, np.uint8),
                tmp_path / layout.format(directory) / name / "1.jpg",
            )
    write_prepared_dataset(tmp_path / "store", read_domains(benchmark, tmp_path), 8)
    store = PreparedDataset(tmp_path / "store")
    rows = store.get_indices(store.domains, test=True)
    assert (store.classes, len(rows)) == (["bike", "mug", "pen"], 2 * len(directories) + 1)
    assert (store.images.pixels[rows, 0, 0, 0] == 50 + 50 * store.get_labels(rows)).all()
    assert sorted(rows) == sorted(store.get_indices(store.domains))


def test_download_verifies_checksums(tmp_path, monkeypatch):
    write_digits(tmp_path / "remote")
    remote, usps = tmp_path / "remote/digits/usps", digit_five.DIGIT_SETS["usps"]
    server = HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=remote))
    threading.Thread(target=server.serve_forever, daemon=True).start()
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    origin, local = f"http://127.0.0.1:{server.server_port}/", tmp_path / "digits/usps"
    checksums = tuple(hashlib.md5((remote / name).read_bytes()).hexdigest() for name in usps.files)

    def download_usps(**overrides):
        monkeypatch.setitem(digit_five.DIGIT_SETS, "usps", replace(usps, **overrides))
        return read_domains("digit_five", tmp_path, download=True, domains=["usps"])

    try:
        with pytest.raises(DataError, match=r"has MD5 .*, expected"):
            download_usps(origin=origin)
        with pytest.raises(DataError, match=r"cannot download.*404"):
            download_usps(origin=f"{origin}gone/")
        assert list(local.iterdir()) == []
        assert len(download_usps(origin=origin, md5=checksums)["usps"].train.labels) == 3
        assert (
            len(download_usps(origin=f"{origin}gone/")["usps"].train.labels) == 3
        )  # local: unchecked
    finally:
        server.shutdown()
        server.server_close()


def test_digits_mini_mnist_and_mnist_m_are_disjoint(monkeypatch):
    sizes = {
        name: len(d.train.labels) + len(d.test.labels)
        for name, d in read_domains("digits_mini", Path()).items()
    }
    assert sizes == {"mnist": 2500, "mnist_m": 2500, "uci": 1797, "fonts": 2500}

    class Photos:
        images = (np.full((40, 40, 3), (0, 255, 100), np.uint8),)

    monkeypatch.setattr("sklearn.datasets.load_sample_images", Photos)
    rng = np.random.default_rng(0)
    mnist, blended = (digits_mini.DOMAIN_BUILDERS[name](rng)[0] for name in ("mnist", "mnist_m"))
    foreground = blended[..., 0].astype(int)
    assert (blended[..., 1] == 255 - foreground).all()
    assert (blended[..., 2] == abs(100 - foreground)).all()
    assert not {image.tobytes() for image in mnist} & {image.tobytes() for image in blended[..., 0]}
