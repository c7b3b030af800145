"""Generate the result tables of the documentation from `reports/`.

A document marks a table with `<!-- table: NAME -->` and `<!-- end -->`. The module NAME in this
package defines `build_table() -> pandas.DataFrame`, whose index is not shown.
"""

import re
from importlib import import_module
from pathlib import Path

REPOSITORY = Path(__file__).parents[2]
REPORTS = REPOSITORY / "reports"
_MARKED_TABLE = re.compile(r"<!-- table: (\w+) -->\n.*?<!-- end -->", re.DOTALL)


def list_documents() -> list[Path]:
    return [REPOSITORY / "README.md", *sorted((REPOSITORY / "docs").glob("*.md"))]


def render_tables(document: str) -> str:
    """Return `document` with every marked table regenerated."""
    return _MARKED_TABLE.sub(lambda match: _render_table(match[1]), document)


def _render_table(name: str) -> str:
    table = import_module(f"{__name__}.{name}").build_table()
    body = table.astype(object).fillna("").to_numpy().tolist()
    rows = [list(table.columns), ["---"] * table.shape[1], *body]
    lines = (f"| {' | '.join(map(str, row))} |" for row in rows)
    return "\n".join([f"<!-- table: {name} -->", *lines, "<!-- end -->"])
