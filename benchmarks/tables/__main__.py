"""`python -m benchmarks.tables` rewrites the generated tables of the documentation."""

from benchmarks.tables import list_documents, render_tables

for path in list_documents():
    path.write_text(render_tables(path.read_text(encoding="utf-8")), encoding="utf-8")
