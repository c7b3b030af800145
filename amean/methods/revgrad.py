"""RevGrad (Ganin and Lempitsky, 2015): features that defeat a domain discriminator."""

from dataclasses import dataclass

from amean.config.defaults import load_defaults
from amean.config.schema import Fraction, Weight
from amean.config.settings import Recipe
from amean.data.sampling import Batch
from amean.losses.domain import compute_sigmoid_ramp, domain_loss
from amean.methods.base import AdaptationMethod, Terms
from amean.networks.classifier import Output
from amean.networks.discriminator import reverse_gradient


@dataclass(frozen=True, kw_only=True)
class Settings:
    domain_weight: Weight = 1.0
    """The weight of the source-versus-target loss."""
    reversal_ramp: Fraction = 1.0
    """The fraction of adaptation steps over which the gradient reversal strength rises."""


class RevGrad(AdaptationMethod[Settings]):
    capturable = True

    @classmethod
    def defaults(cls, recipe: Recipe) -> Settings:
        return load_defaults(Settings, "revgrad", recipe)

    def build(self) -> None:
        self.discriminator = self.context.discriminator(self.network.feature_dim)

    def losses(self, batch: Batch, output: Output) -> Terms:
        strength = compute_sigmoid_ramp(batch.progress, self.settings.reversal_ramp)
        logits = self.discriminator(reverse_gradient(output.features, strength))
        return {"domain": self.settings.domain_weight * domain_loss(logits)}


METHOD = RevGrad
