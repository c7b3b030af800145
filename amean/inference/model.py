"""A complete model, from pixels or embeddings to calibrated predictions."""

from collections.abc import Callable
from dataclasses import asdict, replace
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from amean.config.settings import EMBEDDINGS, Backbone
from amean.data.image_set import ImageSet, compute_pixel_digest
from amean.errors import DataError
from amean.estimator.predictor import Predictor, Scores
from amean.files import compute_digest, compute_file_digest, write_json
from amean.hardware import Hardware
from amean.inference.metadata import ModelMetadata
from amean.inference.weight_files import (
    BACKBONE_FILE,
    WEIGHTS_FILE,
    save_weights,
    write_backbone_file,
)
from amean.networks.classifier import Classifier
from amean.networks.feature_cache import apply_in_batches, load_frozen_features
from amean.uncertainty.confidence import Calibrator
from amean.uncertainty.outputs import Outputs

_NEAR_TIE_MARGIN = 0.5
"""A difference of logits that bf16 rounding could reverse."""
_MAX_TRAINED_FEATURE_DIM = 1024


class Activations(NamedTuple):
    features: Tensor
    """(N, D): a frozen backbone's features, or else those of the baseline and the network."""
    logits: Tensor
    """(N, C) of the network. (N, 0) if there is none."""
    source_only_logits: Tensor
    """(N, C) of the baseline. (N, 0) if there is none."""


