"""`amean evaluate`: score the stored predictions, and certify which can be accepted."""

import csv
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from amean.commands import output
from amean.commands.inputs import decode_listings
from amean.commands.label_lists import TargetLabels, list_target_labels
from amean.commands.result_state import ResultState, load_state
from amean.commands.results import write_report
from amean.commands.temporary_files import open_temporary_directory
from amean.data.labels import format_truncated_list
from amean.data.listing import Listing
from amean.errors import ConfigError, DataError
from amean.evaluation.sample import SampleScore
from amean.files import read_json, write_json
from amean.inference.scoring import score_target
from amean.inference.summary import Summary
from amean.progress import console
from amean.reporting.thumbnails import Thumbnails
from amean.reporting.verdict import Verdict
from amean.uncertainty.acceptance import Certificate


@dataclass(frozen=True)
class Evaluation:
    score: SampleScore
    certificate: Certificate | None
    """That of `min_precision`, or else the directory's earlier one."""
    summary: Summary
    notes: list[str]
    verdict: Verdict


def evaluate(
    directory: str | os.PathLike[str],
    labels: TargetLabels,
    *,
    min_precision: float | None = None,
    new_classes: Sequence[str] = (),
) -> Evaluation:
    """Score the predictions in `directory`, and rewrite its results. No model is loaded.

    Args:
        labels: labelled target images, such as a filled-in `random_sample.csv`.
        min_precision: a fraction. Accept the most confident images, if their precision is at least
            this with 90% confidence, and store the threshold in the model.
        new_classes: the classes in `labels` that the model lacks.
    """
    directory = Path(directory)
    if min_precision is not None and not 0 < min_precision < 1:
        raise ConfigError(
            f"--min-precision must be between 0 and 1, such as 0.95, got {min_precision}"
        )
    state = load_state(directory)
    output.require_writable_output(directory, True, directory=True)
    target = state.build_target_listing()
    listing = list_target_labels(labels, None, target, state.batch.classes, new_classes)
    rows = _find_target_rows(listing, state, directory)
    labels_by_row = dict(zip(rows, listing.labels, strict=True))
    score, certificate, notes = score_target(
        state.batch, labels_by_row, state.group_ids, state.sample.order, min_precision
    )
    if score is None:
        raise DataError(
            "every image of --labels was trained on, or is a near-duplicate of one that was: "
            f"label {directory / 'random_sample.csv'} instead"
        )
    summary = replace(
        state.summary, score=score, certificate=certificate or state.summary.certificate
    )
    notes = listing.notes + notes
    for note in notes:
        console.print(note)
    state = replace(state, summary=summary, scoring_labels=labels_by_row, scoring_notes=notes)
    paths = labels if isinstance(labels, list) else [labels]
    is_one_file = len(paths) == 1 and isinstance(paths[0], str | os.PathLike)
    labels_file = Path(paths[0]).absolute() if is_one_file else None  # type: ignore[arg-type]
    with output.stage_output(directory, True, stale_names=()) as staging_directory:
        if certificate:
            _store_threshold(directory, staging_directory, certificate.threshold)
        thumbnails = Thumbnails(state.digests, stored_uris=state.thumbnails)
        verdict = write_report(directory, staging_directory, state, thumbnails, labels_file)
    return Evaluation(score, summary.certificate, summary, notes, verdict)


def _find_target_rows(listing: Listing, state: ResultState, directory: Path) -> list[int]:
    """Match by name or, for a copy of a target image elsewhere, by pixel digest."""
    rows = {name: row for row, name in enumerate(state.batch.names)}
    if others := [index for index, name in enumerate(listing.names) if name not in rows]:
        names = [listing.names[index] for index in others]
        sources = [listing.image_sources[index] for index in others]
        preprocessing = read_json(directory / "model.json")["preprocessing"]
        with open_temporary_directory() as temporary_directory:
            images, (part,), _ = decode_listings(
                [Listing(names, sources, [], embedding_spec=state.embedding_spec)],
                preprocessing["image_size"],
                temporary_directory / "images.npy",
                True,
                preprocessing["decoder_version"],
                preprocessing["value_ranges"],
            )
        digests = state.digests[state.target_indices].tolist()
        rows_by_digest = {digest: row for row, digest in enumerate(digests)}
        for name, digest in zip(part.names, images.digests[part.indices].tolist(), strict=True):
            if digest in rows_by_digest:
                rows[name] = rows_by_digest[digest]
    if missing := [name for name in listing.names if name not in rows]:
        raise DataError(
            f"{directory} has no prediction for {len(missing):,} image(s) of --labels: "
            f"{format_truncated_list(missing)}. `amean predict --labels` scores other images."
        )
    return [rows[name] for name in listing.names]


def _store_threshold(directory: Path, staging_directory: Path, threshold: float | None) -> None:
    """Stage `model.json` with the threshold, and `predictions.csv` with the column `accepted`."""
    metadata = read_json(directory / "model.json") | {"acceptance_threshold": threshold}
    write_json(staging_directory / "model.json", metadata)
    file = directory / "predictions.csv"

    def mark_row(row: dict[str, str]) -> list[str]:
        is_accepted = threshold is not None and float(row["confidence"]) >= threshold
        row["accepted"] = "true" if is_accepted and row["label"] else "false"
        return [row[name] for name in header]

    try:
        with file.open(encoding="utf-8-sig", newline="") as stream:
            reader = csv.DictReader(stream)
            header = list(dict.fromkeys([*(reader.fieldnames or []), "accepted"]))
            output.write_table(staging_directory / file.name, header, map(mark_row, reader))
    except (ValueError, KeyError, TypeError, csv.Error) as error:
        raise DataError(f"{file} was edited ({error!r}): `amean update` writes it again") from error
