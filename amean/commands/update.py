"""`amean update`: refit a model with further labels or images, from what its directory stores."""

import os
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import numpy as np

from amean.commands import output
from amean.commands.checkpoint_directory import open_checkpoint_directory
from amean.commands.fit_inputs import build_training_data, classify_inputs, configure_run
from amean.commands.inputs import DecodedListing, Inputs
from amean.commands.label_lists import TargetLabels
from amean.commands.request import Request
from amean.commands.result_state import ResultState, load_state
from amean.commands.results import Adaptation, write_results
from amean.commands.temporary_files import open_temporary_directory
from amean.commands.update_images import ImageStore
from amean.commands.update_inputs import Image, MergedInputs, merge_inputs
from amean.config.schema import validate_value
from amean.config.settings import Precision
from amean.data.image_set import ImageSet
from amean.data.listing import Images, list_images
from amean.hardware import choose_hardware
from amean.inference.loading import load_model_directory
from amean.inference.weight_files import BACKBONE_FILE
from amean.runs.model_fitting import ModelFitter

_PATH_SAMPLE_SIZE = 200


def update(
    directory: str | os.PathLike[str],
    images: Images | None = None,
    *,
    out: str | os.PathLike[str],
    train_labels: TargetLabels | None = None,
    new_classes: Sequence[str] = (),
    device: str = "auto",
    precision: Precision = "auto",
    skip_unreadable: bool = False,
    overwrite: bool = False,
) -> Adaptation:
    """Fit the model in `directory` again, with its settings and labels, and write it to `out`.

    A frozen backbone needs none of the earlier images. One that trains reads them all again.

    Args:
        images: images to add to the target. One that it has already is taken to have moved.
        out: it may be `directory` itself, without `overwrite`.
        train_labels: labelled target images. They correct earlier labels of the same pixels.
        new_classes: the classes in `train_labels` that the model lacks.
    """
    directory, out = Path(directory), Path(out)
    state = load_state(directory)
    is_in_place = out.exists() and out.samefile(directory)
    output.require_writable_output(out, overwrite or is_in_place, directory=True)
    hardware = choose_hardware(device, validate_value(Precision, precision, "precision"))
    model = load_model_directory(directory)
    listing = None if images is None else list_images(images, labelled=False)
    prefix = Path(images).resolve().stem if isinstance(images, str | os.PathLike) else "new"
    with ExitStack() as stack:
        temporary_directory = stack.enter_context(open_temporary_directory())
        store = ImageStore(directory, state, model, hardware, temporary_directory, skip_unreadable)
        merged = merge_inputs(state, listing, prefix, train_labels, new_classes, store.add_images)
        target_digests = {image.digest for image in merged.target}
        others = [image for image in merged.train_labels if image.digest not in target_digests]
        all_images = [*merged.source, *merged.target, *others]
        inputs = _build_inputs(state, merged, all_images, store.build_image_set(all_images))
        inputs.skipped.update(store.skipped)
        inputs.notes.extend(listing.notes if listing else [])

        options = state.options
        backbone = replace(model.backbone, weights=options["weights"])
        request = Request(
            options["method"], backbone, False, options["seed"], options["settings"], {}
        )
        config = configure_run(request, backbone, inputs, hardware)
        data = build_training_data(inputs, options["class_descriptions"])
        fitter = ModelFitter(config, data, hardware, previous_model=model)
        checkpoints = temporary_directory
        if not config.uses_estimator:
            checkpoints = stack.enter_context(
                open_checkpoint_directory(config, data.fingerprint, hardware)
            )
        fitted = fitter.fit_model(checkpoints, reject_unknown=options["reject_unknown"])
        keeps_backbone = is_in_place and (directory / BACKBONE_FILE).is_file()
        stale_names = set(output.OWN_FILES) - ({BACKBONE_FILE} if keeps_backbone else set())
        with output.stage_output(out, overwrite or is_in_place, stale_names) as staging_directory:
            checksum = model.metadata.backbone_sha256 if keeps_backbone else None
            fitted.model.save(staging_directory, backbone_checksum=checksum)
            fit = classify_inputs(inputs, fitter, fitted)
            image_sources = [image.image_source for image in all_images]
            return write_results(out, staging_directory, inputs, image_sources, fit, options, state)


def _build_inputs(
    state: ResultState, merged: MergedInputs, all_images: list[Image], image_set: ImageSet
) -> Inputs:
    """`all_images` are the source's, the target's, and the other labelled ones."""
    source_size = len(merged.source)
    indices = {image.digest: index for index, image in enumerate(all_images)}
    target = DecodedListing(
        source_size + np.arange(len(merged.target)), [image.name for image in merged.target], []
    )
    labeled, train_labels = merged.train_labels, None
    if labeled:
        train_labels = DecodedListing(
            np.array([indices[image.digest] for image in labeled]),
            [image.name for image in labeled],
            [image.label for image in labeled],
        )
    notes = list(merged.notes)
    sample = merged.target[:: len(merged.target) // _PATH_SAMPLE_SIZE + 1]
    files = (image.image_source for image in sample)
    if missing := next((f for f in files if isinstance(f, Path) and not f.exists()), None):
        notes.append(
            f"Some images, such as {missing}, have moved and cannot be shown: pass their new "
            "directory to `amean update` as NEW_IMAGES"
        )
    if state.summary.certificate and state.summary.certificate.threshold is not None:
        notes.append("The refitted model has no acceptance threshold: run `amean evaluate` again")
    return Inputs(
        images=image_set,
        source=replace(state.source, indices=np.arange(source_size)),
        target=target,
        sample=None,
        classes=sorted({*state.source.labels, *(image.label for image in labeled)}),
        skipped={},
        notes=notes,
        train_labels=train_labels,
        embedding_spec=state.embedding_spec,
    )
