"""Read `--class-descriptions`: text that stands for a class in zero-shot classification."""

import os
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from amean.commands.label_lists import wrap_in_list
from amean.data import tables
from amean.data.frames import FrameLike, describe_origin, is_frame, open_frame
from amean.data.labels import describe_unknown_labels, match_class_names, normalize_class_name
from amean.data.manifest import find_label_column, normalize_header
from amean.errors import DataError

_DescriptionList = str | os.PathLike[str] | Mapping[str, str] | FrameLike
ClassDescriptions = _DescriptionList | Sequence[_DescriptionList]
_DESCRIPTION_HEADERS = ("description", "descriptions", "text", "prompt")


def load_class_descriptions(
    descriptions: ClassDescriptions, classes: Collection[str]
) -> dict[str, list[str]]:
    """Descriptions by class name. A class may have several, in one list or in several."""
    texts: defaultdict[str, list[str]] = defaultdict(list)
    for item in wrap_in_list(descriptions):
        origin = describe_origin(item, "class_descriptions")
        rows = [
            (normalize_class_name(name), normalize_class_name(text))
            for name, text in _read_pairs(item, origin, classes)
            if text.strip()
        ]
        if not rows and not isinstance(item, Mapping):
            raise DataError(f"{origin} holds no description")
        matches = match_class_names([name for name, _ in rows], classes)
        names = [matches.get(name, name) for name, _ in rows]
        if unknown := describe_unknown_labels(names, [repr(text) for _, text in rows], classes):
            raise DataError(f"{origin} describes classes that the source lacks:{unknown}")
        for name, (_, text) in zip(names, rows, strict=True):
            if text not in texts[name]:
                texts[name].append(text)
    return dict(texts)


def _read_pairs(table: Any, origin: str, classes: Collection[str]) -> list[tuple[str, str]]:
    if is_frame(table):
        frame = open_frame(table)
        header = frame.column_names
        rows = [list(row) for row in zip(*map(frame.read_text, range(len(header))), strict=True)]
    elif isinstance(table, Mapping):
        return [(str(n), text or "") for n, texts in table.items() for text in wrap_in_list(texts)]
    else:
        header, rows = _read_text_table(Path(table), classes)
    used = [c for c, cells in enumerate(zip(*rows, strict=True)) if any(cells)]
    header = [normalize_header(name) for name in header]
    text_columns = [c for c, name in enumerate(header) if name in _DESCRIPTION_HEADERS]
    if len(text_columns) == 1 and all(header[c] for c in used if c > text_columns[0]):
        text_column = text_columns[0]
        class_column = find_label_column(origin, header, [c for c in used if c != text_column])
    elif len(used) == 2 and not text_columns:
        class_column, text_column = sorted(
            used, key=lambda c: -sum(_is_class(row[c], classes) for row in rows)
        )
    else:
        raise DataError(
            f"{origin}: expected the two columns class,description, got {len(used)}. Name them in "
            "a header, and put a description that contains the delimiter in double quotes"
        )
    return [(row[class_column], row[text_column]) for row in rows]


def _is_class(cell: str, classes: Collection[str]) -> bool:
    name = normalize_class_name(cell)
    return name in classes or bool(match_class_names([name], classes))


def _read_text_table(file: Path, classes: Collection[str]) -> tuple[list[str], list[list[str]]]:
    """Return the header, or an empty list, and the rows. Titles above the header are skipped."""
    lines, start = tables.read_lines(file), 0
    has_header = False
    for index, line in enumerate(lines):
        splits = [tables.split_line(line, delimiter) for delimiter in tables.DELIMITERS]
        cells = [cell for split in splits if len(split) > 1 for cell in split]
        names = {normalize_header(cell) for cell in cells}
        has_header = not names.isdisjoint(_DESCRIPTION_HEADERS)
        if any(_is_class(cell, classes) for cell in cells):
            has_header = has_header and not names.isdisjoint(("class", "label"))
        elif not has_header:
            continue
        start = index if has_header else 0
        break
    first_row, rows = tables.parse_table(file, [""] * start + lines[start:])
    if has_header or {"class", "label"} & {*map(normalize_header, first_row)} - {*classes}:
        return first_row, rows
    return [], [first_row, *rows]
