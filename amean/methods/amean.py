"""AMEAN (Chen et al., 2019): align source with target, and the sub-targets with each other."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import ClassVar, Literal

import torch
from torch import Tensor
from torch.nn import functional as F

from amean.clustering.cluster_count import count_sub_targets
from amean.clustering.deep_clustering import match_cluster_ids
from amean.clustering.meta_learner import LIGHT_CONFIG, get_published_config
from amean.clustering.partitioner import TargetPartitioner
from amean.config.defaults import load_defaults
from amean.config.schema import Count, Fraction, Positive, Weight
from amean.config.settings import Recipe, SubTargets
from amean.data.sampling import Batch
from amean.errors import ConfigError
from amean.losses.domain import compute_linear_warmup, compute_sigmoid_ramp, domain_loss
from amean.losses.prediction import compute_information_losses, confusion, entropy
from amean.losses.vat import compute_vat_losses
from amean.methods.base import (
    AdaptationMethod,
    Player,
    Terms,
    Update,
    compute_class_loss,
    target_half,
)
from amean.networks.classifier import Output
from amean.networks.discriminator import reverse_gradient


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The field defaults are the published values for digits."""

    scheme: Literal["joint", "alternating"] = "joint"
    """joint uses gradient reversal; alternating updates the discriminator and network in turn."""
    domain_weight: Weight = 0.01
    """The weight of the source-versus-target loss (lambda)."""
    gamma: Weight = 1.0
    """The weight of the adversarial loss between sub-targets."""
    gamma_rises: bool = True
    """Whether gamma is multiplied by the completed fraction of adaptation steps."""
    entropy_weight: Weight = 0.01
    """The weight of the target's prediction entropy (beta)."""
    diversity_weight: Weight = 0.0
    """The weight of KL(mean target prediction || uniform), against collapse to few classes."""
    vat_source_weight: Weight = 1.0
    """The weight of VAT on the source."""
    vat_target_weight: Weight = 0.01
    """The weight of VAT on the target (rho)."""
    vat_radius: Positive = 1.0
    """The L2 norm of VAT's adversarial perturbation, in normalized input units."""
    vat_probe: Positive = 10.0
    """The L2 norm of the random perturbation from which VAT's power iteration starts."""
    warmup: Fraction = 0.0
    """The fraction of adaptation steps over which beta, rho and diversity_weight rise from zero."""
    warmup_power: Positive = 1.0
    """The exponent of the warm-up: 1 is linear, and a larger value delays it."""
    reversal_ramp: Fraction = 0.1
    """The fraction of adaptation steps over which the gradient reversal strength rises."""
    k: SubTargets = 4
    """The number of meta-sub-targets; auto estimates it from style features."""
    refresh_every: Count = 10_000
    """The number of steps between partitions of the target (M)."""
    partition: Literal["dynamic", "static", "explicit", "none"] = "dynamic"
    """dynamic repeats the clustering, static keeps the first, explicit uses the true domains."""
    balance_sub_targets: bool = False
    """Whether each meta-sub-target is sampled equally often."""
    meta_learner: Literal["published", "light"] = "published"
    """The size and training schedule of the meta-learner's autoencoder."""
    pixel_weight: Weight = 1.0
    """The pixels' variance in the meta-learner's input, where features and logits have 1 each."""
    remove_class_means: bool = False
    """Whether the mean of each image's predicted class is subtracted from that input."""


