"""Find the class level of a directory tree: `<class>/`, `<split>/<class>/`, `<domain>/<class>/`."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from amean.data.labels import fold_class_name, format_truncated_list, normalize_class_name
from amean.errors import DataError

Parts = tuple[str, ...]
"""The directory names from the root to an image."""

_SPLIT = r"(train|val|test|dev|eval|holdout|unlabel|pred)(?:ing|id|idation|uation|l?ed)?"
_SPLIT_NAME = re.compile(rf"{_SPLIT}(?:[ _-]?(?:set|data|images|\d+))?", re.IGNORECASE)
_PREFIXED_SPLIT_NAME = re.compile(rf"(?:.+[ _-])?{_SPLIT_NAME.pattern}", re.IGNORECASE)
_CONTAINER_NAMES = {"images", "imgs", "img", "jpegimages", "data", "dataset"}
_DOMAIN_NAME = re.compile(
    r"(domain|source|target|site|cam|camera|batch|session|scanner|device|hospital|fold|split)"
    r"([ _-].+|\d+|(?-i:[A-Z]))?|(19|20)\d\d([_-]\d\d){0,2}"
    r"|day|night|indoor|outdoor|lab|field|studio|synthetic|real([ _]?world)?|photos?|sketch(es)?"
    r"|art([ _]painting)?|painting|cartoon|clipart|product|infograph|quickdraw"
    r"|amazon|dslr|webcam|caltech|mnist([_-]?m)?|svhn|usps",
    re.IGNORECASE,
)
_OUTCOME_NAME = re.compile(
    r"ok|ng|good|bad|pass|fail|yes|no|pos(itive)?|neg(ative)?|(ab)?normal|defect\w*|healthy"
    r"|benign|malignant|fake|(fe)?male|\d{1,3}",
    re.IGNORECASE,
)
"""Typical classes of a problem with few classes and many groups inside each."""
_MIN_SHARED_FRACTION = 0.25
_MIN_CLASSES_BY_COUNT = 5


class Layout(NamedTuple):
    labels: list[str]
    domains: list[str]
    """Each image's domain directory, or "" where there is no domain level."""
    notes: list[str]


def is_split_name(name: str) -> bool:
    return _SPLIT_NAME.fullmatch(name) is not None


def infer_layout(root: Path, image_paths: Sequence[str], known_classes: Collection[str]) -> Layout:
    """Assign each of `image_paths`, relative to `root`, its class. Raises if that is ambiguous."""
    directories = [tuple(path.split("/")[:-1]) for path in image_paths]
    known_keys = {fold_class_name(name) for name in known_classes}
    reduced, splits = _remove_split_levels(set(directories), known_keys)
    parts = [reduced[directory] for directory in directories]
    if unclassified := [path for path, names in zip(image_paths, parts, strict=True) if not names]:
        raise DataError(
            f"{root} needs a directory per class, and these images are in none: "
            f"{format_truncated_list(unclassified)}. Pass the directory that directly holds the "
            "class directories, or a list of paths and labels."
        )
    notes = [f"Pooled the splits of {root}: {format_truncated_list(splits)}"] if splits else []
    counts = Counter(parts)
    depth = 0
    while _is_domain_level(root, counts, depth, known_keys):
        depth += 1
    domains = ["/".join(names[:depth]) for names in parts]
    if depth:
        notes.append(f"Pooled the domains of {root}: {format_truncated_list(sorted({*domains}))}")
    return Layout([normalize_class_name(names[depth]) for names in parts], domains, notes)


def _are_splits(names: Collection[str]) -> bool:
    """A prefix counts only where the splits differ: `seg_train`, `seg_test`, but no `toy_train`."""
    matches = [_PREFIXED_SPLIT_NAME.fullmatch(name) for name in names]
    split_types = {match[1].lower() for match in matches if match}
    return all(map(is_split_name, names)) or len(split_types) == len(names) > 1


