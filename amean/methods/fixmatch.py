"""FixMatch (Sohn et al., 2020): fit confident predictions on strongly augmented target images."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from amean.config.defaults import load_defaults
from amean.config.schema import Fraction, Weight
from amean.config.settings import Recipe
from amean.data.sampling import Batch
from amean.losses.domain import compute_linear_warmup
from amean.methods.base import AdaptationMethod, Player, Terms, Update, target_half
from amean.networks.average import create_frozen_copy, update_ema
from amean.networks.classifier import Classifier, Output, use_eval_mode


@dataclass(frozen=True, kw_only=True)
class Settings:
    pseudo_label_weight: Weight = 1.0
    """The weight of the cross-entropy with the pseudo-labels."""
    threshold: Fraction = 0.95
    """The smallest predicted probability at which an image has a pseudo-label."""
    warmup: Fraction = 0.0
    """The fraction of adaptation steps over which the weight of the loss rises from zero."""
    average_decay: Fraction = 0.999
    """The decay of the moving average of the weights, which is the evaluated network."""


class FixMatch(AdaptationMethod[Settings]):
    capturable = True

    @classmethod
    def defaults(cls, recipe: Recipe) -> Settings:
        return load_defaults(Settings, "fixmatch", recipe)

    def build(self) -> None:
        self.average = create_frozen_copy(self.network)

    def players(self) -> dict[str, Player]:
        return {"all": Player([self.network])}

    def target_view(self, stored: Tensor) -> Tensor:
        return self.context.apply_consistency_augmentation(stored)

    def losses(self, batch: Batch, output: Output) -> Terms:
        """mean_i [max_c q_ic >= threshold] CE(logits_i, argmax_c q_ic), q on unaugmented images."""
        s, images = self.settings, self.context.task.target.gather_samples(batch.target_index)
        with torch.no_grad(), use_eval_mode(self.network):
            logits = self.network(self.network.inputs(images)).logits
        confidence, pseudo_labels = logits.softmax(dim=1).max(dim=1)
        losses = F.cross_entropy(target_half(output.logits), pseudo_labels, reduction="none")
        weight = s.pseudo_label_weight * compute_linear_warmup(batch.progress, s.warmup)
        return {"pseudo_label": weight * (losses * (confidence >= s.threshold)).mean()}

    def updates(self, batch: Batch) -> Iterator[Update]:
        yield from super().updates(batch)
        update_ema(self.average, self.network, self.settings.average_decay, batch.step)

    def predictor(self, step: int) -> Classifier:
        return self.average


METHOD = FixMatch
