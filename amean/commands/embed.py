"""`amean embed`: write the features of a frozen backbone as a Parquet table."""

import os
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from filelock import FileLock, Timeout

from amean.commands import auto_config
from amean.commands.embedding_shards import (
    EmbeddingJob,
    EncoderSpec,
    Shard,
    list_shards,
    load_encoder,
    run_embedding_job,
)
from amean.commands.inputs import SKIP_HINT
from amean.commands.output import require_writable_output, write_skipped
from amean.config.schema import Range, parse_dataclass
from amean.config.settings import SMALL_NETWORKS, Backbone, Precision
from amean.data.embeddings import EmbeddingTable, read_value_ranges, write_embeddings
from amean.data.frames import describe_origin, is_frame
from amean.data.image_set import build_unreadable_error
from amean.data.listing import Images, LabeledImages, Listing, PathLike, list_images
from amean.data.value_ranges import describe_value_ranges, measure_value_ranges
from amean.errors import AmeanError, ConfigError, DataError
from amean.executors.dispatch import choose_job_hardware, submit_jobs
from amean.files import compute_digest
from amean.hardware import Hardware
from amean.networks import siglip
from amean.networks.feature_cache import compute_weights_fingerprint, get_inner_blocks
from amean.networks.pretrained import validate_backbone
from amean.progress import console, progress_bar

_SHARDS_PER_SLURM_JOB = 32


@dataclass(frozen=True)
class EmbedResult:
    file: Path
    row_count: int
    skipped: dict[str, str]
    """The reason for each unreadable image."""

    def to_pandas(self) -> Any:
        import pandas as pd

        return pd.read_parquet(self.file)


@dataclass(frozen=True)
class _ExecutionOptions:
    device: str
    precision: Precision
    workers: Annotated[int, Range(1, 1024)] | Literal["auto"] | None
    executor: Literal["local", "slurm"]
    slurm: dict[str, Any]


def embed(
    images: Images | LabeledImages,
    out: PathLike,
    *,
    backbone: str | None = None,
    weights: PathLike | None = None,
    scale_from: PathLike | None = None,
    device: str = "auto",
    precision: Precision = "auto",
    workers: int | Literal["auto"] | None = None,
    executor: Literal["local", "slurm"] = "local",
    slurm: Mapping[str, object] | None = None,
    skip_unreadable: bool = False,
    overwrite: bool = False,
) -> EmbedResult:
    """Write a row per image to the Parquet file `out`. An interrupted call resumes when repeated.

    Args:
        images: any input of `adapt`. Its labels, if it has any, become the column `label`.
        backbone, weights: a pretrained backbone, as for `adapt`.
        scale_from: an earlier output, whose scale for images of more than 8 bits is reused.
        workers: concurrent jobs; `auto` is one per core or GPU. None is no worker process or, on
            Slurm, `auto`.
        slurm: options of submitit's `SlurmExecutor`.
    """
    values: dict[str, object] = {"device": device, "precision": precision, "workers": workers}
    values |= {"executor": executor, "slurm": dict(slurm or {})}
    options, out = parse_dataclass(_ExecutionOptions, values, ""), Path(out)
    if slurm and executor != "slurm":
        raise ConfigError("--slurm needs --executor slurm")
    if out.suffix != ".parquet":
        raise ConfigError(f"--out: expected a name that ends in .parquet, got {out}")
    require_writable_output(out, overwrite, directory=False)
    hardware = choose_job_hardware(options)
    selected = _choose_backbone(backbone, weights, hardware)
    listing = _list_with_optional_labels(images)
    if listing.embedding_spec:
        raise DataError(f"{describe_origin(images)} has embeddings: expected images")
    fixed_ranges = None if scale_from is None else read_value_ranges(Path(scale_from))
    value_ranges = measure_value_ranges(listing.image_sources, fixed_ranges)
    for note in (*listing.notes, *describe_value_ranges(value_ranges)):
        console.print(note)
    fingerprint = compute_weights_fingerprint(selected)
    spec = EncoderSpec(selected, fingerprint, hardware.precision, value_ranges)
    with _open_shard_directory(out) as directory:
        shards = list_shards(listing.image_sources, spec, directory)
        _compute_shards([shard for shard in shards if not shard.is_complete()], spec, options)
        failures = {i: reason for shard in shards for i, reason in shard.read_failures().items()}
        skipped = {listing.describe_image(index): reason for index, reason in failures.items()}
        if len(failures) == len(listing.names):
            raise build_unreadable_error(skipped, "No image is left.")
        if failures and not skip_unreadable:
            raise build_unreadable_error(skipped, SKIP_HINT)
        require_writable_output(out, overwrite, directory=False)
        write_embeddings(out, _read_shards(shards, listing, spec))
        if skipped:
            write_skipped(out.with_suffix(".skipped.csv"), skipped)
        elif overwrite:
            out.with_suffix(".skipped.csv").unlink(missing_ok=True)
    return EmbedResult(out, len(listing.names) - len(failures), skipped)


