"""Build a `Model` from stored weights. Only JSON and safetensors are read."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path

from safetensors import SafetensorError
from torch import Tensor, nn

from amean.config.settings import EMBEDDINGS, Backbone
from amean.errors import ConfigError, DataError
from amean.estimator.predictor import Predictor
from amean.inference.metadata import MODEL_FORMAT, ModelMetadata, read_metadata
from amean.inference.model import Model
from amean.inference.weight_files import BACKBONE_FILE, WEIGHTS_FILE, load_weights, select_weights
from amean.networks.build import build_classifier, build_linear_classifier
from amean.networks.classifier import Classifier
from amean.networks.feature_cache import build_frozen_encoder, compute_weights_fingerprint
from amean.uncertainty.confidence import Calibrator

_LOAD_ERRORS = (ValueError, KeyError, TypeError, RuntimeError, SafetensorError, ConfigError)


def load_model_directory(directory: Path) -> Model:
    metadata = read_metadata(directory)
    try:
        state = load_weights(directory / WEIGHTS_FILE, metadata.weights_sha256)
        if metadata.format_version < MODEL_FORMAT:
            from amean.inference.legacy import LegacyModel

            return LegacyModel(directory, metadata, state, *build_networks(metadata, state))
        backbone = Backbone.parse(metadata.backbone)
        has_encoder = backbone.mode == "frozen" and backbone != EMBEDDINGS
        return build_model(
            metadata, state, partial(_load_encoder, directory, metadata) if has_encoder else None
        )
    except _LOAD_ERRORS as error:
        raise DataError(f"the model in {directory} is damaged: {error}") from error


def build_model(
    metadata: ModelMetadata,
    state: Mapping[str, Tensor],
    load_encoder: Callable[[], nn.Module] | None,
) -> Model:
    predictor, calibrator = (select_weights(state, name) for name in ("predictor", "calibrator"))
    model = Model(
        metadata,
        load_encoder,
        *build_networks(metadata, state),
        Predictor(predictor) if predictor else None,
        Calibrator(calibrator) if calibrator else None,
    )
    model.load_state_dict(state)
    return model


def build_networks(
    metadata: ModelMetadata, state: Mapping[str, Tensor]
) -> tuple[Classifier | None, Classifier | None]:
    """The untrained network and baseline, where `state` has their weights."""
    backbone, class_count = Backbone.parse(metadata.backbone), len(metadata.classes)

    def build_untrained(name: str) -> Classifier | None:
        if not (weights := select_weights(state, name)):
            return None
        if name == "network" and metadata.settings.get("method") == "zero_shot":
            return build_linear_classifier(*weights["head.weight"].shape)
        feature_dim = weights["extractor.1.weight"].shape[1] if backbone.mode == "frozen" else 0
        return build_classifier(backbone, class_count, feature_dim, with_weights=False)

    return build_untrained("network"), build_untrained("baseline")


def _load_encoder(directory: Path, metadata: ModelMetadata) -> nn.Module:
    """Without `backbone.safetensors`, as in an MLflow run, the published weights are loaded."""
    backbone, spec = Backbone.parse(metadata.backbone), metadata.features
    assert spec is not None
    build_encoder = partial(build_frozen_encoder, backbone, inner_blocks=spec.inner_blocks)
    if not (directory / BACKBONE_FILE).is_file():
        with suppress(DataError):  # the backbone has no published weights, or they are out of reach
            if compute_weights_fingerprint(backbone) == spec.weights_fingerprint:
                return build_encoder()
        raise DataError(f"the model in {directory} is incomplete: it has no {BACKBONE_FILE}")
    encoder = build_encoder(with_weights=False)
    try:
        encoder.load_state_dict(load_weights(directory / BACKBONE_FILE, metadata.backbone_sha256))
    except _LOAD_ERRORS as error:
        raise DataError(f"the model in {directory} is damaged: {error}") from error
    return encoder
