"""The five digit sets, read from their official files."""

import gzip
import io
import tarfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

import numpy as np

from amean.data.domain import Domain, Split
from amean.data.images import ImageSource
from amean.errors import DataError

Digits = tuple[Sequence[ImageSource], Sequence[int] | np.ndarray]
_MAX_IMAGES = (25_000, 9_000)


@dataclass(frozen=True)
class DigitSet:
    read: Callable[..., list[Digits]]
    """Takes the paths of `files`, and returns the training and test splits."""
    files: tuple[str, ...]
    origin: str
    """The base URL of `files`, or a description of where to download them."""
    md5: tuple[str, ...] = field(default=())
    """One per file, if `origin` is a URL."""


def read_idx(*files: Path) -> list[Digits]:
    def read_array(file: Path) -> np.ndarray:
        raw = gzip.decompress(file.read_bytes())
        shape = np.frombuffer(raw, ">u4", count=raw[3], offset=4)
        return np.frombuffer(raw, np.uint8, offset=4 + 4 * raw[3]).reshape(shape.tolist())

    return [(list(read_array(x)), read_array(y)) for x, y in (files[:2], files[2:])]


def _read_libsvm(*files: Path) -> list[Digits]:
    from sklearn.datasets import load_svmlight_file

    splits = (load_svmlight_file(str(file), n_features=256, zero_based=False) for file in files)
    return [
        (list(np.rint((x.toarray() + 1) * 127.5).astype(np.uint8).reshape(-1, 16, 16)), y - 1)
        for x, y in splits
    ]


def _read_matlab(*files: Path) -> list[Digits]:
    from scipy.io import loadmat

    # SVHN stores the digit 0 as 10.
    return [(list(np.moveaxis(m["X"], 3, 0)), m["y"].ravel() % 10) for m in map(loadmat, files)]


def _read_png_archive(file: Path) -> list[Digits]:
    content = {}
    with tarfile.open(file) as archive:
        for member in archive:
            if member.isfile() and (stream := archive.extractfile(member)):
                content[PurePosixPath(member.name)] = stream.read()
    splits: list[Digits] = []
    for split in ("train", "test"):
        directory = PurePosixPath("mnist_m", f"mnist_m_{split}")
        fields = content[PurePosixPath(f"{directory}_labels.txt")].decode().split()
        image_sources = [io.BytesIO(content[directory / name]) for name in fields[::2]]
        splits.append((image_sources, [int(label) for label in fields[1::2]]))
    return splits


DIGIT_SETS = {
    "mnist": DigitSet(
        read_idx,
        (
            "train-images-idx3-ubyte.gz",
            "train-labels-idx1-ubyte.gz",
            "t10k-images-idx3-ubyte.gz",
            "t10k-labels-idx1-ubyte.gz",
        ),
        "https://ossci-datasets.s3.amazonaws.com/mnist/",
        (
            "f68b3c2dcbeaaa9fbdd348bbdeb94873",
            "d53e105ee54ea40749a09fcbcd1e9432",
            "9fb629c4189551a2d022fa330f9573f3",
            "ec29112dd5afa0611ce80d1b7f02629c",
        ),
    ),
    "mnist_m": DigitSet(
        _read_png_archive, ("mnist_m.tar.gz",), "Yaroslav Ganin's page, http://yaroslav.ganin.net/"
    ),
    "svhn": DigitSet(
        _read_matlab,
        ("train_32x32.mat", "test_32x32.mat"),
        "http://ufldl.stanford.edu/housenumbers/",
        ("e26dedcc434d2e4c54c9b2d4a06d8373", "eb5a983be6a315427106f1b164d9cef3"),
    ),
    "synth": DigitSet(
        _read_matlab,
        ("synth_train_32x32.mat", "synth_test_32x32.mat"),
        "SynthDigits.zip on Yaroslav Ganin's page, http://yaroslav.ganin.net/",
    ),
    "usps": DigitSet(
        _read_libsvm,
        ("usps.bz2", "usps.t.bz2"),
        "https://www.csie.ntu.edu.tw/~cjlin/libsvmtools/datasets/multiclass/",
        ("ec16c51db3855ca6c91edd34d0e9b197", "8ea070ee2aca1ac39742fdd1ef5ed118"),
    ),
}


def _list_files(data_dir: Path, name: str) -> list[Path]:
    return [data_dir / "digits" / name / file for file in DIGIT_SETS[name].files]


def list_missing_digit_files(data_dir: Path, name: str) -> list[str]:
    digits = DIGIT_SETS[name]
    hint = digits.origin + (", or set download: true" if digits.md5 else "")
    return [
        f"{file} (get it from {hint})" for file in _list_files(data_dir, name) if not file.is_file()
    ]


def download_digits(data_dir: Path, name: str) -> None:
    """Download the missing files that have a URL. Existing files are not verified."""
    from amean.data.download import download_file

    digits = DIGIT_SETS[name]
    for file, md5 in zip(_list_files(data_dir, name), digits.md5, strict=False):
        if not file.exists():
            download_file(digits.origin + file.name, file, md5)


def read_digits(data_dir: Path, name: str) -> Domain:
    """A fixed random sample of at most 25,000 training and 9,000 test images, as in the paper."""
    files = _list_files(data_dir, name)
    try:
        splits = DIGIT_SETS[name].read(*files)
    except Exception as error:  # the parsers raise unrelated types for a corrupt file
        raise DataError(f"{files[0].parent} is not in the official format: {error!r}") from error
    sampled = []
    for (image_sources, labels), max_count in zip(splits, _MAX_IMAGES, strict=True):
        if len(image_sources) != len(labels):
            raise DataError(
                f"{files[0].parent}: {len(image_sources)} images for {len(labels)} labels"
            )
        indices = np.random.default_rng(0).permutation(len(labels))[:max_count].tolist()
        sampled.append(
            Split([image_sources[i] for i in indices], [str(int(labels[i])) for i in indices])
        )
    return Domain(*sampled)
