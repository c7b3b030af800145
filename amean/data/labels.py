"""Normalise class names, within one input and across inputs."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from difflib import get_close_matches

_MAX_LISTED_LABELS = 20
_MISSING_VALUE = re.compile(
    r"|NA|N/A|n/a|<NA>|-?(nan|NaN|NAN)|NULL|null|\\N|#N/A( N/A)?|#NA"
    r"|#(REF|VALUE|NUM|NULL|DIV/0)!|#NAME\?"
)
"""How R, pandas, SQL and spreadsheets write a missing value. `None` is a common class name."""
_INVISIBLE = re.compile(r"\x1b\[[\d;]*m|[\0\u200b\ufeff]")
"""Terminal colour codes, NUL padding, zero-width spaces and byte order marks."""
_WHOLE_NUMBER = re.compile(r"(-?\d+)(?:\.0+|,00?)?")


def normalize_class_name(text: str) -> str:
    """Remove invisible characters, and compose accents, which macOS stores decomposed."""
    return unicodedata.normalize("NFC", _INVISIBLE.sub("", text)).replace("\xa0", " ").strip()


def is_missing_label(label: str, known_classes: Collection[str]) -> bool:
    return label not in known_classes and bool(_MISSING_VALUE.fullmatch(label))


def merge_numeric_spellings(labels: Iterable[str]) -> dict[str, str]:
    """Map each label to its class: `1.0` to `1` if `1` occurs or all labels are whole numbers."""
    matches = {label: _WHOLE_NUMBER.fullmatch(label) for label in set(labels)}
    all_whole = all(matches.values())
    return {
        label: match[1] if match and (all_whole or match[1] in matches) else label
        for label, match in matches.items()
    }


def fold_class_name(name: str) -> str:
    """Ignore case, word separators, a final period and a whole number's formatting."""
    folded = unicodedata.normalize("NFKC", name).casefold().rstrip(".")
    if match := _WHOLE_NUMBER.fullmatch(folded):
        return re.sub(r"^(-?)0+(?=\d)", r"\1", match[1])
    return re.sub(r"(?<=[^\W_])[\s_-]+(?=[^\W_])", " ", folded)


def match_class_names(labels: Sequence[str], known_classes: Collection[str]) -> dict[str, str]:
    """Map each label that is not in `known_classes` to the only one with the same folded name."""
    candidates = defaultdict(list)
    for name in known_classes:
        candidates[fold_class_name(name)].append(name)
    matches = {label: candidates[fold_class_name(label)] for label in {*labels} - {*known_classes}}
    return {label: names[0] for label, names in sorted(matches.items()) if len(names) == 1}


def describe_unknown_labels(
    labels: Sequence[str], names: Sequence[str], classes: Collection[str]
) -> str:
    """A line per label that is not in `classes`, with its rows' `names` and the nearest classes."""
    names_by_label = defaultdict(list)
    for label, name in zip(labels, names, strict=True):
        if label not in classes:
            names_by_label[label].append(name)
    classes_by_key = defaultdict(list)
    for name in sorted(classes):
        classes_by_key[fold_class_name(name)].append(name)
    lines = []
    for label, rows in list(names_by_label.items())[:_MAX_LISTED_LABELS]:
        keys = get_close_matches(fold_class_name(label), classes_by_key, n=3, cutoff=0)
        nearest = ", ".join(name for key in keys for name in classes_by_key[key])
        lines.append(f"\n  {label!r} ({format_truncated_list(rows, 2)}); nearest: {nearest}")
    if len(names_by_label) > len(lines):
        lines.append(f"\n  and {len(names_by_label) - len(lines):,} more")
    return "".join(lines)


def format_truncated_list(names: Sequence[str], max_count: int = 8) -> str:
    suffix = f" and {len(names) - max_count:,} more" if len(names) > max_count else ""
    return ", ".join(names[:max_count]) + suffix
