"""MCC (Jin et al., 2020): penalise confusion between classes on the target."""

from dataclasses import dataclass

from amean.config.defaults import load_defaults
from amean.config.schema import Fraction, Positive, Weight
from amean.config.settings import Recipe
from amean.data.sampling import Batch
from amean.losses.domain import compute_sigmoid_ramp
from amean.losses.prediction import class_confusion
from amean.methods.base import AdaptationMethod, Terms, target_half
from amean.networks.classifier import Output


@dataclass(frozen=True, kw_only=True)
class Settings:
    confusion_weight: Weight = 1.0
    """The weight of the class confusion loss."""
    temperature: Positive = 2.5
    """The softmax temperature of the class confusion loss."""
    warmup: Fraction = 0.0
    """The fraction of adaptation steps over which the weight of the loss rises from zero."""


class Mcc(AdaptationMethod[Settings]):
    capturable = True

    @classmethod
    def defaults(cls, recipe: Recipe) -> Settings:
        return load_defaults(Settings, "mcc", recipe)

    def losses(self, batch: Batch, output: Output) -> Terms:
        s = self.settings
        weight = s.confusion_weight * compute_sigmoid_ramp(batch.progress, s.warmup)
        return {"confusion": weight * class_confusion(target_half(output.logits), s.temperature)}


METHOD = Mcc
