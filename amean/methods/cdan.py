"""CDAN+E (Long et al., 2018): RevGrad on features times predictions, with entropy weights."""

from dataclasses import dataclass

import torch
from torch import Tensor

from amean.config.defaults import load_defaults
from amean.config.schema import Count, Fraction, Weight
from amean.config.settings import Recipe
from amean.data.sampling import Batch
from amean.losses.domain import compute_sigmoid_ramp, domain_loss
from amean.losses.prediction import certainty_weights
from amean.methods.base import AdaptationMethod, Terms
from amean.networks.classifier import Output
from amean.networks.discriminator import reverse_gradient

_RANDOM_WIDTH = 1024


@dataclass(frozen=True, kw_only=True)
class Settings:
    domain_weight: Weight = 1.0
    """The weight of the conditional source-versus-target loss."""
    reversal_ramp: Fraction = 1.0
    """The fraction of adaptation steps over which the gradient reversal strength rises."""
    widest_product: Count = 4096
    """The largest feature_dim * class_count for the exact outer product, not a random map."""


class Cdan(AdaptationMethod[Settings]):
    capturable = True
    feature_map: Tensor
    class_map: Tensor

    @classmethod
    def defaults(cls, recipe: Recipe) -> Settings:
        return load_defaults(Settings, "cdan", recipe)

    def build(self) -> None:
        product = self.network.feature_dim * self.network.class_count
        self.is_exact = product <= self.settings.widest_product
        self.discriminator = self.context.discriminator(product if self.is_exact else _RANDOM_WIDTH)
        if not self.is_exact:
            self.register_buffer(
                "feature_map", torch.randn(self.network.feature_dim, _RANDOM_WIDTH)
            )
            self.register_buffer("class_map", torch.randn(self.network.class_count, _RANDOM_WIDTH))

    def losses(self, batch: Batch, output: Output) -> Terms:
        strength = compute_sigmoid_ramp(batch.progress, self.settings.reversal_ramp)
        f, p = reverse_gradient(output.features, strength), output.logits.detach().softmax(dim=1)
        if self.is_exact:
            joint = (p[:, :, None] * f[:, None, :]).flatten(1)
        else:
            joint = (f @ self.feature_map) * (p @ self.class_map) / _RANDOM_WIDTH**0.5
        weights = torch.cat([certainty_weights(half) for half in output.logits.chunk(2)])
        loss = domain_loss(self.discriminator(joint), weights)
        return {"domain": self.settings.domain_weight * loss}


METHOD = Cdan
