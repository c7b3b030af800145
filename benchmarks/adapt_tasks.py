"""The tasks of `benchmarks.adapt_accuracy`: a data set, a source and a variant of the target."""

from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from amean.commands.auto_config import DEFAULT_PRETRAINED
from amean.config.settings import Backbone
from amean.data.images import ImageSource, decode_image
from amean.data.listing import list_images
from amean.networks.build import get_stored_size
from benchmarks.fashion_mnist import CLASS_NAMES, read_clothes
from benchmarks.tasks import read_digits

DOMAINS = {
    "aerial": ("aid", "nwpu", "rsscn7", "ucmerced"),
    "plants": ("plantdoc", "plantvillage"),
    "office31": ("amazon", "dslr", "webcam"),
    "digits": ("mnist", "mnist_m", "svhn", "usps"),
    "few_digits": ("mnist", "mnist_m", "svhn", "usps"),
    "clothes": ("grainy", "outlined", "plain", "striped"),
}
SMALL_IMAGE_SETS = ("few_digits", "clothes")
"""Far from photographs, and run on `siglip2_base` all the same."""
BLENDS = ("classes missing", "10 to 1", "own classes")
SUBSETS = tuple(f"subset {seed}" for seed in range(6, 9))
"""Seeds 0 to 5 were used in development."""
_IMAGE_COUNTS = {"digits": 7000, "few_digits": 200, "clothes": 250}
"""Per domain."""


class Samples(NamedTuple):
    images: list[ImageSource]
    labels: np.ndarray
    domains: np.ndarray

    def as_labeled(self) -> tuple[list[ImageSource], list[str]]:
        return self.images, self.labels.tolist()

    def select(self, mask: np.ndarray) -> "Samples":
        images = [self.images[index] for index in np.flatnonzero(mask)]
        return Samples(images, self.labels[mask], self.domains[mask])


@cache
def _read_domains(
    data_dir: Path, data: str, image_size: int
) -> dict[str, tuple[list[ImageSource], list[str]]]:
    # Decoded once, to the pixels that `adapt` would decode from the files.
    if count := _IMAGE_COUNTS.get(data):
        domains = read_clothes() if data == "clothes" else read_digits(data_dir)
        names = CLASS_NAMES if data == "clothes" else range(10)
        return {
            name: (
                [decode_image(image, image_size) for image in domain.train.image_sources[:count]],
                [str(names[int(label)]) for label in domain.train.labels[:count]],
            )
            for name, domain in domains.items()
        }
    suffix = "images" if data == "office31" else ""
    listings = {d: list_images(data_dir / data / d / suffix, labelled=True) for d in DOMAINS[data]}
    return {
        name: ([decode_image(image, image_size) for image in listing.image_sources], listing.labels)
        for name, listing in listings.items()
    }


def choose_backbone(variant: str) -> Backbone:
    return Backbone("siglip2_base_224", "frozen") if variant == "224 pixels" else DEFAULT_PRETRAINED


def load_samples(
    data_dir: Path, data: str, domains: Sequence[str], backbone: Backbone = DEFAULT_PRETRAINED
) -> Samples:
    image_size = 32 if data == "digits" else get_stored_size(backbone)
    parts = [_read_domains(data_dir, data, image_size)[domain] for domain in domains]
    return Samples(
        [image for images, _ in parts for image in images],
        np.concatenate([labels for _, labels in parts]),
        np.repeat(domains, [len(labels) for _, labels in parts]),
    )


def build_task(
    data_dir: Path, data: str, source_name: str, variant: str
) -> tuple[Samples, Samples]:
    """The source and the target. Except in `unknown classes`, the target is closed-set."""
    source, target = (
        load_samples(data_dir, data, names, choose_backbone(variant))
        for names in ([source_name], [name for name in DOMAINS[data] if name != source_name])
    )
    classes = np.unique(source.labels)
    target = target.select(np.isin(target.labels, classes))
    rng = np.random.default_rng(int(variant.split()[1]) if variant in SUBSETS else 3)
    if variant in SUBSETS:
        # Five tomato classes, the first of which makes up 60% of the target.
        kept = rng.permutation([name for name in classes if name.startswith("tomato")])[:5]
        is_drawn = (target.labels == kept[0]) | (rng.random(len(target.labels)) < 1 / 6)
        source = source.select(np.isin(source.labels, kept))
        return source, target.select(np.isin(target.labels, kept) & is_drawn)
    order = rng.permutation(len(classes))
    source_rank, rank = (order[np.searchsorted(classes, s.labels)] for s in (source, target))
    if variant == "numeric names":
        return source._replace(labels=source_rank.astype(str)), target._replace(
            labels=rank.astype(str)
        )
    if variant == "unknown classes":
        return source.select(source_rank >= round(len(classes) / 4)), target
    if variant == "known classes":  # the control of `unknown classes`
        removed_count = round(len(classes) / 4)
        return source.select(source_rank >= removed_count), target.select(rank >= removed_count)
    masks = {
        **dict.fromkeys(("whole", "224 pixels"), rank >= 0),
        "classes missing": rank >= len(classes) / 3,
        "10 to 1": rng.random(len(rank)) < 0.1 ** (rank / (len(classes) - 1)),
        "own classes": rank % 2 == np.unique(target.domains, return_inverse=True)[1] % 2,
    }
    return source, target.select(masks[variant])


def iterate_tasks(data_sets: Sequence[str]) -> Iterator[tuple[str, str, str]]:
    """Yield (data set, source, variant), the headline tasks first."""
    variants = {
        "whole": tuple(DOMAINS),
        "unknown classes": ("aerial", "office31"),
        **dict.fromkeys(SUBSETS, ("plants",)),
        "numeric names": ("aerial", "plants", "office31"),
        "known classes": ("aerial", "office31"),
        **dict.fromkeys(BLENDS, ("aerial", "office31", *SMALL_IMAGE_SETS, "digits")),
        "224 pixels": ("aerial", "plants"),
    }
    for variant, names in variants.items():
        for data in (name for name in names if name in data_sets):
            is_slow = data == "digits" and variant != "whole"
            for source in DOMAINS[data][: 1 if is_slow else None]:
                yield data, source, variant
