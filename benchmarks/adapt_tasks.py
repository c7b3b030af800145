"""The tasks of the benchmarks of `amean adapt`: a data set, a source and a variant."""

from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from amean.commands.auto_config import DEFAULT_PRETRAINED
from amean.commands.temporary_files import open_temporary_directory
from amean.data.image_set import decode_image_set
from amean.data.images import ImageSource, decode_image
from amean.data.listing import list_images
from amean.hardware import choose_hardware
from amean.networks.build import get_stored_size
from amean.networks.feature_cache import load_frozen_features
from amean.networks.text_embeddings import embed_class_names
from benchmarks.tasks import read_digits

DOMAINS = {
    "office31": ("amazon", "dslr", "webcam"),
    "aerial": ("aid", "nwpu", "rsscn7", "ucmerced"),
    "plants": ("plantdoc", "plantvillage"),
    "blood": ("pbc", "bccd", "cellavision", "jtsc"),
    "traffic_signs": ("gtsrb", "soda10m", "tt100k"),
    "produce": ("grocery", "studio", "web"),
    "breast_ultrasound": ("busi", "uclm"),
    "digits": ("mnist", "mnist_m", "svhn", "usps"),
}
PHOTOGRAPH_SETS = tuple(name for name in DOMAINS if name != "digits")
BLENDS = ("classes missing", "10 to 1", "own classes")
_DIGIT_COUNT = 7000
"""Per domain."""


class Samples(NamedTuple):
    images: list[ImageSource]
    """Images or, from `load_features`, their features."""
    labels: np.ndarray
    domains: np.ndarray

    def as_labeled(self) -> tuple[list[ImageSource], list[str]]:
        return self.images, self.labels.tolist()

    def select(self, mask: np.ndarray) -> "Samples":
        images = [self.images[index] for index in np.flatnonzero(mask)]
        return Samples(images, self.labels[mask], self.domains[mask])


@cache
def load_images(data_dir: Path, data: str) -> Samples:
    """All domains of a data set."""
    images: list[ImageSource] = []
    labels: list[str] = []
    domains: list[str] = []
    digits = read_digits(data_dir) if data == "digits" else {}
    for name in DOMAINS[data]:
        if digits:
            split = digits[name].train
            images += [decode_image(image, 32) for image in split.image_sources[:_DIGIT_COUNT]]
            labels += [str(int(label)) for label in split.labels[:_DIGIT_COUNT]]
        else:
            directory = data_dir / data / name / ("images" if data == "office31" else "")
            listing = list_images(directory, labelled=True)
            images += listing.image_sources
            labels += listing.labels
        domains += [name] * (len(labels) - len(domains))
    return Samples(images, np.array(labels), np.array(domains))


def compute_features(images: Sequence[ImageSource]) -> np.ndarray:
    """The default backbone's features, through the cache."""
    with open_temporary_directory() as directory:
        size = get_stored_size(DEFAULT_PRETRAINED)
        decoded = decode_image_set(images, size, directory / "pixels.npy")[0]
        return load_frozen_features(decoded, DEFAULT_PRETRAINED, choose_hardware("cpu", "fp32"))


@cache
def load_features(data_dir: Path, data: str) -> Samples:
    samples = load_images(data_dir, data)
    return samples._replace(images=list(compute_features(samples.images)))


def embed_classes(labels: np.ndarray) -> np.ndarray:
    return np.asarray(embed_class_names(DEFAULT_PRETRAINED, np.unique(labels).tolist()))


def split_task(
    samples: Samples, source_name: str, variant: str = "whole"
) -> tuple[Samples, Samples]:
    """The source and the target. Except in `unknown classes`, the target is closed-set."""
    source = samples.select(samples.domains == source_name)
    classes = np.unique(source.labels)
    target = samples.select((samples.domains != source_name) & np.isin(samples.labels, classes))
    rng = np.random.default_rng(3)
    order = rng.permutation(len(classes))
    source_rank, rank = (order[np.searchsorted(classes, s.labels)] for s in (source, target))
    if variant == "unknown classes":
        return source.select(source_rank >= round(len(classes) / 4)), target
    masks = {
        "classes missing": rank >= len(classes) / 3,
        "10 to 1": rng.random(len(rank)) < 0.1 ** (rank / (len(classes) - 1)),
        "own classes": rank % 2 == np.unique(target.domains, return_inverse=True)[1] % 2,
    }
    return source, target.select(masks.get(variant, rank >= 0))


def iterate_tasks(data_sets: Sequence[str] = PHOTOGRAPH_SETS) -> Iterator[tuple[str, str]]:
    """Yield (data set, source). Only `pbc` of `blood` is balanced enough to be a source."""
    for data in data_sets:
        for source in DOMAINS[data][: 1 if data == "blood" else None]:
            yield data, source


def score_labels(
    labels: np.ndarray, source_only_labels: np.ndarray, target: Samples
) -> dict[str, float]:
    """Accuracies in percent, and the lowest gain over Source-only of any true domain."""
    is_correct, is_baseline_correct = labels == target.labels, source_only_labels == target.labels
    gains = is_correct * 1.0 - is_baseline_correct
    return {
        "accuracy": 100 * is_correct.mean(),
        "source_only": 100 * is_baseline_correct.mean(),
        "min_domain_gain": 100
        * min(gains[target.domains == name].mean() for name in set(target.domains)),
    }