def _remove_split_levels(
    directories: set[Parts], known_keys: set[str]
) -> tuple[dict[Parts, Parts], list[str]]:
    """Drop each name whose siblings are all splits, or that is a lone container such as `images`.

    Returns:
        The remaining names of each directory, and the names of the splits.
    """
    children: defaultdict[Parts, set[str]] = defaultdict(set)
    for directory in directories:
        for depth, name in enumerate(directory):
            children[directory[:depth]].add(name)
    removed_below, splits = set(), set()
    for parent, names in children.items():
        keys = {fold_class_name(name) for name in names}
        is_lone_container = len(names) == 1 and (
            keys <= _CONTAINER_NAMES or names == {*parent[-1:]}
        )
        if not keys <= known_keys and (is_lone_container or _are_splits(names)):
            removed_below.add(parent)
            splits |= set() if is_lone_container else names
    reduced = {
        directory: tuple(
            name for depth, name in enumerate(directory) if directory[:depth] not in removed_below
        )
        for directory in directories
    }
    return reduced, sorted(splits)


def _all_match(pattern: re.Pattern[str], names: Iterable[str]) -> bool:
    return all(pattern.fullmatch(name) or is_split_name(name) for name in names)


def _is_domain_level(root: Path, counts: Counter[Parts], depth: int, known_keys: set[str]) -> bool:
    """Whether the names at `depth` are domains, with the classes below them.

    `<domain>/<class>/` and `<class>/<group>/` have the same shape when names recur under several
    parents, so the names and their counts must decide.
    """
    outer_names = {names[depth] for names in counts}
    nested = {names: count for names, count in counts.items() if len(names) > depth + 1}
    inner_names = {names[depth + 1] for names in nested}
    parents = defaultdict(set)
    for names in nested:
        parents[fold_class_name(names[depth + 1])].add(names[depth])
    is_fully_nested = len(nested) == len(counts)
    outer_is_known = not known_keys.isdisjoint(map(fold_class_name, outer_names))
    inner_is_known = not known_keys.isdisjoint(parents)
    if not nested or (outer_is_known and not inner_is_known):
        return False
    if is_fully_nested and inner_is_known and not outer_is_known:
        return True
    outer_is_domain = _all_match(_DOMAIN_NAME, outer_names)
    inner_is_domain = _all_match(_DOMAIN_NAME, inner_names)
    if inner_is_domain and not outer_is_domain:
        return False
    shared_count = sum(
        count
        for names, count in nested.items()
        if len(parents[fold_class_name(names[depth + 1])]) > 1
    )
    is_shared = len(parents) > 1 and shared_count >= _MIN_SHARED_FRACTION * counts.total()
    if is_fully_nested and len(outer_names) == 1 and len(inner_names) > 1:
        if outer_is_domain:
            return True
    elif is_fully_nested and is_shared:
        has_many_classes = (
            len(parents) >= max(_MIN_CLASSES_BY_COUNT, 2 * len(outer_names))
            and not any(_OUTCOME_NAME.fullmatch(name) for name in outer_names)
            and not _are_serial_numbers(inner_names)
        )
        if not inner_is_domain and (outer_is_domain or has_many_classes):
            return True
    elif not is_shared and not (is_fully_nested and outer_is_domain):
        split_names = {names[depth] for names in nested if is_split_name(names[depth])}
        if not split_names or (is_fully_nested and len(outer_names) > 2):
            return False
    example = next(iter(sorted(nested)))
    raise DataError(
        f"{root} is ambiguous: the classes could be {format_truncated_list(sorted(outer_names))}, "
        f"or the directories below them: {format_truncated_list(sorted(inner_names))}. "
        f"For the latter, pass a directory such as {root.joinpath(*example[: depth + 1])}, and "
        "add each other one with --source. For the former, pass a list with the columns "
        "path,label (see docs/input.md)."
    )


def _are_serial_numbers(names: Collection[str]) -> bool:
    """Whether the names differ only in digits, like `p01`, `p02`. Class indices start at 0."""
    return len({re.sub(r"\d+", "", name) for name in names}) == 1 and "0" not in names
