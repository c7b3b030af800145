"""Read `--class-descriptions`: text that stands for a class in zero-shot classification."""

import os
from collections import defaultdict
from collections.abc import Collection, Mapping
from pathlib import Path

from amean.data.labels import format_truncated_list
from amean.data.tables import read_table
from amean.errors import DataError

ClassDescriptions = str | os.PathLike[str] | Mapping[str, str]
_HEADER = ["class", "description"]


def load_class_descriptions(
    descriptions: ClassDescriptions, classes: Collection[str]
) -> dict[str, list[str]]:
    """Descriptions by class name. A table may have several rows per class, and no header."""
    if isinstance(descriptions, Mapping):
        origin, rows = (
            "class_descriptions",
            [[str(name), text] for name, text in descriptions.items()],
        )
    else:
        origin, (header, rows) = os.fspath(descriptions), read_table(Path(descriptions))
        if [cell.lower() for cell in header] != _HEADER:
            rows = [header, *rows]
        if len(header) != len(_HEADER):
            raise DataError(
                f"{origin}: expected the two columns class,description, got {len(header)}. "
                "Put a description that has a comma in double quotes"
            )
    if unknown := sorted({name for name, _ in rows if name not in classes}):
        raise DataError(
            f"{origin} describes classes that the source lacks: {format_truncated_list(unknown)}"
        )
    texts = defaultdict(list)
    for name, text in rows:
        if text.strip():
            texts[name].append(text)
    return dict(texts)
