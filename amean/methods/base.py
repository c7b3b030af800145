"""The interface between a method and the training loop: modules, losses and phases."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import ClassVar, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from amean.config.settings import Backbone, Distortion, Recipe, TrainSettings
from amean.data.augmentation import apply_weak_augmentation
from amean.data.sampling import Batch
from amean.data.strong_augmentation import apply_strong_augmentation
from amean.data.task import Task
from amean.networks.classifier import Classifier, Output, fixed_statistics, list_batch_norm_layers
from amean.networks.discriminator import Discriminator

Terms = dict[str, Tensor]

_UNAUGMENTED_FRACTION = 0.25
"""Of the target half. Augmentation removes fine detail, and would bias BatchNorm's statistics."""


@dataclass(frozen=True)
class Context:
    task: Task
    recipe: Recipe
    train: TrainSettings
    distortion: Distortion

    def apply_weak_augmentation(self, stored: Tensor) -> Tensor:
        """Augment stored samples, as the loop does for the source half of every batch."""
        if self.distortion == "none":
            return stored
        keep_colour = self.distortion == "shape"
        if self.train.heavy_distortion:
            return apply_strong_augmentation(stored, keep_colour=keep_colour, add_distractors=True)
        return apply_weak_augmentation(stored, keep_colour=keep_colour)

    def apply_consistency_augmentation(self, stored: Tensor) -> Tensor:
        """Augment the last three quarters of the stored target samples strongly."""
        if self.distortion == "none":
            return stored
        start, keep_colour = int(_UNAUGMENTED_FRACTION * len(stored)), self.distortion == "shape"
        augmented = apply_strong_augmentation(
            stored[start:], keep_colour=keep_colour, add_distractors=False
        )
        return torch.cat([stored[:start], augmented])

    def discriminator(self, inputs: int, outputs: int = 1) -> Discriminator:
        return Discriminator(self.recipe.family, inputs, self.train.discriminator_width, outputs)


class Player(NamedTuple):
    """Modules that share an optimizer."""

    modules: list[nn.Module]
    lr_scale: float = 1.0


class Update(NamedTuple):
    """The loop sums the terms, and steps the player's optimizer only."""

    player: str
    terms: Terms


class Method[Settings](nn.Module):
    """Most methods define `defaults`, `build` and `losses`.

    Checkpoints hold `state_dict()` and `partition`: they must contain all mutable state.
    """

    partition: Tensor | None = None
    """Each target image's sub-target, on the host, if the method keeps any."""
    mtda_overrides: ClassVar[Mapping[str, object]] = {}
    """Settings that are fixed in MTDA, where the target is a single domain."""

    capturable: ClassVar[bool] = False
    """Whether a step may be replayed as a CUDA graph. A subclass does not inherit it.

    The Python code of a captured step runs once per phase. Whatever varies within a phase must be
    a device tensor: `batch.step`, `batch.progress`, or a buffer that `refresh` updates in place.
    """

    def __init__(self, network: Classifier, settings: Settings, context: Context) -> None:
        super().__init__()
        self.network = network
        self.settings = settings
        self.context = context
        self.build()

    @classmethod
    def defaults(cls, recipe: Recipe) -> Settings:
        raise NotImplementedError

    @classmethod
    def supports_backbone(cls, backbone: Backbone) -> bool:
        return True

    @classmethod
    def is_capturable(cls) -> bool:
        return bool(vars(cls).get("capturable"))

    def build(self) -> None:
        """Create the modules that the method needs beside `self.network`."""

    def losses(self, batch: Batch, output: Output) -> Terms:
        """Weighted terms to add to the source's class loss. `output` covers both halves."""
        return {}

    def players(self) -> dict[str, Player]:
        return {"all": Player([self])}

    def updates(self, batch: Batch) -> Iterator[Update]:
        """One step. Each update is applied before the code after its `yield` runs."""
        output = self.network(batch.inputs)
        yield Update("all", compute_class_loss(batch, output.logits) | self.losses(batch, output))

    def get_phase(self, step: int) -> int:
        """Return `batch.phase`. A change of it, or of `uses_target`, starts a new capture."""
        return 0

    def uses_target(self, step: int) -> bool:
        return True

    def target_groups(self) -> Tensor | None:
        """Return (N_t,) IDs of groups to sample equally often. Read after each refresh."""
        return None

    def target_weights(self) -> Tensor | None:
        """Return (N_t,) sampling weights, which override groups. Read after each refresh."""
        return None

    def target_view(self, stored: Tensor) -> Tensor:
        """Return the target half of a batch, augmented if the method does that."""
        return stored

    def refreshes_at(self, step: int) -> bool:
        return False

    def refresh(self, step: int) -> None:
        """Update state between steps, such as a partition. It may synchronize with the device."""

    def get_metrics(self) -> dict[str, float]:
        """Return the metrics to log after a refresh."""
        return {}

    def predictor(self, step: int) -> Classifier:
        """Return the network to evaluate after `step` steps."""
        return self.network


def compute_class_loss(batch: Batch, logits: Tensor) -> Terms:
    """Cross-entropy on the source half, which comes first in `logits`."""
    return {"class": F.cross_entropy(logits[: len(batch.labels)], batch.labels)}


def target_half(values: Tensor) -> Tensor:
    return values[len(values) // 2 :]


class AdaptationMethod[Settings](Method[Settings]):
    """A method that follows `train.source_part`, `augment_target` and `separate_statistics`.

    It trains on the source alone before `start_step`. From there it runs `adapt`, where
    `batch.progress` rises from 0 to 1 over the remaining steps.
    """

    def __init__(self, network: Classifier, settings: Settings, context: Context) -> None:
        train = context.train
        self.start_step = int(train.source_part * train.steps)
        self.separate_statistics = train.separate_statistics and bool(
            list_batch_norm_layers(network)
        )
        super().__init__(network, settings, context)

    def uses_target(self, step: int) -> bool:
        return step >= self.start_step

    def target_view(self, stored: Tensor) -> Tensor:
        augment = self.context.train.augment_target
        return self.context.apply_weak_augmentation(stored) if augment else stored

    def forward_batch(self, batch: Batch) -> Output:
        """Return the network's output for both halves of `batch`."""
        if not self.separate_statistics:
            output: Output = self.network(batch.inputs)
            return output
        with fixed_statistics(self.network):
            source = self.network(batch.source)
        return Output(*map(torch.cat, zip(source, self.network(batch.target), strict=True)))

    def updates(self, batch: Batch) -> Iterator[Update]:
        if len(batch.target_index):
            step_count = self.context.train.steps - self.start_step
            yield from self.adapt(
                replace(batch, progress=(batch.step - self.start_step) / step_count)
            )
        else:
            player = next(iter(self.players()))  # the first player holds the network
            yield Update(player, compute_class_loss(batch, self.network(batch.inputs).logits))

    def adapt(self, batch: Batch) -> Iterator[Update]:
        """One step on both domains, with the contract of `updates`."""
        output = self.forward_batch(batch)
        yield Update("all", compute_class_loss(batch, output.logits) | self.losses(batch, output))
