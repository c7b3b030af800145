"""The content of `model.json`, which is read without torch."""

from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any

from amean import __version__
from amean.config.schema import parse_dataclass
from amean.data.images import DECODER_VERSION
from amean.errors import ConfigError, DataError
from amean.files import read_json

if TYPE_CHECKING:
    from amean.data.image_set import ImageSet
    from amean.training.run_config import RunConfig

MODEL_FORMAT = 4


@dataclass(frozen=True, kw_only=True)
class Preprocessing:
    image_size: int
    """Images are oriented, composited, and resized bilinearly to this square."""
    decoder_version: int = 1
    value_ranges: dict[str, list[float]] = field(default_factory=dict)
    """The values that become 0 and 255 in images of more than 8 bits, by sample type."""


@dataclass(frozen=True, kw_only=True)
class FeatureSpec:
    """The output of a frozen backbone, or the embeddings that a model takes."""

    feature_dim: int
    """Including the inner blocks."""
    inner_blocks: list[int]
    encoder: str
    """Empty if it is unknown, like `weights_fingerprint`."""
    weights_fingerprint: str


@dataclass(frozen=True, kw_only=True)
class UncertaintySpec:
    has_baseline: bool
    """Whether the weights include a Source-only network beside the adapted one."""
    has_partition: bool
    reject_unknown: bool = False


@dataclass(frozen=True, kw_only=True)
class ModelMetadata:
    format_version: int
    classes: list[str]
    backbone: str
    preprocessing: Preprocessing
    settings: dict[str, Any]
    seed: int
    versions: dict[str, str]
    features: FeatureSpec | None = None
    uncertainty: UncertaintySpec | None = None
    """If None, confidence is the uncalibrated softmax probability."""
    weights_sha256: str | None = None
    backbone_sha256: str | None = None
    """Of `backbone.safetensors`."""
    training_image_count: int = 0
    """The number of labelled images whose digests the weights file holds."""
    acceptance_threshold: float | None = None
    """Written by `evaluate`: the confidence from which a label is accepted."""

    @property
    def calibration(self) -> str:
        """The name of the model's entry in `calibration.json`."""
        return "frozen" if self.backbone.endswith("-frozen") else "trained"


def build_model_metadata(
    config: "RunConfig", classes: list[str], images: "ImageSet", features: FeatureSpec | None = None
) -> ModelMetadata:
    return ModelMetadata(
        format_version=MODEL_FORMAT,
        classes=classes,
        backbone=config.backbone.label,
        preprocessing=Preprocessing(
            image_size=images.size,
            decoder_version=DECODER_VERSION,
            value_ranges=images.value_ranges,
        ),
        settings=config.describe(),
        seed=config.seed,
        versions={"amean": __version__} | {name: version(name) for name in ("torch", "timm")},
        features=features,
    )


def read_metadata(directory: Path) -> ModelMetadata:
    """Read `model.json` of any format. Formats 2 and 3 have further keys in `uncertainty`."""
    for name in ("model.json", "model.safetensors"):
        if not (directory / name).is_file():
            raise DataError(f"{directory} is not a model directory: it has no {name}")
    try:
        values = read_json(directory / "model.json")
        if values["format_version"] > MODEL_FORMAT:
            raise DataError(f"{directory} was written by a newer amean: upgrade to open it")
        if spec := values.get("uncertainty"):
            values["uncertainty"] = {key: spec[key] for key in UncertaintySpec.__annotations__}
        return parse_dataclass(ModelMetadata, values, "model.json")
    except (ValueError, KeyError, TypeError, ConfigError) as error:
        raise DataError(f"the model in {directory} is damaged: {error}") from error