class Amean(AdaptationMethod[Settings]):
    capturable = True
    mtda_overrides: ClassVar[Mapping[str, object]] = {"k": 1}
    partition: Tensor
    cluster_ids: Tensor
    """The copy of `partition` on the device, which a step reads."""

    @classmethod
    def defaults(cls, recipe: Recipe) -> Settings:
        settings = load_defaults(Settings, "amean", recipe)
        return replace(settings, k=min(recipe.sub_targets or 0, 100) or "auto")

    def build(self) -> None:
        s, task, recipe = self.settings, self.context.task, self.context.recipe
        self.partition = torch.zeros(len(task.target), dtype=torch.long)
        if s.partition == "none":
            self.k = 1
        elif s.partition != "explicit":
            self.k = count_sub_targets(task) if s.k == "auto" else s.k
        else:
            if task.target_domain_labels is None:
                raise ConfigError("amean.partition: explicit needs a benchmark's domain labels")
            domains, self.partition = task.target_domain_labels.unique(return_inverse=True)
            self.k = len(domains)
        self.register_buffer("cluster_ids", self.partition.clone())
        # The alternating scheme's discriminator also reads the logits.
        logit_dim = self.network.class_count if s.scheme == "alternating" else 0
        self.discriminator = self.context.discriminator(
            self.network.feature_dim + logit_dim, 1 + self.k
        )
        self.uses_meta_learner = self.k > 1 and s.partition != "explicit"
        if self.uses_meta_learner:
            learner_config = (
                LIGHT_CONFIG if s.meta_learner == "light" else get_published_config(recipe.small)
            )
            use_graphs = self.context.train.compile != "none"
            learner_config = replace(learner_config, use_graphs=use_graphs)
            self.partitioner = TargetPartitioner(
                task, self.network, self.k, learner_config, s.pixel_weight, s.remove_class_means
            )

    def players(self) -> dict[str, Player]:
        if self.settings.scheme == "joint":
            return {"all": Player([self.network, self.discriminator])}
        return {"network": Player([self.network]), "discriminator": Player([self.discriminator])}

    def target_groups(self) -> Tensor | None:
        return self.partition if self.settings.balance_sub_targets else None

    def refreshes_at(self, step: int) -> bool:
        s, elapsed = self.settings, step - self.start_step
        is_due = elapsed % s.refresh_every == 0 if s.partition == "dynamic" else elapsed == 0
        return self.uses_meta_learner and elapsed >= 0 and is_due

    def refresh(self, step: int) -> None:
        network = self.network if step else None
        cluster_ids = self.partitioner.partition(network, first=step == self.start_step)
        self.partition = match_cluster_ids(cluster_ids, self.partition, self.k)
        self.cluster_ids.copy_(self.partition)

    def adapt(self, batch: Batch) -> Iterator[Update]:
        s = self.settings
        gamma = s.gamma * (batch.progress if s.gamma_rises else 1.0)
        cluster_ids = self.cluster_ids[batch.target_index]
        output = self.forward_batch(batch)
        if s.scheme == "joint":
            strength = compute_sigmoid_ramp(batch.progress, s.reversal_ramp)
            domain_logits = self.discriminator(reverse_gradient(output.features, strength))
            terms = {"domain": s.domain_weight * domain_loss(domain_logits[:, 0])}
            if self.k > 1:
                terms["sub_target"] = gamma * F.cross_entropy(
                    target_half(domain_logits)[:, 1:], cluster_ids
                )
            yield Update("all", terms | self._compute_classifier_losses(batch, output))
            return

        discriminator_input = torch.cat([output.features, output.logits], dim=1)
        domain_logits = self.discriminator(discriminator_input.detach())
        terms = {"discriminator": domain_loss(domain_logits[:, 0])}
        if self.k > 1:
            source, target = domain_logits[:, 1:].chunk(2)
            terms["discriminator_sub_target"] = F.cross_entropy(target, cluster_ids)
            terms["discriminator_confusion"] = confusion(source)
        yield Update("discriminator", terms)

        domain_logits = self.discriminator(discriminator_input)
        terms = {"domain": s.domain_weight * domain_loss(-domain_logits[:, 0])}
        if self.k > 1:
            terms["sub_target"] = -gamma * entropy(target_half(domain_logits)[:, 1:])
        yield Update("network", terms | self._compute_classifier_losses(batch, output))

    def _compute_classifier_losses(self, batch: Batch, output: Output) -> Terms:
        s = self.settings
        warmup_factor = compute_linear_warmup(batch.progress, s.warmup) ** s.warmup_power
        terms = compute_class_loss(batch, output.logits) | compute_information_losses(
            target_half(output.logits), s.entropy_weight, s.diversity_weight, warmup_factor
        )
        return terms | compute_vat_losses(
            self.network,
            batch.inputs,
            output.logits,
            source_weight=s.vat_source_weight,
            target_weight=s.vat_target_weight,
            target_factor=warmup_factor,
            separate_statistics=self.separate_statistics,
            radius=s.vat_radius,
            probe=s.vat_probe,
        )


METHOD = Amean
