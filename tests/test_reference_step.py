"""The fused step against the benchmark's plain one, which shares no loss code with it."""

from dataclasses import replace

import pytest
import torch

from amean.config.settings import Recipe
from amean.training.run_config import build_run_config
from amean.training.trainer import Trainer
from benchmarks.reference_step import ReferenceStep
from tests.helpers import CPU, LENET, make_bars_task


def test_both_compute_the_same_losses(monkeypatch):
    overrides = {"train.batch_size": 6, "amean.meta_learner": "light", "amean.vat_radius": 20}
    config = build_run_config("amean", LENET, Recipe("lenet", "paper"), overrides=overrides)
    trainer = Trainer(make_bars_task()[0], config, CPU)
    trainer.refresh()
    batch = replace(trainer.sample_batch(), step=torch.tensor(config.train.steps // 2))
    reference = ReferenceStep(trainer.method)
    reference.step = config.train.steps // 2
    # Both VAT probes start in the same direction.
    monkeypatch.setattr(torch, "randn", torch.ones)
    monkeypatch.setattr(torch, "randn_like", torch.ones_like)
    (update,) = trainer.method.updates(batch)
    groups = trainer.method.partition[batch.target_index]
    expected = reference.compute_losses(
        batch.source, batch.labels, batch.target, batch.target, groups
    )
    assert update.terms.keys() == expected.keys()
    for name, value in expected.items():
        assert update.terms[name].item() == pytest.approx(value.item(), rel=0.02), name
