"""JAN (Long et al., 2017): match the joint distribution of features and predictions."""

from dataclasses import dataclass

from amean.config.defaults import load_defaults
from amean.config.schema import Fraction, Weight
from amean.config.settings import Recipe
from amean.data.sampling import Batch
from amean.losses.domain import compute_sigmoid_ramp
from amean.losses.mmd import joint_mmd
from amean.methods.base import AdaptationMethod, Terms
from amean.networks.classifier import Output


@dataclass(frozen=True, kw_only=True)
class Settings:
    mmd_weight: Weight = 1.0
    """The weight of the joint MMD of features and predictions."""
    warmup: Fraction = 0.0
    """The fraction of adaptation steps over which the weight of the MMD rises from zero."""


class Jan(AdaptationMethod[Settings]):
    capturable = True

    @classmethod
    def defaults(cls, recipe: Recipe) -> Settings:
        return load_defaults(Settings, "jan", recipe)

    def losses(self, batch: Batch, output: Output) -> Terms:
        weight = self.settings.mmd_weight * compute_sigmoid_ramp(
            batch.progress, self.settings.warmup
        )
        return {"joint_mmd": weight * joint_mmd(output.features, output.logits.softmax(dim=1))}


METHOD = Jan
