"""Read manifests: CSV tables of images, and text files of `path label` lines."""

import os
import re
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import NamedTuple

from amean.data import tables
from amean.data.directories import require_within_limit
from amean.data.formats import SUFFIXES, is_image_name
from amean.data.labels import normalize_class_name
from amean.data.layouts import is_split_name
from amean.data.tables import Record
from amean.data.tables import escape_cell as escape_cell
from amean.errors import DataError

_MAX_TITLE_LINES = 6
PATH_HEADERS = ("path", "file", "filename", "file name", "filepath", "file path", "image path")
_LABEL_HEADERS = ("labels", "class", "class name", "category", "target")
_METADATA_HEADER = re.compile(
    r"id|index|unnamed: \d+|split|set|subset|fold|width|height|size|date|notes?"
    r"|comments?|new class|confidence|sub target"
    r"|(suggested|predicted|source only) label|x|[xy] ?(min|max|\d)"
)
_SUFFIX = "|".join(map(re.escape, SUFFIXES))
_IMAGE_NAME = re.compile(rf"(?:{_SUFFIX})[\"\s]*(?:[,;\s]|$)", re.IGNORECASE)
_SPACED_LINE = re.compile(rf"\"?(.+?(?:{_SUFFIX}))\"?(?:\s+(.*))?", re.IGNORECASE)
_HEADER_LINE = re.compile(r"(^|[,;\t])\W*(path|file|filename|label|class)\W*([,;\t]|$)", re.I)
_NUMBER = re.compile(r"[+-]?\d+(\.\d+)?")


class Entry(NamedTuple):
    line_number: int
    """Or the index of a row, or the number of a task."""
    path: str
    label: str
    is_new_class: bool = False
    """Whether the `new_class` column declares `label`."""


def normalize_header(name: str) -> str:
    return normalize_class_name(name).lower().replace("_", " ")


def is_true(cell: str) -> bool:
    return cell.strip().lower() in ("true", "1", "1.0", "yes")


def escape_path_cell(path: str) -> str:
    """Prefix `./` to a path that would be read as a formula or a comment, or be stripped."""
    prefixes = (*tables.FORMULA_PREFIXES, *tables.COMMENT_PREFIXES, " ")
    return f"./{path}" if path.startswith(prefixes) else path


def read_manifest(file: Path, labelled: bool, known_names: Collection[str] = ()) -> list[Entry]:
    """Return the entries in order. A label is "" if it is absent or `labelled` is False.

    Args:
        known_names: names of images in memory, which are valid paths without an image suffix.
    """

    def is_path(cell: str) -> bool:
        return is_image_name(cell) or cell.removeprefix("./") in known_names

    lines = tables.read_lines(file)
    start = next((index for index, line in enumerate(lines) if _IMAGE_NAME.search(line)), None)
    if start is None:
        filled = [index for index, line in enumerate(lines) if line.strip(",; \t")]
        header_index = next((i for i in filled if _HEADER_LINE.search(lines[i])), len(lines))
        if filled[-1:] == [header_index]:
            return []
        start = next((index for index in filled if index > header_index), None)
    if start is None:
        raise DataError(f"{file} names no image, such as photos/cat.jpg")
    entries = _parse_entries(file, lines, start, labelled, is_path)
    require_within_limit(len(entries), file)
    for line_number, path, *_ in entries:
        if not is_path(path):
            raise DataError(f"{file}, line {line_number}: {path!r} is not an image file name")
    return entries


def _parse_entries(
    file: Path, lines: list[str], start: int, labelled: bool, is_path: Callable[[str], bool]
) -> list[Entry]:
    """`start` is the index of the first line that names an image."""
    header_line = _find_header(file, lines[:start])
    # The header's delimiter comes first, since cells may contain the others unquoted.
    for delimiter in sorted(tables.DELIMITERS, key=lambda text: -header_line.count(text)):
        header = [normalize_header(name) for name in tables.split_line(header_line, delimiter)]
        first_row = tables.split_line(lines[start], delimiter)
        has_header = len(header) > 1
        path_columns = [column for column, cell in enumerate(first_row) if is_path(cell)]
        named = [column for column, name in enumerate(header) if name in PATH_HEADERS]
        if has_header:
            path_columns = (
                [column for column in named if column in path_columns] + path_columns + named
            )
        # A lone path that contains the delimiter looks like a row whose last cell is a path.
        elif len(first_row) < 2 or not (labelled or 0 in path_columns):
            continue
        if path_columns:
            records = list(tables.parse_records(file, lines[start:], delimiter, start + 1))
            if labelled:
                column_count = len(header if has_header else first_row)
                for record in records:
                    tables.require_max_columns(file, record, column_count, delimiter)
            return _convert_records(
                file, header if has_header else [], records, path_columns[0], labelled
            )
    return _parse_spaced_lines(file, lines, start, header_line, labelled)


