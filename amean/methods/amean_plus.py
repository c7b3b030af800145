"""Self-training on propagated pseudo-labels, selected within each discovered sub-target.

On a frozen backbone no network trains: `amean.training.estimation` passes these settings to
`BlendedTargetClassifier`.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Annotated, ClassVar

import torch
from torch import Tensor
from torch.nn import functional as F

from amean.config.defaults import load_defaults
from amean.config.schema import Count, Fraction, Range
from amean.config.settings import Recipe, SubTargets
from amean.data.sampling import Batch
from amean.methods.base import Method, Player, Update
from amean.networks.average import create_frozen_copy, update_ema
from amean.networks.classifier import Classifier
from amean.pseudo_labels.teacher_labeler import TeacherLabeler


@dataclass(frozen=True, kw_only=True)
class Settings:
    k: SubTargets = "auto"
    """The number of sub-targets."""
    warmup: Annotated[float, Range(0, 0.9)] = 0.25
    """The fraction of training on the source alone. Frozen features need none."""
    rounds: Count = 18
    """The number of pseudo-labelling rounds."""
    first_part: Fraction = 0.6
    """The fraction of each predicted class that the first round selects."""
    last_part: Fraction = 1.0
    """The fraction that the last round selects."""
    neighbours: Annotated[int, Range(0, 100)] = 7
    """The k of the kNN graph. 0 disables label propagation."""
    boost: Annotated[float, Range(1, 100)] = 3.0
    """The maximum oversampling factor of a sub-target's rare classes. 1 disables it."""
    guard: bool = True
    """Whether a sub-target reverts to unadapted labels when it collapses. On frozen features:
    whether Source-only has a say where the ensemble's members disagree."""
    average_decay: Annotated[float, Range(0, 0.9999)] = 0.98
    """The teacher's EMA decay."""
    label_smoothing: Fraction = 0.1
    """Of both cross-entropy terms."""


class AmeanPlus(Method[Settings]):
    capturable = True
    mtda_overrides: ClassVar[Mapping[str, object]] = {"k": 1}

    @classmethod
    def defaults(cls, recipe: Recipe) -> Settings:
        return load_defaults(Settings, "amean_plus", recipe)

    def build(self) -> None:
        s, steps = self.settings, self.context.train.steps
        self.teacher = create_frozen_copy(self.network)
        k = None if s.k == "auto" else s.k
        self.labeler = TeacherLabeler(self.context.task, k, s.neighbours, s.boost, s.guard)
        self.start = int(s.warmup * steps)
        self.interval = -(-(steps - self.start) // s.rounds)

    def players(self) -> dict[str, Player]:
        return {"all": Player([self.network])}

    def refreshes_at(self, step: int) -> bool:
        return step >= self.start and (step - self.start) % self.interval == 0

    def refresh(self, step: int) -> None:
        s = self.settings
        fractions = torch.linspace(s.first_part, s.last_part, s.rounds).tolist()
        fraction = fractions[(step - self.start) // self.interval]
        self.partition = self.labeler.update_labels(self.teacher, fraction, self.partition)

    def get_metrics(self) -> dict[str, float]:
        return {f"collapses/{g}": n for g, n in enumerate(self.labeler.collapse_counts.tolist())}

    def uses_target(self, step: int) -> bool:
        return self.labeler.has_labels

    def target_weights(self) -> Tensor | None:
        return self.labeler.weights if self.labeler.has_labels else None

    def target_view(self, stored: Tensor) -> Tensor:
        """The teacher labels plain images, and the network must keep those labels under change."""
        return self.context.apply_consistency_augmentation(stored)

    def updates(self, batch: Batch) -> Iterator[Update]:
        smoothing, logits = self.settings.label_smoothing, self.network(batch.inputs).logits
        source, target = logits.split([len(batch.labels), len(batch.target_index)])
        terms = {"class": F.cross_entropy(source, batch.labels, label_smoothing=smoothing)}
        if len(target):
            pseudo_labels = self.labeler.get_targets(batch.target_index, target)
            terms["pseudo_label"] = F.cross_entropy(
                target, pseudo_labels, label_smoothing=smoothing
            )
        yield Update("all", terms)
        update_ema(self.teacher, self.network, self.settings.average_decay, batch.step)

    def predictor(self, step: int) -> Classifier:
        return self.teacher


METHOD = AmeanPlus
