"""Generate To Adapt (Sankaranarayanan et al., 2018): features must decode to source-like images.

Under a frozen backbone the generator makes cached features instead of images. That variant is
not the published method.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from amean.config.defaults import load_defaults
from amean.config.schema import Count, Weight
from amean.config.settings import Recipe
from amean.data.sampling import Batch
from amean.data.transforms import resize
from amean.losses.domain import binary_loss
from amean.methods.base import Method, Player, Update, compute_class_loss
from amean.networks import gan
from amean.networks.inputs import Pixels


@dataclass(frozen=True, kw_only=True)
class Settings:
    class_weight: Weight = 0.1
    """The weight of the critic's class loss on generated source images, for the extractor."""
    domain_weight: Weight = 0.03
    """The weight of the critic's adversarial loss on generated target images."""
    noise: Count = 512
    """The dimension of the generator's noise vector."""
    width: Count = 64
    """The channels of the narrowest convolution, or the hidden units on frozen features."""


class Gta(Method[Settings]):
    capturable = True
    mean: Tensor
    std: Tensor

    @classmethod
    def defaults(cls, recipe: Recipe) -> Settings:
        return load_defaults(Settings, "gta", recipe)

    def build(self) -> None:
        width, label_dim = self.settings.width, self.network.class_count + 1
        code_dim = self.network.feature_dim + self.settings.noise + label_dim
        self.image_size = 32 if self.context.recipe.small else 64
        if isinstance(self.network.inputs, Pixels):
            self.generator = gan.build_image_generator(code_dim, width, self.image_size)
            self.critic = gan.build_image_critic(label_dim, width, self.image_size)
            return
        source = self.network.inputs(torch.cat(list(self.context.task.source.chunks(4096))))
        self.register_buffer("mean", source.mean(0))
        self.register_buffer("std", source.std(0, correction=0) + 1e-3)
        self.generator = gan.build_dense_network(code_dim, width, source.shape[1])
        self.critic = gan.build_dense_network(source.shape[1], width, label_dim)

    def players(self) -> dict[str, Player]:
        modules = {
            "critic": self.critic,
            "generator": self.generator,
            "head": self.network.head,
            "extractor": self.network.extractor,
        }
        return {name: Player([module]) for name, module in modules.items()}

    def _prepare_real_samples(self, source: Tensor) -> Tensor:
        if isinstance(self.network.inputs, Pixels):
            return resize(self.network.inputs.to_signed_unit(source), self.image_size)
        return (source - self.mean) / self.std

    def _run_critic(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Return the (N,) real-versus-generated logits and the (N, C) class logits."""
        logits = self.critic(images).float()
        return logits[:, 0], logits[:, 1:]

    def updates(self, batch: Batch) -> Iterator[Update]:
        s, labels, n = self.settings, batch.labels, len(batch.labels)
        features = self.network.extractor(batch.inputs).float()
        conditions = torch.cat([labels, torch.full_like(labels, self.network.class_count)])
        noise = torch.randn(2 * n, s.noise, device=labels.device)
        one_hot = conditions[:, None] == torch.arange(
            self.network.class_count + 1, device=conditions.device
        )
        conditioning = torch.cat([noise, one_hot], dim=1)

        generated = self.generator(torch.cat([features.detach(), conditioning], dim=1))
        real_logits, class_logits = self._run_critic(self._prepare_real_samples(batch.source))
        terms = {
            "critic_real": binary_loss(real_logits, 1) + F.cross_entropy(class_logits, labels),
            "critic_generated": 2 * binary_loss(self._run_critic(generated.detach())[0], 0),
        }
        yield Update("critic", terms)

        real_logits, class_logits = self._run_critic(generated[:n])
        generator_loss = binary_loss(real_logits, 1) + F.cross_entropy(class_logits, labels)
        yield Update("generator", {"generator": generator_loss})

        logits = self.network.head(features[:n].detach()).float()
        yield Update("head", {"head": F.cross_entropy(logits, labels)})

        real_logits, class_logits = self._run_critic(
            self.generator(torch.cat([features, conditioning], dim=1))
        )
        terms = compute_class_loss(batch, self.network.head(features[:n]).float()) | {
            "generated_class": s.class_weight * F.cross_entropy(class_logits[:n], labels),
            "domain": s.domain_weight * binary_loss(real_logits[n:], 1),
        }
        yield Update("extractor", terms)


METHOD = Gta