def _convert_records(
    file: Path, header: list[str], records: list[Record], path_column: int, labelled: bool
) -> list[Entry]:
    label_column = None
    if labelled:
        used = {c for record in records for c, cell in enumerate(record.cells) if cell.strip()}
        candidates = sorted(used - {path_column}) or [path_column + 1]
        label_column = find_label_column(file, header, candidates)
    flag_column = header.index("new class") if "new class" in header else None
    entries = []
    for record in records:
        # A quoted note may span lines, unless it has absorbed other rows.
        single_line_columns = [
            column
            for column, cell in enumerate(record.cells)
            if "\n" in cell
            and (
                column in (path_column, label_column) or _IMAGE_NAME.search(cell.partition("\n")[2])
            )
        ]
        tables.require_closed_quotes(file, record, single_line_columns)
        path = _get_cell(record, path_column).strip()
        label = tables.unescape_cell(_get_cell(record, label_column))
        is_new_class = is_true(_get_cell(record, flag_column))
        entries.append(Entry(record.line_number, path, label, is_new_class))
    return entries


def _get_cell(record: Record, column: int | None) -> str:
    return record.cells[column] if column is not None and column < len(record.cells) else ""


def _find_header(file: Path, lines: list[str]) -> str:
    """Find the header among the lines above the first image. No data row may count as a title."""
    indices = [index for index, line in enumerate(lines) if line.strip(",; \t")]
    if not indices:
        return ""
    header_index = ([index for index in indices if _HEADER_LINE.search(lines[index])] or indices)[
        -1
    ]
    for title_count, index in enumerate(indices):
        cell = re.split("[,;\t]", lines[index])[0]
        is_file = os.path.isfile(file.parent / cell)
        if index > header_index or title_count >= _MAX_TITLE_LINES or is_file:
            raise DataError(f"{file}, line {index + 1}: {cell!r} is not an image file name")
    return "" if re.fullmatch("sep=.", lines[header_index]) else lines[header_index]


def _is_metadata(name: str, header: list[str]) -> bool:
    """`y` is a coordinate next to `x`. An unnamed column is an index next to other columns."""
    if name in ("", "domain", "source"):
        return len(header) > 2
    return "x" in header if name == "y" else _METADATA_HEADER.fullmatch(name) is not None


def find_label_column(file: Path | str, header: list[str], candidates: Sequence[int]) -> int:
    """The column named `label`, else one with a synonym, else the only non-metadata candidate."""
    columns = [column for column, name in enumerate(header) if name == "label"]
    columns = columns or [column for column, name in enumerate(header) if name in _LABEL_HEADERS]
    columns = columns or [
        column
        for column in candidates
        if column >= len(header) or not _is_metadata(header[column], header)
    ]
    if len(columns) != 1:
        names = f" ({', '.join(header)})" if header else ""
        raise DataError(
            f"{file}: cannot tell which column has the classes{names}; "
            "give exactly one column the header 'label'"
        )
    return columns[0]


def _parse_spaced_lines(
    file: Path, lines: list[str], start: int, header_line: str, labelled: bool
) -> list[Entry]:
    """Parse `path label` lines, in which both may contain spaces."""
    entries, fields = [], []
    for line_number, line in enumerate(lines[start:], start + 1):
        if not line.strip(",; \t"):
            continue
        match = _SPACED_LINE.fullmatch(line.strip())
        path, label = (match[1], match[2] or "") if match else (line, "")
        if labelled and label:
            for record in tables.parse_records(file, [label.replace("\t", " ")], " ", line_number):
                tables.require_closed_quotes(file, record, range(len(record.cells)))
                fields.append(record)
                label = record.cells[0] if len(record.cells) == 1 else label
        entries.append(Entry(line_number, path, tables.unescape_cell(label) if labelled else ""))
    _reject_extra_fields(file, fields, header_line)
    return entries


def _reject_extra_fields(file: Path, records: Sequence[Record], header_line: str) -> None:
    """Tell a label with spaces, `guard dog`, from a label and further fields, `0 train`."""
    multiword = [record for record in records if len(record.cells) > 1]
    if not multiword:
        return
    first_words, last_words = ({record.cells[i] for record in records} for i in (0, -1))
    is_rectangular = len(multiword) == len(records)
    header = header_line.lower().split()
    if (
        all(map(_NUMBER.fullmatch, first_words))
        or (len(header) > 2 and "label" in header and is_rectangular)
        or (is_rectangular and all(map(is_split_name, last_words)))
        or (is_rectangular and all(map(is_image_name, first_words)))
        or (is_rectangular and all(map(is_image_name, last_words)))
        or (is_rectangular and len(first_words) > 1 and all(map(_NUMBER.fullmatch, last_words)))
    ):
        line_number, cells = multiword[0]
        raise DataError(
            f"{file}, line {line_number}: the third field, {cells[1]!r}, may be part of the label "
            f'or another column. Write the label in quotes, "{" ".join(cells)}", or use a CSV '
            "file whose header names the 'label' column."
        )
