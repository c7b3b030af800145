"""`amean predict`: label a batch with a stored model, a chunk at a time, and test it for drift."""

import os
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path

import numpy as np
import torch

from amean.commands.inputs import SKIP_HINT, TargetLabels, list_target_labels
from amean.commands.output import require_writable_output
from amean.config.schema import validate_value
from amean.config.settings import Precision
from amean.data.frames import describe_origin
from amean.data.image_set import build_unreadable_error, compute_pixel_digest, decode_chunks
from amean.data.listing import Images, Listing, list_images
from amean.data.value_ranges import measure_value_ranges
from amean.errors import DataError
from amean.evaluation.sample import SampleScore
from amean.hardware import Hardware, choose_hardware
from amean.inference.batch import build_batch
from amean.inference.model import Model
from amean.inference.predictions import Prediction, build_predictions
from amean.inference.scoring import score_groups
from amean.inference.summary import Summary, summarize_outputs
from amean.progress import console, progress_bar
from amean.reporting.adaptation import write_batch_page
from amean.reporting.verdict import build_batch_verdict
from amean.runs.restore import load_model
from amean.uncertainty.drift import DriftDetector
from amean.uncertainty.estimator import Outputs, concatenate_batches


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
    hardware = choose_hardware(device, validate_value(Precision, precision, "precision"))
    if report is not None:
        require_writable_output(Path(report), overwrite, directory=False)
    listing = list_images(images, labelled=False)
    loaded = hardware.move_module(load_model(model))
    sample = None
    if labels is not None:
        sample = list_target_labels(
            labels, images, listing, loaded.description.classes, new_classes
        )
    report_file = None if report is None else Path(report)
    arguments = os.fspath(model), describe_origin(images, "NEW_IMAGES")
    return PredictionStream(loaded, hardware, listing, sample, report_file, skipped, arguments)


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
        model_ranges = model.description.preprocessing.value_ranges
        self._value_ranges = measure_value_ranges(listing.image_sources, model_ranges)
        self._summary: Summary | None = None
        self._predictions = self._generate_predictions()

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
        for positions, _, outputs in self._classify_listing(listing, "Predicting"):
            chunk_names = [listing.names[position] for position in positions]
            yield from build_predictions(model.description, chunk_names, outputs)
            detector.update(outputs)
            names += chunk_names
            image_sources += [listing.image_sources[position] for position in positions]
            batches.append(outputs.drop_details(keep_embeddings=self._report_file is not None))
        if not batches:
            return
        outputs = concatenate_batches(batches)
        drift = detector.compute_drift() if model.estimator else None
        self._summary = summarize_outputs(model.description, outputs, self._score_sample(), drift)
        if drift and drift.detected:
            console.print(drift.describe())
        if self._report_file:
            write_batch_page(
                self._report_file,
                build_batch(model.description, names, outputs),
                image_sources,
                model.description.preprocessing.decoder_version,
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
        for positions, pixels, outputs in self._classify_listing(sample, "Scoring"):
            names += [sample.names[position] for position in positions]
            labels += [sample.labels[position] for position in positions]
            digests += map(compute_pixel_digest, pixels)
            batches.append(outputs.drop_details(keep_embeddings=False))
        if not batches:
            raise DataError("none of the images of --labels can be read")
        pixel_digests = np.array(digests, "S32")
        score, _, notes = score_groups(
            build_batch(self._model.description, names, concatenate_batches(batches)),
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
        """Yield the positions, pixels and outputs of each chunk's readable images."""
        preprocessing = self._model.description.preprocessing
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
                for position, item in enumerate(chunk, start):
                    if isinstance(item, DataError):
                        failures[listing.describe_image(position)] = str(item)
                    else:
                        readable[position] = item
                start += len(chunk)
                # After a failure that will be raised, decoding continues only to name the others.
                if readable and not (failures and self._skipped is None):
                    pixels = np.stack(list(readable.values()))
                    outputs = self._model.classify(torch.from_numpy(pixels), self._hardware)
                    yield list(readable), pixels, outputs
                advance(len(chunk))
        if failures and self._skipped is None:
            raise build_unreadable_error(failures, SKIP_HINT)
