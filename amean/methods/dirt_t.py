"""DIRT-T (Shu et al., 2018): refine VADA on the target alone, in small steps from a teacher."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch

from amean.config.defaults import load_defaults
from amean.config.schema import Count, Fraction, Weight
from amean.config.settings import Recipe
from amean.data.sampling import Batch
from amean.losses.prediction import compute_kl_divergence, compute_marginal_divergence, entropy
from amean.losses.vat import compute_vat_logits
from amean.methods import vada
from amean.methods.base import Player, Update
from amean.networks.average import create_frozen_copy


@dataclass(frozen=True, kw_only=True)
class Settings(vada.Settings):
    refine_part: Fraction = 0.5
    """The final fraction of steps, which refine the network on the target alone."""
    refine_weight: Weight = 0.01
    """The weight of the entropy and VAT terms during refinement."""
    teacher_weight: Weight = 0.01
    """The weight of KL(teacher || student) during refinement."""
    teacher_every: Count = 5000
    """The number of steps between copies of the moving average to the teacher."""


class DirtT(vada.VadaTraining[Settings]):
    capturable = True

    @classmethod
    def defaults(cls, recipe: Recipe) -> Settings:
        return load_defaults(Settings, "dirt_t", recipe)

    def build(self) -> None:
        super().build()
        self.refine_step = round((1 - self.settings.refine_part) * self.context.train.steps)
        self.teacher = create_frozen_copy(self.network)

    def players(self) -> dict[str, Player]:
        # A separate optimizer, because the first phase's moments come from much larger losses.
        return super().players() | {"student": Player([self.network])}

    def refreshes_at(self, step: int) -> bool:
        return (
            step >= self.refine_step
            and (step - self.refine_step) % self.settings.teacher_every == 0
        )

    def refresh(self, step: int) -> None:
        self.teacher.load_state_dict(self.average.state_dict() | dict(self.network.named_buffers()))

    def get_phase(self, step: int) -> int:
        return int(step >= self.refine_step)

    def adapt(self, batch: Batch) -> Iterator[Update]:
        if batch.phase == 0:
            yield from super().adapt(batch)
            return
        s = self.settings
        with torch.no_grad():
            teacher_logits = self.teacher(batch.target).logits
        logits = self.network(batch.target).logits
        vat_logits = compute_vat_logits(
            self.network, batch.target, logits, s.vat_radius, s.vat_probe
        )
        terms = {
            "teacher": s.teacher_weight * compute_kl_divergence(teacher_logits, logits),
            "entropy": s.refine_weight * entropy(logits),
            "vat_target": s.refine_weight * compute_kl_divergence(*vat_logits),
        }
        if s.diversity_weight:
            terms["diversity"] = s.refine_weight * compute_marginal_divergence(logits)
        yield Update("student", terms)


METHOD = DirtT
