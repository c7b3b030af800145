"""RTN (Long et al., 2016): the source classifier is the target's plus a learned residual."""

from collections.abc import Iterator
from dataclasses import dataclass

from torch import nn

from amean.config.defaults import load_defaults
from amean.config.schema import Fraction, Weight
from amean.config.settings import Recipe
from amean.data.sampling import Batch
from amean.losses.domain import compute_sigmoid_ramp
from amean.losses.mmd import Estimator, tensor_mmd
from amean.losses.prediction import compute_information_losses
from amean.methods.base import AdaptationMethod, Update, compute_class_loss, target_half


@dataclass(frozen=True, kw_only=True)
class Settings:
    mmd_weight: Weight = 1.0
    """The weight of the MMD of the outer products of features and logits."""
    mmd_ramp: Fraction = 0.0
    """The fraction of adaptation steps over which the weight of the MMD rises from zero."""
    estimator: Estimator = "unbiased"
    """The estimator of the MMD."""
    entropy_weight: Weight = 0.1
    """The weight of the target's prediction entropy."""
    diversity_weight: Weight = 0.0
    """The weight of KL(mean target prediction || uniform), against collapse to few classes."""
    entropy_ramp: Fraction = 1.0
    """The fraction of adaptation steps over which the entropy and diversity weights rise."""


class Rtn(AdaptationMethod[Settings]):
    capturable = True

    @classmethod
    def defaults(cls, recipe: Recipe) -> Settings:
        return load_defaults(Settings, "rtn", recipe)

    def build(self) -> None:
        first, second = (
            nn.Linear(self.network.class_count, self.network.class_count) for _ in range(2)
        )
        for layer in (first, second):
            nn.init.normal_(layer.weight, std=0.01)
            nn.init.zeros_(layer.bias)
        self.residual = nn.Sequential(first, nn.ReLU(), second)

    def adapt(self, batch: Batch) -> Iterator[Update]:
        s = self.settings
        features, logits = self.forward_batch(batch)
        warmup_factor = compute_sigmoid_ramp(batch.progress, s.entropy_ramp)
        mmd_weight = s.mmd_weight * compute_sigmoid_ramp(batch.progress, s.mmd_ramp)
        terms = compute_class_loss(batch, logits + self.residual(logits))
        terms |= compute_information_losses(
            target_half(logits), s.entropy_weight, s.diversity_weight, warmup_factor
        )
        terms["tensor_mmd"] = mmd_weight * tensor_mmd(features, logits, s.estimator)
        yield Update("all", terms)


METHOD = Rtn
