"""Read delimited text files with the standard library's CSV parser."""

import csv
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from amean.errors import DataError

DELIMITERS = "\t;,"
COMMENT_PREFIXES = ("# ", "```")
FORMULA_PREFIXES = ("=", "+", "-", "@", "\t", "\r")
_MAX_BYTES = 1_000_000_000
_UNCLOSED_QUOTE = "a quote is not closed at the end of its cell"


class Record(NamedTuple):
    line_number: int
    """Of the record's first line, from 1."""
    cells: list[str]
    """With their surrounding whitespace and any line breaks inside quotes."""


def escape_cell(text: str) -> str:
    """Prefix an apostrophe to text that a spreadsheet would evaluate as a formula."""
    is_formula = text.startswith(FORMULA_PREFIXES) and not re.fullmatch(r"[+-]\d+(\.\d+)?", text)
    return f"'{text}" if is_formula else text


def unescape_cell(cell: str) -> str:
    """Strip whitespace and invert `escape_cell`."""
    text = cell.strip()
    return text[1:] if escape_cell(text[1:]) == text else text


def read_lines(file: Path) -> list[str]:
    """Read UTF-8 text. Comments, which start with `# `, and Markdown fences become empty."""
    try:
        if file.stat().st_size > _MAX_BYTES:
            raise DataError(f"{file} is larger than the limit of {_MAX_BYTES:,} bytes for a list")
        text = file.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise DataError(f"{file} is not a list in UTF-8 text: save it as CSV UTF-8") from None
    except OSError as error:
        raise DataError(f"cannot read {file}: {error.strerror}") from None
    return ["" if line.startswith(COMMENT_PREFIXES) else line for line in text.split("\n")]


def parse_records(
    file: Path, lines: Sequence[str], delimiter: str, first_line_number: int = 1
) -> Iterator[Record]:
    """Yield the records that have a non-empty cell. `file` is for error messages."""
    # The strict parser would reject padding after a closing quote.
    padding = re.compile(rf'(?<=[^"\s{delimiter}]") +(?={delimiter}|$)')
    stream = (padding.sub("", line) + "\n" for line in lines)
    reader = csv.reader(stream, delimiter=delimiter, skipinitialspace=True, strict=True)
    line_number = first_line_number
    try:
        for cells in reader:
            if any(cell.strip() for cell in cells):
                yield Record(line_number, cells)
            line_number = first_line_number + reader.line_num
    except csv.Error as error:
        raise DataError(f"{file}, line {line_number}: {_UNCLOSED_QUOTE} ({error})") from None


def split_line(line: str, delimiter: str) -> list[str]:
    """The stripped cells of a line, parsed leniently in order to try a delimiter."""
    reader = csv.reader(
        [line[: csv.field_size_limit()]], delimiter=delimiter, skipinitialspace=True
    )
    return [cell.strip() for cell in next(reader)]


def require_closed_quotes(file: Path, record: Record, columns: Sequence[int]) -> None:
    """Reject line breaks in `columns`: they result from a quote that is not closed."""
    if any("\n" in record.cells[column] for column in columns if column < len(record.cells)):
        raise DataError(f"{file}, line {record.line_number}: {_UNCLOSED_QUOTE}")


def require_max_columns(file: Path, record: Record, column_count: int, delimiter: str) -> None:
    if any(cell.strip() for cell in record.cells[column_count:]):
        raise DataError(
            f"{file}, line {record.line_number}: more cells than the first line has; "
            f"put quotes around a value that contains {delimiter!r}"
        )


def read_table(file: Path) -> tuple[list[str], list[list[str]]]:
    return parse_table(file, read_lines(file))


def parse_table(file: Path, lines: Sequence[str]) -> tuple[list[str], list[list[str]]]:
    """Return the first record and the others, unescaped and padded to the first one's length.

    The delimiter is the one that splits the first line into the most cells. No cell spans lines.
    """
    lines = [re.sub(r"^sep=.$", "", line) for line in lines]
    first_line = next((line for line in lines if line.strip(f"{DELIMITERS} ")), None)
    if first_line is None:
        raise DataError(f"{file} is empty")
    delimiter = max(",;\t", key=lambda candidate: len(split_line(first_line, candidate)))
    column_count = len(split_line(first_line, delimiter))
    rows = []
    for record in parse_records(file, lines, delimiter):
        require_closed_quotes(file, record, range(len(record.cells)))
        require_max_columns(file, record, column_count, delimiter)
        rows.append([*map(unescape_cell, record.cells), *[""] * column_count][:column_count])
    if not rows:
        raise DataError(f"{file} is empty")
    return rows[0], rows[1:]
