"""VADA (Shu et al., 2018): adversarial alignment with confident, locally smooth predictions."""

from collections.abc import Iterator
from dataclasses import dataclass

from amean.config.defaults import load_defaults
from amean.config.schema import Fraction, Positive, Weight
from amean.config.settings import Recipe
from amean.data.sampling import Batch
from amean.losses.domain import compute_linear_warmup, domain_loss
from amean.losses.prediction import compute_information_losses
from amean.losses.vat import compute_vat_losses
from amean.methods.base import AdaptationMethod, Player, Update, compute_class_loss, target_half
from amean.networks.average import create_frozen_copy, update_ema
from amean.networks.classifier import Classifier


@dataclass(frozen=True, kw_only=True)
class Settings:
    domain_weight: Weight = 0.01
    """The weight of the source-versus-target loss, for the network."""
    entropy_weight: Weight = 0.01
    """The weight of the target's prediction entropy."""
    diversity_weight: Weight = 0.0
    """The weight of KL(mean target prediction || uniform), against collapse to few classes."""
    vat_source_weight: Weight = 1.0
    """The weight of VAT on the source."""
    vat_target_weight: Weight = 0.01
    """The weight of VAT on the target."""
    vat_radius: Positive = 3.5
    """The L2 norm of VAT's adversarial perturbation, in normalized input units."""
    vat_probe: Positive = 1.0
    """The L2 norm of the random perturbation from which VAT's power iteration starts."""
    warmup: Fraction = 0.0
    """The fraction of adaptation steps over which the target terms rise from zero."""
    average_decay: Fraction = 0.998
    """The decay of the moving average of the weights, which is the evaluated network."""


class VadaTraining[S: Settings](AdaptationMethod[S]):
    """VADA's step, for any settings that extend VADA's."""

    def build(self) -> None:
        self.discriminator = self.context.discriminator(self.network.feature_dim)
        self.average = create_frozen_copy(self.network)

    def players(self) -> dict[str, Player]:
        return {"network": Player([self.network]), "discriminator": Player([self.discriminator])}

    def updates(self, batch: Batch) -> Iterator[Update]:
        yield from super().updates(batch)
        update_ema(self.average, self.network, self.settings.average_decay, batch.step)

    def adapt(self, batch: Batch) -> Iterator[Update]:
        s = self.settings
        warmup_factor = compute_linear_warmup(batch.progress, s.warmup)
        features, logits = self.forward_batch(batch)
        discriminator_loss = domain_loss(self.discriminator(features.detach()))
        yield Update("discriminator", {"discriminator": discriminator_loss})
        terms = compute_class_loss(batch, logits) | {
            "domain": warmup_factor * s.domain_weight * domain_loss(-self.discriminator(features)),
        }
        terms |= compute_information_losses(
            target_half(logits), s.entropy_weight, s.diversity_weight, warmup_factor
        )
        terms |= compute_vat_losses(
            self.network,
            batch.inputs,
            logits,
            source_weight=s.vat_source_weight,
            target_weight=s.vat_target_weight,
            target_factor=warmup_factor,
            separate_statistics=self.separate_statistics,
            radius=s.vat_radius,
            probe=s.vat_probe,
        )
        yield Update("network", terms)

    def predictor(self, step: int) -> Classifier:
        return self.average


class Vada(VadaTraining[Settings]):
    capturable = True

    @classmethod
    def defaults(cls, recipe: Recipe) -> Settings:
        return load_defaults(Settings, "vada", recipe)


METHOD = Vada
