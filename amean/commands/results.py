"""Write the results of `adapt` and `update`, and the part of them that `evaluate` rewrites."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from amean.commands import output, result_files
from amean.commands.inputs import InputListings, Inputs
from amean.commands.result_analysis import Fit, analyze_fit
from amean.commands.result_state import FEATURES_FILE, ResultState, save_state
from amean.data.image_set import compute_pixel_digest
from amean.data.images import ImageSource, UnreadableImageError, decode_image
from amean.data.listing import get_source_key
from amean.evaluation.sample import SampleScore
from amean.files import compute_digest, get_cache_directory, read_json, write_json
from amean.inference.predictions import Prediction, build_data_frame, build_predictions
from amean.inference.summary import Summary
from amean.progress import console
from amean.reporting import verdict as verdicts
from amean.reporting.adaptation import AdaptationReportData, write_adaptation_page
from amean.reporting.labeling_tool import LabelingData
from amean.reporting.thumbnails import Thumbnails
from amean.reporting.verdict import Verdict

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class Adaptation:
    directory: Path
    predictions: list[Prediction]
    score: SampleScore | None
    """Present if `labels` has an image that was not trained on."""
    notes: list[str]
    skipped: dict[str, str]
    summary: Summary
    """The accuracy estimates, as in `metrics.json`."""
    review: list[Prediction]
    """The images whose labels would help most, best first."""
    verdict: Verdict
    """What the result means, and the next step, as on the page."""

    def as_text(self) -> str:
        page = self.directory / "report.html"
        return (
            f"{self.summary.as_text()}\nLabelled {len(self.predictions):,} images: see {page}\n\n"
            f"{self.verdict}"
        )

    def to_pandas(self) -> "pd.DataFrame":
        """The columns of `predictions.csv`."""
        return build_data_frame(self.predictions)


def list_image_sources(listings: InputListings) -> list[ImageSource | None]:
    """By image index: `decode_inputs` numbers the distinct images in the listings' order."""
    sources = (source for listing in listings if listing for source in listing.image_sources)
    return list({get_source_key(source): source for source in sources}.values())


def write_results(
    directory: Path,
    staging_directory: Path,
    inputs: Inputs,
    image_sources: Sequence[ImageSource | None],
    fit: Fit,
    options: dict[str, Any],
    previous: ResultState | None = None,
) -> Adaptation:
    """Write everything but the model to `staging_directory`, which will become `directory`.

    Args:
        image_sources: by image index. None for an image that is no longer available.
        options: the settings of `adapt` that `update` repeats.
        previous: the state that `update` started from.
    """
    files = [str(item.absolute()) if isinstance(item, Path) else "" for item in image_sources]
    state = analyze_fit(inputs, fit, files, options, previous)
    preprocessing = fit.metadata.preprocessing

    def load_pixels(index: int, size: int) -> np.ndarray | None:
        if inputs.embedding_spec or (image_source := image_sources[index]) is None:
            return None
        decoder = preprocessing.decoder_version, preprocessing.value_ranges
        with suppress(UnreadableImageError):
            if previous:  # a stored path may lead to another image by now
                pixels = decode_image(image_source, preprocessing.image_size, *decoder)
                if compute_pixel_digest(pixels).encode() != state.digests[index]:
                    return None
            return decode_image(image_source, size, *decoder)
        return None

    cache_file = (
        get_cache_directory() / f"thumbnails-{compute_digest(state.digests.tobytes())}.json"
    )
    stored_uris = state.thumbnails
    if not previous:
        with suppress(OSError, ValueError, TypeError):
            stored_uris = dict(read_json(cache_file))
    thumbnails = Thumbnails(state.digests, load_pixels, stored_uris)
    predictions = build_predictions(fit.metadata, inputs.target.names, fit.outputs)
    result_files.write_predictions(staging_directory / "predictions.csv", predictions)
    result_files.write_issues(staging_directory / "issues.csv", state)
    result_files.write_labeling_files(staging_directory, state, thumbnails)
    state.notes.extend(result_files.preserve_filled_files(directory, staging_directory))
    if fit.features is not None:
        np.save(staging_directory / FEATURES_FILE, fit.features)
    for note in [*state.notes[len(inputs.notes) :], *state.scoring_notes]:
        console.print(note)
    if inputs.skipped:
        output.write_skipped(staging_directory / "skipped.csv", inputs.skipped)
        console.print(f"Left out {len(inputs.skipped):,} unreadable image(s): see skipped.csv")
    labels_file = directory.absolute() / "random_sample.csv"
    verdict = write_report(directory, staging_directory, state, thumbnails, labels_file)
    if not previous and thumbnails.used_uris.keys() - stored_uris.keys():
        with suppress(OSError):
            write_json(cache_file, thumbnails.used_uris)
    return Adaptation(
        directory,
        predictions,
        state.summary.score,
        state.notes + state.scoring_notes,
        inputs.skipped,
        state.summary,
        [predictions[row] for row in state.review_rows],
        verdict,
    )


def write_report(
    directory: Path,
    staging_directory: Path,
    state: ResultState,
    thumbnails: Thumbnails,
    labels_file: Path | None,
) -> Verdict:
    """Write `metrics.json`, the page and the state. `labels_file` has the scoring labels."""
    directory, summary = directory.absolute(), state.summary
    verdict = verdicts.build_target_verdict(
        summary, directory, len(state.review_rows), state.sample.size, labels_file
    )
    labeling = LabelingData(
        source_classes=sorted(set(state.source.labels)),
        examples=state.examples,
        review_rows=state.review_rows,
        sample_rows=state.sample.rows.tolist(),
        train_labels=state.find_train_labels(),
        scoring_labels=state.scoring_labels,
        digests=state.digests,
        files=state.files,
        commands={
            "review": verdicts.format_update_command(directory),
            "sample": verdicts.format_evaluate_command(directory, summary),
        },
    )
    report = AdaptationReportData(
        batch=state.batch,
        indices=state.target_indices,
        thumbnails=thumbnails,
        summary=summary,
        verdict=verdict,
        notes=state.notes + state.scoring_notes,
        skipped=state.skipped,
        issues=state.issues,
        labeling=labeling,
    )
    write_adaptation_page(staging_directory / "report.html", report)
    write_json(staging_directory / "metrics.json", summary.to_json())
    save_state(staging_directory, replace(state, thumbnails=thumbnails.used_uris))
    return verdict