def _choose_backbone(name: str | None, weights: PathLike | None, hardware: Hardware) -> Backbone:
    if name in SMALL_NETWORKS:
        raise ConfigError(f"backbone: {name} has no pretrained weights, and so no embeddings")
    if name is None and weights is None:
        return auto_config.get_default_pretrained(hardware)
    backbone = auto_config.choose_backbone(
        name, True, Path(weights).absolute() if weights else None, []
    )
    if backbone.name not in siglip.IMAGE_SIZES:
        validate_backbone(backbone)
    return backbone


def _list_with_optional_labels(images: Images | LabeledImages) -> Listing:
    try:
        return list_images(images, labelled=True)
    except DataError as error:
        if isinstance(images, tuple) and len(images) == 2:  # (images, labels)
            raise
        listing = list_images(images, labelled=False)
        if len(listing.names) > 1 and (isinstance(images, str | os.PathLike) or is_frame(images)):
            console.print(f"Writing no label column: {error}")
        return listing


@contextmanager
def _open_shard_directory(out: Path) -> Iterator[Path]:
    """Beside `out`, where a cluster's nodes reach it. It is removed when the block succeeds."""
    directory = out.absolute().with_name(f".{out.name}.shards")
    directory.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(directory / "lock").acquire(blocking=False)
    except Timeout:
        raise AmeanError(f"another process is writing {out}") from None
    with lock:
        yield directory
        shutil.rmtree(directory, ignore_errors=True)


def _compute_shards(shards: Sequence[Shard], spec: EncoderSpec, options: _ExecutionOptions) -> None:
    size = _SHARDS_PER_SLURM_JOB if options.executor == "slurm" else 1
    jobs = [EmbeddingJob(spec, shards[i : i + size]) for i in range(0, len(shards), size)]
    title = f"Embeddings of {spec.backbone.name}"
    try:
        with progress_bar(title, sum(job.image_count for job in jobs)) as advance:
            if options.executor == "local" and options.workers is None:
                for job in jobs:
                    run_embedding_job(job, options.device, advance)
            elif jobs:
                load_encoder(spec.backbone, spec.weights_fingerprint)  # downloads once, not per job
                load_encoder.cache_clear()
                arguments = (jobs, options.workers or "auto", advance)
                for _, error in submit_jobs(
                    options, None, run_embedding_job, *arguments, lambda job: job.image_count
                ):
                    if error:
                        raise error
    finally:
        load_encoder.cache_clear()


def _read_shards(
    shards: Sequence[Shard], listing: Listing, spec: EncoderSpec
) -> Iterator[EmbeddingTable]:
    fingerprint = spec.weights_fingerprint
    if spec.value_ranges:
        fingerprint = compute_digest(fingerprint, spec.value_ranges)
    for shard in shards:
        failures, stop = shard.read_failures(), shard.start + len(shard.image_sources)
        if indices := [index for index in range(shard.start, stop) if index not in failures]:
            yield EmbeddingTable(
                [listing.names[index] for index in indices],
                shard.read_vectors(),
                [listing.labels[index] for index in indices] if listing.labels else None,
                get_inner_blocks(spec.backbone),
                spec.backbone.label,
                fingerprint,
                spec.value_ranges,
            )
