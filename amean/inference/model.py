"""A complete model, from pixels to calibrated predictions, and its two files."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, field, replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import Tensor, nn
from torch.nn import functional as F

from amean import __version__
from amean.config.schema import parse_dataclass
from amean.config.settings import Backbone
from amean.data.image_set import ImageSet
from amean.data.images import DECODER_VERSION
from amean.errors import ConfigError, DataError
from amean.files import compute_file_digest, read_json, write_atomically, write_json
from amean.hardware import Hardware
from amean.networks.build import build_classifier, build_linear_classifier
from amean.networks.classifier import Classifier
from amean.networks.feature_cache import apply_in_batches, build_frozen_encoder
from amean.training.run_config import RunConfig
from amean.uncertainty.estimator import Activations, EstimatorSpec, Outputs, UncertaintyEstimator

_NEAR_TIE_MARGIN = 0.5
"""A difference of logits that bf16 rounding could reverse."""
_MAX_TRAINED_FEATURE_DIM = 1024
MODEL_FORMAT = 3
"""Earlier formats lack fields that have defaults, here and in `EstimatorSpec`."""


@dataclass(frozen=True, kw_only=True)
class Preprocessing:
    image_size: int
    """Images are oriented, composited, and resized bilinearly to this square."""
    decoder_version: int = 1
    value_ranges: dict[str, list[float]] = field(default_factory=dict)
    """The values that become 0 and 255 in images of more than 8 bits, by sample type."""


@dataclass(frozen=True, kw_only=True)
class ModelMetadata:
    format_version: int
    classes: list[str]
    backbone: str
    preprocessing: Preprocessing
    settings: dict[str, Any]
    seed: int
    versions: dict[str, str]
    uncertainty: EstimatorSpec | None = None
    """Without an estimator, confidence is the uncalibrated softmax probability."""
    weights_sha256: str | None = None
    training_image_count: int = 0
    """The number of labelled images whose digests the weights file holds."""
    acceptance_threshold: float | None = None
    """Written by `evaluate`: the confidence from which a label is accepted."""


def build_model_metadata(config: RunConfig, classes: list[str], images: ImageSet) -> ModelMetadata:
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
    )


def save_weights(network: nn.Module, file: Path) -> None:
    """Tensors are copied, since safetensors rejects tied weights, which share memory."""
    weights = {
        name: value.to("cpu", copy=True, memory_format=torch.contiguous_format)
        for name, value in network.state_dict().items()
    }
    with write_atomically(file) as temporary:
        temporary.write_bytes(save(weights))


class Model(nn.Module):
    """Maps (N, size, size, 3) uint8 images to `Outputs`.

    `encoder` is the frozen backbone, if any, and `baseline` the Source-only network.
    """

    training_digests: Tensor | None

    def __init__(
        self,
        description: ModelMetadata,
        encoder: nn.Module,
        network: Classifier,
        baseline: Classifier | None = None,
    ) -> None:
        super().__init__()
        self.description, self.encoder, self.network = description, encoder, network
        self.baseline = baseline
        self.estimator: UncertaintyEstimator | None = None
        count = description.training_image_count
        self.register_buffer("training_digests", torch.zeros(count).long() if count else None)
        self.requires_grad_(False).eval()

    @classmethod
    def build_untrained(
        cls, description: ModelMetadata, backbone: Backbone, *, pretrained: bool
    ) -> "Model":
        """The model with untrained networks. `pretrained` loads a frozen backbone's weights."""
        encoder: nn.Module = nn.Identity()
        feature_dim, class_count, spec = 0, len(description.classes), description.uncertainty
        if backbone.mode == "frozen":
            encoder = build_frozen_encoder(backbone, with_weights=pretrained)
            feature_dim = int(encoder[-1].feature_dim)  # type: ignore[arg-type]

        def build_network() -> Classifier:
            return build_classifier(backbone, class_count, feature_dim, with_weights=False)

        is_linear = description.settings.get("method") == "zero_shot"
        network = (
            build_linear_classifier(class_count, feature_dim) if is_linear else build_network()
        )
        baseline = build_network() if spec and spec.has_baseline else None
        model = cls(description, encoder, network, baseline)
        if spec:
            model.attach_estimator(UncertaintyEstimator(spec, class_count))
        return model

    @classmethod
    def load(cls, directory: Path) -> "Model":
        """Reads JSON and safetensors only: nothing is unpickled or downloaded."""
        for name in ("model.json", "model.safetensors"):
            if not (directory / name).is_file():
                raise DataError(f"{directory} is not a model directory: it has no {name}")
        weights_file = directory / "model.safetensors"
        try:
            values = read_json(directory / "model.json")
            if values["format_version"] > MODEL_FORMAT:
                raise DataError(f"{directory} was written by a newer amean: upgrade to open it")
            description = parse_dataclass(ModelMetadata, values, "model.json")
            checksum = description.weights_sha256
            if checksum and checksum != compute_file_digest(weights_file):
                raise ValueError(f"{weights_file} does not match weights_sha256 in model.json")
            model = cls.build_untrained(
                description, Backbone.parse(description.backbone), pretrained=False
            )
            model.load_state_dict(load_file(weights_file))
        except (ValueError, KeyError, TypeError, RuntimeError, SafetensorError, ConfigError) as e:
            raise DataError(f"the model in {directory} is damaged: {e}") from e
        return model

    def save(self, directory: Path) -> None:
        save_weights(self, directory / "model.safetensors")
        checksum = compute_file_digest(directory / "model.safetensors")
        description = replace(
            self.description, format_version=MODEL_FORMAT, weights_sha256=checksum
        )
        write_json(directory / "model.json", asdict(description))

    def attach_estimator(self, estimator: UncertaintyEstimator) -> None:
        self.estimator = estimator
        self.description = replace(self.description, uncertainty=estimator.spec)

    def record_training_images(self, digests: np.ndarray) -> None:
        """Store 60 bits of each labelled image's pixel digest, so that scores can exclude it."""
        self.training_digests = _truncate_digests(digests).unique()
        count = len(self.training_digests)
        self.description = replace(self.description, training_image_count=count)

    def find_training_images(self, digests: np.ndarray) -> np.ndarray:
        """A mask of the pixel `digests` that belong to labelled training images."""
        if self.training_digests is None:
            return np.zeros(len(digests), dtype=bool)
        return torch.isin(_truncate_digests(digests), self.training_digests.cpu()).numpy()

    def forward(self, images: Tensor) -> Outputs:
        return self.compute_outputs(self.apply_networks(self.encoder(images)))

    def compute_outputs(self, activations: Activations) -> Outputs:
        if self.estimator is not None:
            outputs: Outputs = self.estimator(activations)
            return outputs
        logits = activations.logits
        labels, zeros = logits.argmax(1), torch.zeros_like(logits[:, :1])
        return Outputs(labels, logits.softmax(1), labels, zeros[:, 0], 0 * labels, zeros, zeros)

    @torch.no_grad()
    def compute_activations(self, images: Tensor, hardware: Hardware) -> Activations:
        """On the device."""
        if isinstance(self.encoder, nn.Identity):
            packed = apply_in_batches(_PackedNetworks(self), images, hardware).to(hardware.device)
            class_count = len(self.description.classes)
            return Activations(*packed.tensor_split([-2 * class_count, -class_count], dim=1))
        features = apply_in_batches(self.encoder, images, hardware)
        return self.apply_networks(features.to(hardware.device))

    def classify(self, images: Tensor, hardware: Hardware) -> Outputs:
        activations = self.compute_activations(images, hardware)
        return self.classify_activations(activations, hardware, images.__getitem__)

    @torch.no_grad()
    def classify_activations(
        self, activations: Activations, hardware: Hardware, load_images: Callable[[Tensor], Tensor]
    ) -> Outputs:
        """On the host. Near ties are recomputed in fp32, so labels do not depend on precision.

        Args:
            load_images: returns the pixels of the rows that a boolean mask selects.
        """
        logits = activations.logits
        if not logits.isfinite().all():
            raise DataError("the model is damaged: its outputs are not finite")
        if hardware.bf16:
            if self.estimator is not None:
                neighborhood = self.estimator.find_neighborhood(activations.features)
                logits = self.estimator.select_logits(activations, neighborhood)
            first, second = logits.topk(2).values.T
            if (is_near_tie := first - second < _NEAR_TIE_MARGIN).any():
                fp32 = Hardware(hardware.device, bf16=False)
                exact = self.compute_activations(load_images(is_near_tie.cpu()), fp32)
                activations = Activations(
                    *(
                        a.index_put((is_near_tie,), b)
                        for a, b in zip(activations, exact, strict=True)
                    )
                )
        return Outputs(*(values.cpu() for values in self.compute_outputs(activations)))

    def apply_networks(self, inputs: Tensor) -> Activations:
        """`inputs` are a frozen backbone's features, or else the images."""
        networks = [self.network] if self.baseline is None else [self.network, self.baseline]
        outputs = [network(network.inputs(inputs)) for network in networks]
        features = inputs
        if isinstance(self.encoder, nn.Identity):
            features = torch.cat([_pool_features(output.features) for output in outputs], dim=1)
        return Activations(features, outputs[0].logits, outputs[-1].logits)


def _truncate_digests(digests: np.ndarray) -> Tensor:
    return torch.tensor([int(digest[:15], 16) for digest in digests], dtype=torch.long)


def _pool_features(features: Tensor) -> Tensor:
    """Average a flattened channels-last feature map down to at most 1,024 dimensions."""
    if features.shape[1] <= _MAX_TRAINED_FEATURE_DIM:
        return features
    group_count = -(-features.shape[1] // _MAX_TRAINED_FEATURE_DIM)
    padded = F.pad(features, (0, -features.shape[1] % group_count))
    return torch.unflatten(padded, 1, (group_count, -1)).mean(1)


class _PackedNetworks(nn.Module):
    """A model's activations as one tensor, for `apply_in_batches`."""

    def __init__(self, model: Model) -> None:
        super().__init__()
        self.model = model

    def forward(self, images: Tensor) -> Tensor:
        return torch.cat(self.model.apply_networks(images), dim=1)