class Model(nn.Module):
    """Maps features to `Outputs` under a frozen backbone, and else (N, S, S, 3) uint8 images.

    The label is that of `network` or, without one, of `predictor`, which is the estimator's state.
    `baseline` is the Source-only network. Under a frozen backbone, `predictor` has that role.
    """

    training_digests: Tensor | None

    def __init__(
        self,
        metadata: ModelMetadata,
        load_encoder: Callable[[], nn.Module] | None,
        network: Classifier | None = None,
        baseline: Classifier | None = None,
        predictor: Predictor | None = None,
        calibrator: Calibrator | None = None,
    ) -> None:
        """`load_encoder` builds the frozen backbone, and is called only when it is needed."""
        super().__init__()
        self.metadata, self.backbone = metadata, Backbone.parse(metadata.backbone)
        self.load_encoder = cache(load_encoder) if load_encoder else None
        self.network, self.baseline = network, baseline
        self.predictor, self.calibrator = predictor, calibrator
        count = metadata.training_image_count
        self.register_buffer("training_digests", torch.zeros(count).long() if count else None)
        self.requires_grad_(False).eval()

    @property
    def takes_embeddings(self) -> bool:
        """Whether the model has no backbone, and so cannot classify images."""
        return self.backbone.name == EMBEDDINGS.name

    def save(self, directory: Path, backbone_checksum: str | None = None) -> None:
        """`backbone_checksum` is that of a backbone file that is kept, and so is not written."""
        save_weights(self, directory / WEIGHTS_FILE)
        checksum = compute_file_digest(directory / WEIGHTS_FILE)
        if not backbone_checksum and self.load_encoder and (features := self.metadata.features):
            key = compute_digest(features.encoder, features.weights_fingerprint)
            backbone_checksum = write_backbone_file(
                directory / BACKBONE_FILE, key, self.load_encoder
            )
        metadata = replace(
            self.metadata, weights_sha256=checksum, backbone_sha256=backbone_checksum
        )
        write_json(directory / "model.json", asdict(metadata))

    def record_training_images(self, digests: np.ndarray) -> None:
        """Store 60 bits of each labelled image's pixel digest, so that scores can exclude it."""
        self.training_digests = _truncate_digests(digests).unique()
        self.metadata = replace(self.metadata, training_image_count=len(self.training_digests))

    def find_training_images(self, digests: np.ndarray) -> np.ndarray:
        """A mask of the pixel `digests` that belong to labelled training images."""
        if self.training_digests is None:
            return np.zeros(len(digests), dtype=bool)
        return torch.isin(_truncate_digests(digests), self.training_digests.cpu()).numpy()

    def forward(self, inputs: Tensor) -> Outputs:
        return self.compute_outputs(self.apply_networks(inputs))[0]

    def apply_networks(self, inputs: Tensor) -> Activations:
        is_frozen, spec = self.backbone.mode == "frozen", self.metadata.features
        primary = inputs[:, : spec.feature_dim // (1 + len(spec.inner_blocks))] if spec else inputs
        outputs = [n(n.inputs(primary)) if n else None for n in (self.network, self.baseline)]
        features = (
            inputs
            if is_frozen
            else torch.cat([_pool_features(o.features) for o in reversed(outputs) if o], 1)
        )
        return Activations(features, *(o.logits if o else features[:, :0] for o in outputs))

    def compute_scores(self, activations: Activations) -> Scores:
        """The estimator's scores, with the baseline's logits if there is one."""
        assert self.predictor is not None
        scores: Scores = self.predictor(activations.features)
        if self.baseline is None:
            return scores
        return scores._replace(source_only_logits=activations.source_only_logits)

    def compute_outputs(self, activations: Activations) -> tuple[Outputs, Tensor]:
        """The outputs, and the (N, C) logits that decide the label."""
        scores = self.compute_scores(activations) if self.predictor else None
        logits = scores.logits if scores and self.network is None else activations.logits
        if scores is None or self.calibrator is None:
            labels, zeros = logits.argmax(1), torch.zeros_like(logits[:, :1])
            extras = labels, zeros[:, 0], 1 + zeros[:, 0], 0 * labels, zeros, zeros
            return Outputs(labels, logits.softmax(1), *extras), logits
        probabilities = self.calibrator(logits, scores)
        is_baseline = self.metadata.settings["method"] == "source_only" and self.baseline is None
        return Outputs(
            labels=probabilities.argmax(1),
            probabilities=probabilities,
            source_only_labels=(logits if is_baseline else scores.source_only_logits).argmax(1),
            unknown_scores=scores.unknown_scores,
            recognition=scores.recognition,
            sub_targets=scores.sub_targets,
            embeddings=scores.embeddings,
            residuals=scores.residuals,
        ), logits

    @torch.no_grad()
    def compute_activations(
        self, samples: np.ndarray, hardware: Hardware, *, use_cache: bool = False
    ) -> Activations:
        """On the device, for (N, S, S, 3) images, or for (N, D) features of the backbone."""
        if self.backbone.mode != "frozen":
            packed = apply_in_batches(_PackedNetworks(self), torch.from_numpy(samples), hardware)
            class_count = len(self.metadata.classes)
            logit_count = class_count * (1 if self.baseline is None else 2)
            features, logits = packed.to(hardware.device).tensor_split([-logit_count], dim=1)
            return Activations(features, *logits.tensor_split([class_count], dim=1))
        if samples.ndim == 2:
            return self.apply_networks(torch.from_numpy(samples).to(hardware.device))
        assert self.load_encoder is not None
        if use_cache and (spec := self.metadata.features):
            digests = np.array([compute_pixel_digest(pixels) for pixels in samples], "S32")
            cached = load_frozen_features(
                ImageSet(samples, digests),
                self.backbone,
                hardware,
                self.load_encoder,
                weights_fingerprint=spec.weights_fingerprint,
                inner_blocks=spec.inner_blocks,
                show_progress=False,
            )
            return self.compute_activations(cached, hardware)
        encoder = hardware.move_module(self.load_encoder())
        features = apply_in_batches(encoder, torch.from_numpy(samples), hardware)
        return self.apply_networks(features.to(hardware.device))

    @torch.no_grad()
    def classify(
        self,
        samples: np.ndarray,
        hardware: Hardware,
        *,
        use_cache: bool = False,
        load_images: Callable[[np.ndarray], np.ndarray] | None = None,
    ) -> Outputs:
        """On the host. Near ties are recomputed in fp32, so labels do not depend on precision.

        Args:
            load_images: where `samples` are features, returns the images that a mask selects.
        """
        activations = self.compute_activations(samples, hardware, use_cache=use_cache)
        outputs, logits = self.compute_outputs(activations)
        if not logits.isfinite().all():
            raise DataError("the model is damaged: its outputs are not finite")
        outputs = Outputs(*(values.cpu() for values in outputs))
        load_images = samples.__getitem__ if samples.ndim > 2 else load_images
        if hardware.bf16 and load_images:
            first, second = logits.cpu().topk(2).values.T
            if (is_near_tie := first - second < _NEAR_TIE_MARGIN).any():
                fp32 = Hardware(hardware.device, bf16=False)
                exact = self.classify(load_images(is_near_tie.numpy()), fp32, use_cache=use_cache)
                pairs = zip(outputs, exact, strict=True)
                return Outputs(*(old.index_put((is_near_tie,), new) for old, new in pairs))
        return outputs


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
