"""DAN (Long et al., 2015): match features, and logits, with a multi-kernel MMD."""

from dataclasses import dataclass

from amean.config.defaults import load_defaults
from amean.config.schema import Fraction, Weight
from amean.config.settings import Recipe
from amean.data.sampling import Batch
from amean.losses.domain import compute_sigmoid_ramp
from amean.losses.mmd import Estimator, compute_gram_matrix, mmd, multi_kernel
from amean.methods.base import AdaptationMethod, Terms
from amean.networks.classifier import Output


@dataclass(frozen=True, kw_only=True)
class Settings:
    feature_weight: Weight = 1.0
    """The weight of the MMD between source and target features."""
    logit_weight: Weight = 1.0
    """The weight of the MMD between source and target logits."""
    estimator: Estimator = "unbiased"
    """The estimator of the MMD."""
    warmup: Fraction = 0.0
    """The fraction of adaptation steps over which the weight of each MMD rises from zero."""


class Dan(AdaptationMethod[Settings]):
    capturable = True

    @classmethod
    def defaults(cls, recipe: Recipe) -> Settings:
        return load_defaults(Settings, "dan", recipe)

    def losses(self, batch: Batch, output: Output) -> Terms:
        s = self.settings
        warmup_factor = compute_sigmoid_ramp(batch.progress, s.warmup)
        layers = {
            "mmd_features": (s.feature_weight, output.features),
            "mmd_logits": (s.logit_weight, output.logits),
        }
        return {
            name: warmup_factor
            * weight
            * mmd(multi_kernel(compute_gram_matrix(activations)), s.estimator)
            for name, (weight, activations) in layers.items()
            if weight
        }


METHOD = Dan
