"""`amean predict`: label a batch with a stored model, a chunk at a time, and test it for drift."""

import os
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from amean.commands.inputs import SKIP_HINT, TargetLabels, list_target_labels
from amean.commands.output import require_writable_output
from amean.config.schema import validate_value
from amean.config.settings import Precision
from amean.data.embedding_rows import EmbeddingSpec, require_compatible_inputs
from amean.data.frames import describe_origin
from amean.data.image_set import build_unreadable_error, compute_pixel_digest, decode_chunks
from amean.data.listing import Images, Listing, list_images
from amean.data.value_ranges import measure_value_ranges
from amean.errors import DataError
from amean.evaluation.sample import SampleScore
from amean.files import compute_digest
from amean.hardware import Hardware, choose_hardware
from amean.inference.batch import build_batch
from amean.inference.model import Model
from amean.inference.predictions import Prediction, build_data_frame, build_predictions
from amean.inference.scoring import score_groups
from amean.inference.summary import Summary, summarize_outputs
from amean.progress import console, progress_bar
from amean.reporting.adaptation import write_batch_page
from amean.reporting.verdict import build_batch_verdict
from amean.runs.restore import load_model
from amean.uncertainty.drift import DriftDetector
from amean.uncertainty.outputs import Outputs, concatenate_outputs

if TYPE_CHECKING:
    import pandas as pd


def predict(
    model: str | os.PathLike[str],
    images: Images,
    *,
    labels: TargetLabels | None = None,
    new_classes: Sequence[str] = (),
    report: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
    device: str = "auto",
    precision: Precision = "auto",
    skipped: dict[str, str] | None = None,
) -> "PredictionStream":
    """Return an iterator of a prediction per image. Its `summary` has the batch's statistics.

    Args:
        model: a directory that `adapt` wrote, an MLflow run ID or an MLflow URI.
        images: a tree of images, a list of paths, an image file, or images in memory.
        labels: labelled images to score, except those that the model was trained on.
        new_classes: the classes in `labels` that the model lacks.
        report: an HTML file, which is written when the iterator is exhausted.
        skipped: pass a dict to leave unreadable images out and collect their paths and reasons
            in it. Without one, they raise an error that names them all.
    """
    return LoadedModel(model, device, precision).predict(
        images,
        labels=labels,
        new_classes=new_classes,
        report=report,
        overwrite=overwrite,
        skipped=skipped,
    )


class LoadedModel:
    """The result of `amean.load_model`. Its backbone is loaded with the first uncached image."""

    def __init__(
        self, reference: str | os.PathLike[str], device: str, precision: Precision
    ) -> None:
        self.reference = os.fspath(reference)
        self.hardware = choose_hardware(device, validate_value(Precision, precision, "precision"))
        self.module = self.hardware.move_module(load_model(reference))
        self.classes = self.module.metadata.classes

    def predict(
        self,
        images: Images,
        *,
        labels: TargetLabels | None = None,
        new_classes: Sequence[str] = (),
        report: str | os.PathLike[str] | None = None,
        overwrite: bool = False,
        skipped: dict[str, str] | None = None,
    ) -> "PredictionStream":
        """Like `amean.predict`."""
        if report is not None:
            require_writable_output(Path(report), overwrite, directory=False)
        listing, sample = list_images(images, labelled=False), None
        self._require_compatible(listing.embedding_spec)
        if labels is not None:
            sample = list_target_labels(labels, images, listing, self.classes, new_classes)
        report_file = None if report is None else Path(report)
        arguments = self.reference, describe_origin(images, "NEW_IMAGES")
        return PredictionStream(
            self.module, self.hardware, listing, sample, report_file, skipped, arguments
        )

    def _require_compatible(self, spec: EmbeddingSpec | None) -> None:
        metadata, expected = self.module.metadata, None
        if (features := metadata.features) and (spec or self.module.takes_embeddings):
            fingerprint = features.weights_fingerprint
            if ranges := metadata.preprocessing.value_ranges:  # as `embed` records them
                fingerprint = compute_digest(fingerprint, ranges)
            expected = EmbeddingSpec(
                features.feature_dim, features.encoder, fingerprint, tuple(features.inner_blocks)
            )
        require_compatible_inputs({"the model": expected, "the input": spec})


