"""A table that is built once and rendered as HTML, Markdown or LaTeX."""

import math
import re
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

_LATEX_ESCAPES = {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "±": r"$\pm$",
    "\n": " ",
} | {character: f"\\{character}" for character in "&%$#_{}"}
_COLOURS = {"ant": "blue", "rnt": "red"}


class Cell(NamedTuple):
    text: str
    highlight: Literal["ant", "rnt"] | None = None
    """The kind of significant negative transfer that the cell shows."""
    links: tuple[tuple[str, str], ...] = ()
    """Labels and URLs, which only the HTML page shows."""


def format_number(mean: float, std: float = math.nan, digits: int = 1) -> str:
    if math.isnan(mean):
        return ""
    text = f"{mean:z.{digits}f}"
    return text if math.isnan(std) else f"{text} ± {std:.{digits}f}"


@dataclass
class Table:
    title: str
    note: str
    header: list[str]
    rows: list[list[Cell]] = field(default_factory=list)

    def add_row(self, *cells: Cell | str) -> None:
        self.rows.append([cell if isinstance(cell, Cell) else Cell(cell) for cell in cells])

    def _list_text_rows(self) -> list[list[Cell]]:
        """Return the header and the rows, without the columns that have no text."""
        columns = [i for i in range(len(self.header)) if any(row[i].text for row in self.rows)]
        return [[row[i] for i in columns] for row in [[*map(Cell, self.header)], *self.rows]]

    def to_markdown(self) -> str:
        def format_cell(cell: Cell) -> str:
            text = _escape_markdown(cell.text)
            colour = _COLOURS.get(cell.highlight or "")
            return f'<span style="color:{colour}">{text}</span>' if colour else text

        header, *body = ([*map(format_cell, row)] for row in self._list_text_rows())
        lines = [f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *body)]
        title, note = map(_escape_markdown, (self.title, self.note))
        return "\n".join([f"## {title}", "", note, "", *lines])

    def to_latex(self) -> str:
        """Needs the packages booktabs, graphicx and xcolor."""

        def format_cell(cell: Cell) -> str:
            text = _escape_latex(cell.text)
            return (
                rf"\textcolor{{{_COLOURS[cell.highlight]}}}{{{text}}}" if cell.highlight else text
            )

        rows = self._list_text_rows()
        # The braces keep a name that starts with [ or * from being read as an option of \\.
        header, *body = ("{}" + " & ".join(map(format_cell, row)) + r" \\" for row in rows)
        lines = [
            r"\begin{table}\centering",
            rf"\caption{{{_escape_latex(self.title)}. {_escape_latex(self.note)}}}",
            r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
            rf"\begin{{tabular}}{{{'l' * len(rows[0])}}}",
            *(r"\toprule", header, r"\midrule", *body, r"\bottomrule"),
            r"\end{tabular}}",
            r"\end{table}",
        ]
        return "\n".join(lines)


def _escape_markdown(text: str) -> str:
    special = r"[\\`*\[\]<>|&$~]|(?<![^\W_])_|_(?![^\W_])"
    return re.sub(special, r"\\\g<0>", text).replace("\n", " ")


def _escape_latex(text: str) -> str:
    return "".join(_LATEX_ESCAPES.get(character, character) for character in text)
