"""Models of formats 1 to 3, which hold their backbone, and from format 2 an anchor-based module.

Everything here is frozen: it must keep giving the predictions that those releases gave.
"""

import math
from collections.abc import Mapping
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from amean.config.settings import Backbone
from amean.files import compute_file_digest, read_json, write_json
from amean.inference.metadata import ModelMetadata
from amean.inference.model import Activations, Model
from amean.inference.weight_files import WEIGHTS_FILE, save_weights, select_weights
from amean.networks.classifier import Classifier
from amean.networks.feature_cache import build_frozen_encoder
from amean.uncertainty.confidence import assign_confidence
from amean.uncertainty.outputs import Outputs


class LegacyModel(Model):
    def __init__(
        self,
        directory: Path,
        metadata: ModelMetadata,
        state: Mapping[str, Tensor],
        network: Classifier | None,
        baseline: Classifier | None,
    ) -> None:
        backbone = Backbone.parse(metadata.backbone)
        encoder = (
            build_frozen_encoder(backbone, with_weights=False)
            if backbone.mode == "frozen"
            else None
        )
        super().__init__(metadata, (lambda: encoder) if encoder else None, network, baseline)
        self.encoder, self._stored_values = encoder, read_json(directory / "model.json")
        weights = select_weights(state, "estimator")
        self.estimator = _AnchorEstimator(weights) if weights else None
        self.load_state_dict(state)

    def save(self, directory: Path, backbone_checksum: str | None = None) -> None:
        """In the format that it was read from."""
        save_weights(self, directory / WEIGHTS_FILE)
        checksum = compute_file_digest(directory / WEIGHTS_FILE)
        write_json(directory / "model.json", self._stored_values | {"weights_sha256": checksum})

    def compute_outputs(self, activations: Activations) -> tuple[Outputs, Tensor]:
        if self.estimator is None:
            return super().compute_outputs(activations)
        if self.baseline is None:
            activations = activations._replace(source_only_logits=activations.logits)
        elif self.encoder is None:  # the network's features came first
            features = activations.features
            activations = activations._replace(features=features.roll(features.shape[1] // 2, 1))
        return self.estimator.compute_outputs(activations)


def _compute_log_odds(probability: Tensor) -> Tensor:
    return ((probability + 0.02) / (1 - probability + 0.02)).log()


class _AnchorEstimator(nn.Module):
    def __init__(self, state: Mapping[str, Tensor]) -> None:
        super().__init__()
        for name, value in state.items():
            self.register_buffer(name, value)

    def compute_outputs(self, activations: Activations) -> tuple[Outputs, Tensor]:
        state = dict(self.named_buffers())
        features, adapted_logits, source_only_logits = activations
        powered = F.normalize(features.sign() * features.abs().sqrt())
        points = F.normalize((powered - state["projection_mean"]) @ state["projection_components"])
        similarities, indices = (points @ state["anchors"].T).topk(min(10, len(state["anchors"])))
        weights, nearest = (similarities / 0.05).softmax(1), indices[:, 0]
        is_reverted = state["anchor_reverted"][nearest]
        logits = torch.where(is_reverted[:, None] > 0, source_only_logits, adapted_logits)
        labels = logits.argmax(1)

        isolation = state["anchor_density"][indices].mean(1) - similarities.mean(1)
        unknown_logits = (weights * state["anchor_unknown_logits"][indices]).sum(1)
        unknown_logits = unknown_logits + (isolation / state["isolation_scale"] - 2).relu()
        lda_logits = F.normalize(points @ state["whitening"]) @ state["class_means"].T / 0.07
        text_logits = F.normalize(features) @ state["text_embeddings"].T + state["text_bias"]
        adapted, source_only, discriminant, zero_shot = (
            _compute_log_odds(values.softmax(1).gather(1, labels[:, None])[:, 0])
            for values in (adapted_logits, source_only_logits, lda_logits, text_logits)
        )
        votes = (state["anchor_labels"][indices] == labels[:, None]).float()
        anchor_support = votes[:, :, None] * state["anchor_opinions"][indices]
        support = _compute_log_odds(anchor_support.mean(1))
        text_weight = state["text_weight"].expand_as(adapted)
        evidence = [
            adapted,
            source_only,
            discriminant,
            text_weight * zero_shot,
            text_weight,
            _compute_log_odds(votes.mean(1)),
            support[:, 1],
            text_weight * support[:, 3],
            state["class_separation"][labels],
            state["class_log_frequency"][labels],
            torch.full_like(adapted, math.log(min(max(logits.shape[1], 4), 32))),
            _compute_log_odds(state["anchor_agreement"][nearest]),
            is_reverted.float(),
            F.softplus(unknown_logits),
            _compute_log_odds((weights * anchor_support[:, :, 0]).sum(1)),  # from format 3
        ][: len(state["coefficients"])]
        confidence = (
            torch.stack(evidence, 1) @ state["coefficients"] + state["intercept"]
        ).sigmoid()
        ranking = ((lda_logits + source_only_logits) / 2).log_softmax(1)
        return Outputs(
            labels=labels,
            probabilities=assign_confidence(ranking.scatter(1, labels[:, None], 1.0), confidence),
            source_only_labels=source_only_logits.argmax(1),
            unknown_scores=unknown_logits.sigmoid(),
            recognition=torch.ones_like(confidence),
            sub_targets=state["anchor_sub_targets"][nearest],
            embeddings=points,
            residuals=points - state["anchors"][indices].mean(1),
        ), logits
