"""Write the CSV files of a batch: its predictions, its issues, and the images to label."""

import shutil
from collections.abc import Iterable
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Any

from amean.commands.output import write_table
from amean.commands.result_state import ResultState
from amean.data import label_studio
from amean.data.manifest import escape_path_cell
from amean.data.tables import escape_cell, read_table
from amean.errors import DataError
from amean.files import write_json
from amean.reporting.thumbnails import LARGE_SIZE, Thumbnails

if TYPE_CHECKING:
    from amean.inference.predictions import Prediction

_PREDICTION_COLUMNS = (
    "path", "label", "confidence", "sub_target", "source_only_label", "unknown_score",
)  # fmt: skip


def write_predictions(
    file: Path, predictions: Iterable["Prediction"], *, has_threshold: bool = False
) -> None:
    """`has_threshold` adds the column `accepted`."""
    header = (*_PREDICTION_COLUMNS, "accepted") if has_threshold else _PREDICTION_COLUMNS
    rows = (
        (
            escape_path_cell(p.path),
            escape_cell(p.label),
            f"{p.confidence:.4f}",
            p.sub_target,
            escape_cell(p.source_only_label or ""),
            None if p.unknown_score is None else f"{p.unknown_score:.4f}",
            "true" if p.accepted else "false",
        )[: len(header)]
        for p in predictions
    )
    write_table(file, header, rows)


def write_issues(file: Path, state: ResultState) -> None:
    rows = (
        (
            escape_path_cell(issue.path),
            issue.issue,
            f"{issue.score:.4f}",
            issue.set,
            escape_cell(issue.label),
            escape_path_cell(issue.related_path),
            issue.related_set,
        )
        for issue in state.issues
    )
    header = ("path", "issue", "score", "set", "label", "related_path", "related_set")
    write_table(file, header, rows)


def write_labeling_files(directory: Path, state: ResultState, thumbnails: Thumbnails) -> None:
    """The scoring sample has no suggestions: they would bias its labels toward the predictions."""
    batch, sample_rows = state.batch, state.sample.rows.tolist()
    suggestions = {row: batch.classes[batch.labels[row]] for row in state.review_rows}
    write_table(
        directory / "review.csv",
        ("path", "label", "suggested_label"),
        [(escape_path_cell(batch.names[r]), "", escape_cell(s)) for r, s in suggestions.items()],
    )
    labels = [state.scoring_labels.get(row, "") for row in sample_rows]
    new_classes = set(labels) - {"", *batch.classes}
    header = ("path", "label", "new_class") if new_classes else ("path", "label")
    rows = (
        (escape_path_cell(batch.names[row]), escape_cell(label), "true" * (label in new_classes))
        for row, label in zip(sample_rows, labels, strict=True)
    )
    write_table(directory / "random_sample.csv", header, (row[: len(header)] for row in rows))

    def build_task(row: int) -> dict[str, Any]:
        index, name = state.target_indices[row], batch.names[row]
        if file := state.files[index]:
            url = label_studio.build_local_file_url(Path(file))
        else:
            url = thumbnails.get_uri(index, LARGE_SIZE) or name
        suggestion = (
            (suggestions[row], float(batch.confidence[row])) if row in suggestions else None
        )
        return label_studio.build_task(name, url, suggestion)

    for name, task_rows in (("review", state.review_rows), ("sample", sample_rows)):
        write_json(directory / f"label_studio_{name}.json", [*map(build_task, task_rows)])
    config = label_studio.build_labeling_config(batch.classes)
    (directory / "label_studio_config.xml").write_text(config, "utf-8", "backslashreplace")


def preserve_filled_files(directory: Path, staging_directory: Path) -> list[str]:
    """Stage a numbered copy of each list whose labels would be lost. Return notes."""
    notes = []
    for file in (directory / "review.csv", directory / "random_sample.csv"):
        if file.is_file() and _has_other_labels(file, staging_directory / file.name):
            names = (f"{file.stem}.{number}.csv" for number in count(1))
            name = next(name for name in names if not (directory / name).exists())
            shutil.copyfile(file, staging_directory / name)
            notes.append(f"The labels that were filled in to {file.name} are kept in {name}")
    return notes


def _has_other_labels(file: Path, replacement: Path) -> bool:
    """A file that is not as `adapt` wrote it has been edited, and so counts as labelled."""
    try:
        header, rows = read_table(file)
    except DataError:
        return True
    kept_rows = set(map(tuple, read_table(replacement)[1]))
    is_lost = (row[1] and tuple(row) not in kept_rows for row in rows)
    return header[:2] != ["path", "label"] or any(is_lost)
