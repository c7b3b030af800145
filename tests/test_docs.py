import re

import pytest

from benchmarks.tables import list_documents, render_tables


@pytest.mark.parametrize("path", list_documents(), ids=lambda path: path.name)
def test_generated_tables_are_current(path):
    document = path.read_text(encoding="utf-8")
    assert render_tables(document) == document, "run `python -m benchmarks.tables`"


@pytest.mark.parametrize("path", list_documents(), ids=lambda path: path.name)
def test_links_resolve(path):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", path.read_text("utf-8")):
        linked = path.parent / target if target else path
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text("utf-8").lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings]
