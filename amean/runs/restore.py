"""Load a model from a directory, an MLflow run ID or an MLflow URI."""

import os
import re
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file

from amean.config.schema import parse_dataclass
from amean.config.settings import Backbone
from amean.errors import AmeanError, DataError
from amean.files import compute_file_digest, read_json
from amean.inference.loading import build_model, load_model_directory
from amean.inference.metadata import MODEL_FORMAT, FeatureSpec, ModelMetadata
from amean.inference.model import Model
from amean.inference.weight_files import BACKBONE_FILE
from amean.networks.feature_cache import build_frozen_encoder, compute_weights_fingerprint
from amean.runs import project
from amean.runs.project import RECORD_FILE, WEIGHTS_FILE


def load_model(reference: str | os.PathLike[str]) -> Model:
    """Load the model that `reference` names.

    Args:
        reference: a directory from `adapt`, from `export --mlflow` or of a pipeline run; an MLflow
            run ID; or a `models:/` or `runs:/` URI.
    """
    text = os.fspath(reference)
    if not os.path.exists(text):
        if re.fullmatch("[0-9a-f]{32}", text):
            return _load_run(text)
        if text.startswith(("models:/", "runs:/")):
            return _load_uri(text)
    return _load_directory(Path(text))


def _load_directory(directory: Path) -> Model:
    if (directory / "MLmodel").exists():
        return load_model_directory(directory / "data" / "model")
    return (
        _load_record(directory)
        if (directory / RECORD_FILE).exists()
        else load_model_directory(directory)
    )


def _load_record(directory: Path) -> Model:
    """A pipeline run stores no frozen backbone, so that is loaded from its origin."""
    record = read_json(directory / RECORD_FILE)
    metadata = parse_dataclass(ModelMetadata, record["model"], "model")
    backbone = replace(Backbone.parse(metadata.backbone), weights=record["weights"]["file"])
    frozen = backbone.mode == "frozen"
    fingerprint = compute_weights_fingerprint(backbone) if frozen else ""
    if frozen and record["weights"]["digest"] not in ("published", fingerprint):
        origin = backbone.weights or f"the published {backbone.name}"
        raise AmeanError(f"{origin} is not the file that {directory} was trained with")
    digest = compute_file_digest(directory / WEIGHTS_FILE)
    if record.get("network_digest", digest) != digest:
        raise DataError(f"{directory / WEIGHTS_FILE} is damaged: its checksum is not the record's")
    try:
        weights = load_file(directory / WEIGHTS_FILE)
        state = {k if k.startswith("predictor.") else f"network.{k}": v for k, v in weights.items()}
        spec = metadata.features
        if frozen and spec is None:  # a run of an earlier release, which has no inner blocks
            first_layer = weights.get(
                "extractor.1.weight", weights.get("head.weight", torch.empty(0))
            )
            spec = FeatureSpec(
                feature_dim=first_layer.shape[-1],
                inner_blocks=[],
                encoder=backbone.label,
                weights_fingerprint=fingerprint,
            )
        load_encoder = (
            partial(build_frozen_encoder, backbone, inner_blocks=spec.inner_blocks)
            if spec
            else None
        )
        return build_model(
            replace(metadata, format_version=MODEL_FORMAT, features=spec), state, load_encoder
        )
    except (SafetensorError, RuntimeError, KeyError) as error:
        raise DataError(f"{directory / WEIGHTS_FILE} is damaged: {error}") from error


def _load_run(run_id: str) -> Model:
    """Prefer the run's local files to the download of its `model` artifact."""
    from amean.runs.mlflow_store import open_existing_store

    client = open_existing_store()
    tags = client.get_run(run_id).data.tags
    if "key" in tags and (project.get_run_directory(tags["key"]) / RECORD_FILE).exists():
        return _load_record(project.get_run_directory(tags["key"]))
    if not client.list_artifacts(run_id, "model"):
        raise AmeanError(f"run {run_id} has no stored model: name a model directory instead")
    return _load_uri(f"runs:/{run_id}/model")


def _load_uri(uri: str) -> Model:
    from amean.runs.mlflow_store import open_existing_store

    with TemporaryDirectory(ignore_cleanup_errors=True) as directory:
        path = open_existing_store().download_uri(uri, Path(directory))
        model = _load_directory(path)
        if model.load_encoder and any(path.rglob(BACKBONE_FILE)):
            model.load_encoder()  # before its file is deleted
        return model
