"""A prepared data set: one image array, with class and domain labels in separate files."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path

import numpy as np

from amean.data.domain import Domain
from amean.data.image_set import (
    ImageSet,
    build_unreadable_error,
    decode_image_set,
    describe_label_conflicts,
)
from amean.data.images import ImageSource
from amean.data.listing import format_truncated_list
from amean.errors import DataError
from amean.files import compute_digest, read_json, write_json
from amean.progress import console

_TRAIN, _TEST = 1, 2
"""The bits of `roles.npy`. An unreadable image has neither."""


def write_prepared_dataset(
    directory: Path, domains: Mapping[str, Domain], image_size: int, skip_unreadable: bool = False
) -> None:
    """Decode every image once. Classes are matched across domains by name."""
    image_sources: list[ImageSource] = []
    class_names: list[str] = []
    domain_labels: list[int] = []
    roles: list[int] = []
    for domain_index, domain in enumerate(domains.values()):
        splits = [(domain.train, _TRAIN | _TEST if domain.train.labels else _TRAIN)]
        if domain.test:
            splits = [(domain.train, _TRAIN), (domain.test, _TEST)]
        for split, role in splits:
            image_sources += split.image_sources
            class_names += split.labels or [""] * len(split.image_sources)
            domain_labels += [domain_index] * len(split.image_sources)
            roles += [role] * len(split.image_sources)
    classes = sorted(set(class_names) - {""})
    class_indices = {name: index for index, name in enumerate(classes)}
    labels = [class_indices.get(name, -1) for name in class_names]
    for name, domain in domains.items():
        if domain.train.labels and (absent := sorted({*classes} - {*domain.train.labels})):
            console.print(f"Classes without images in {name}: {format_truncated_list(absent)}")

    directory.mkdir(parents=True, exist_ok=True)
    images, failures = decode_image_set(image_sources, image_size, directory / "images.npy")
    skipped = {str(image_sources[index]): reason for index, reason in failures.items()}
    if skipped:
        remedy = "With data.skip_unreadable: true, or --skip-unreadable, they are left out."
        if not skip_unreadable:
            raise build_unreadable_error(skipped, remedy)
        console.print(str(build_unreadable_error(skipped, remedy)))
    for index in failures:
        roles[index] = 0
    names = (
        str(item) if isinstance(item, Path) else f"image {i}"
        for i, item in enumerate(image_sources)
    )
    for note in describe_label_conflicts(images.digests, class_names, names):
        console.print(note)
    arrays = {"digests": images.digests, "labels": labels, "tags": domain_labels, "roles": roles}
    for name, array in arrays.items():
        np.save(directory / f"{name}.npy", np.asarray(array))
    metadata: dict[str, object] = {"domains": list(domains), "classes": classes, "skipped": skipped}
    metadata["value_ranges"] = images.value_ranges
    write_json(directory / "index.json", metadata)


class PreparedDataset:
    def __init__(self, directory: Path) -> None:
        if not (directory / "index.json").is_file():
            raise DataError(f"{directory} holds no prepared data: run `dvc repro prepare`")
        self.directory = directory
        metadata = read_json(directory / "index.json")
        self.domains: list[str] = metadata["domains"]
        self.classes: list[str] = metadata["classes"]
        self._value_ranges = metadata.get("value_ranges", {})

    @cached_property
    def images(self) -> ImageSet:
        return ImageSet(self._load_array("images"), self._load_array("digests"), self._value_ranges)

    def compute_fingerprint(self) -> str:
        """Digest the pixels, the labels and the splits."""
        arrays = (self._load_array(name) for name in ("digests", "labels", "tags", "roles"))
        return compute_digest(
            self.domains,
            self.classes,
            *self._value_ranges.items(),
            *(array.tobytes() for array in arrays),
        )

    def get_indices(self, domains: Sequence[str], *, test: bool = False) -> np.ndarray:
        """Return the domains' training or test indices, sorted by content to hide the domain."""
        in_domains = np.isin(self._load_array("tags"), [*map(self.domains.index, domains)])
        in_split = self._load_array("roles") & (_TEST if test else _TRAIN) > 0
        return self.images.sort_by_content(np.flatnonzero(in_domains & in_split))

    def get_domain_classes(self, domain: str) -> np.ndarray:
        """Return the class indices of the domain's training split: a network's outputs."""
        return np.unique(self.get_labels(self.get_indices([domain])))

    def get_labels(self, indices: np.ndarray) -> np.ndarray:
        """Return indices into `classes`. Only `amean.evaluation` reads those of target images."""
        return np.asarray(self._load_array("labels")[indices])

    def get_domain_labels(self, indices: np.ndarray) -> np.ndarray:
        """Return indices into `domains`."""
        return np.asarray(self._load_array("tags")[indices])

    def _load_array(self, name: str) -> np.ndarray:
        array: np.ndarray = np.load(self.directory / f"{name}.npy", mmap_mode="c")
        return array
