"""ADDA (Tzeng et al., 2017): fit a target encoder to a finished, frozen source encoder."""

from collections.abc import Iterator
from copy import deepcopy
from dataclasses import dataclass

import torch

from amean.config.defaults import load_defaults
from amean.config.schema import Fraction, Weight
from amean.config.settings import Recipe
from amean.data.sampling import Batch
from amean.losses.domain import binary_loss, domain_loss
from amean.methods.base import Method, Player, Update, compute_class_loss, target_half
from amean.networks.classifier import Classifier, use_eval_mode


@dataclass(frozen=True, kw_only=True)
class Settings:
    source_part: Fraction = 0.5
    """The fraction of steps that train the source encoder and the classifier."""
    encoder_lr_scale: Weight = 0.2
    """The target encoder's learning rate, as a multiple of train.lr."""
    discriminator_lr_scale: Weight = 0.2
    """The discriminator's learning rate, as a multiple of train.lr."""


class Adda(Method[Settings]):
    capturable = True

    @classmethod
    def defaults(cls, recipe: Recipe) -> Settings:
        return load_defaults(Settings, "adda", recipe)

    def build(self) -> None:
        self.start_step = round(self.settings.source_part * self.context.train.steps)
        self.target_network = deepcopy(self.network)
        self.discriminator = self.context.discriminator(self.network.feature_dim)

    def players(self) -> dict[str, Player]:
        return {
            "source": Player([self.network]),
            "encoder": Player([self.target_network.extractor], self.settings.encoder_lr_scale),
            "discriminator": Player([self.discriminator], self.settings.discriminator_lr_scale),
        }

    def uses_target(self, step: int) -> bool:
        return step >= self.start_step

    def refreshes_at(self, step: int) -> bool:
        return step == self.start_step

    def refresh(self, step: int) -> None:
        self.target_network.load_state_dict(self.network.state_dict())

    def updates(self, batch: Batch) -> Iterator[Update]:
        if not len(batch.target_index):
            yield Update("source", compute_class_loss(batch, self.network(batch.source).logits))
            return
        with torch.no_grad(), use_eval_mode(self.network):
            source = self.network.extractor(batch.source)
        features = torch.cat([source, self.target_network.extractor(batch.target)])
        discriminator_loss = domain_loss(self.discriminator(features.detach()))
        yield Update("discriminator", {"discriminator": discriminator_loss})
        adversarial_loss = binary_loss(target_half(self.discriminator(features)), 1)
        yield Update("encoder", {"domain": adversarial_loss})

    def predictor(self, step: int) -> Classifier:
        return self.target_network if step > self.start_step else self.network


METHOD = Adda