class PredictionStream(Iterator[Prediction]):
    def __init__(
        self,
        model: Model,
        hardware: Hardware,
        listing: Listing,
        sample: Listing | None,
        report_file: Path | None,
        skipped: dict[str, str] | None,
        arguments: tuple[str, str],
    ) -> None:
        """`arguments` name the model and the images in the page's command."""
        self._arguments = arguments
        self._model, self._hardware, self._skipped = model, hardware, skipped
        self._listing, self._sample, self._report_file = listing, sample, report_file
        self._notes = [*listing.notes, *(sample.notes if sample else [])]
        for note in self._notes:
            console.print(note)
        model_ranges = model.metadata.preprocessing.value_ranges
        self._value_ranges = measure_value_ranges(listing.image_sources, model_ranges)
        self._summary: Summary | None = None
        self._predictions = self._generate_predictions()
        self.has_threshold = model.metadata.acceptance_threshold is not None
        self.accepted_count = 0
        if self.has_threshold:
            self._predictions = self._withhold_acceptance(self._predictions)

    def to_pandas(self) -> "pd.DataFrame":
        """The predictions that the iterator has not yielded yet."""
        return build_data_frame(self)

    def _withhold_acceptance(self, predictions: Iterator[Prediction]) -> Iterator[Prediction]:
        """Wait for the whole batch, since nothing is accepted after drift."""
        buffered, drift = list(predictions), self._summary and self._summary.drift
        if drift and drift.detected:
            buffered = [prediction._replace(accepted=False) for prediction in buffered]
        self.accepted_count = sum(bool(prediction.accepted) for prediction in buffered)
        yield from buffered

    def __next__(self) -> Prediction:
        return next(self._predictions)

    @cached_property
    def summary(self) -> Summary:
        """The estimate, drift and score of the whole batch. Reading it exhausts the iterator."""
        for _ in self._predictions:
            pass
        if self._summary is None:
            raise DataError("none of the images can be read")
        return self._summary

    def _generate_predictions(self) -> Iterator[Prediction]:
        model, listing, detector = self._model, self._listing, DriftDetector()
        names, image_sources, batches = [], [], []
        for rows, _, outputs in self._classify_listing(listing, "Predicting"):
            chunk_names = [listing.names[row] for row in rows]
            yield from build_predictions(model.metadata, chunk_names, outputs)
            detector.update(outputs)
            names += chunk_names
            image_sources += [listing.image_sources[row] for row in rows]
            batches.append(outputs.drop_details(keep_embeddings=self._report_file is not None))
        if not batches:
            return
        outputs = concatenate_outputs(batches)
        drift = detector.compute_drift() if model.metadata.uncertainty else None
        self._summary = summarize_outputs(model.metadata, outputs, self._score_sample(), drift)
        if drift and drift.detected:
            console.print(drift.describe())
        if self._report_file:
            write_batch_page(
                self._report_file,
                build_batch(model.metadata, names, outputs),
                image_sources,
                model.metadata.preprocessing.decoder_version,
                self._value_ranges,
                summary=self._summary,
                verdict=build_batch_verdict(self._summary, *self._arguments),
                notes=self._notes,
                skipped=self._skipped or {},
            )

    def _score_sample(self) -> SampleScore | None:
        if not (sample := self._sample):
            return None
        digests: list[str] = []
        names, labels, batches = [], [], []
        for rows, pixels, outputs in self._classify_listing(sample, "Scoring"):
            names += [sample.names[row] for row in rows]
            labels += [sample.labels[row] for row in rows]
            digests += map(compute_pixel_digest, pixels)
            batches.append(outputs.drop_details(keep_embeddings=False))
        if not batches:
            raise DataError("none of the images of --labels can be read")
        pixel_digests = np.array(digests, "S32")
        score, _, notes = score_groups(
            build_batch(self._model.metadata, names, concatenate_outputs(batches)),
            dict(enumerate(labels)),
            np.unique(pixel_digests, return_inverse=True)[1],
            self._model.find_training_images(pixel_digests),
        )
        for note in notes:
            console.print(note)
        self._notes += notes
        return score

    def _classify_listing(
        self, listing: Listing, title: str
    ) -> Iterator[tuple[list[int], np.ndarray, Outputs]]:
        """Yield the rows, pixels and outputs of each chunk's readable images."""
        preprocessing = self._model.metadata.preprocessing
        failures = {} if self._skipped is None else self._skipped
        chunks = decode_chunks(
            listing.image_sources,
            preprocessing.image_size,
            preprocessing.decoder_version,
            self._value_ranges,
        )
        start = 0
        with progress_bar(title, len(listing.names)) as advance:
            for chunk in chunks:
                readable = {}
                for row, item in enumerate(chunk, start):
                    if isinstance(item, DataError):
                        failures[listing.describe_image(row)] = str(item)
                    else:
                        readable[row] = item
                start += len(chunk)
                # After a failure that will be raised, decoding continues only to name the others.
                if readable and not (failures and self._skipped is None):
                    pixels = np.stack(list(readable.values()))
                    outputs = self._model.classify(pixels, self._hardware, use_cache=True)
                    yield list(readable), pixels, outputs
                advance(len(chunk))
        if failures and self._skipped is None:
            raise build_unreadable_error(failures, SKIP_HINT)
