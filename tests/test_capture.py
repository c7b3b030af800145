"""The conditions for CUDA graph capture, checked on the CPU by recording ATen operations."""

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from amean.methods.revgrad import RevGrad
from amean.networks.capture import WARMUP_CALLS
from amean.training.concurrent import run_concurrently
from amean.training.loop import iterate_training, train
from amean.training.trainer import Trainer
from tests.helpers import CPU, FROZEN, LENET, are_states_equal, copy_state, make_bars_task, run_step
from tests.method_cases import QUICKNET, TRAINED_METHODS, make_phased_config

SYNCHRONIZING_OPERATIONS = {
    "_local_scalar_dense", "nonzero", "_unique2", "bincount", "masked_select", "equal", "lift_fresh"
}  # fmt: skip


class Recorder(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        result = operation(*args, **(kwargs or {}))
        if operation.namespace == "aten":
            self.calls.append((operation, args, kwargs or {}, result))
        return result

    def get_signature(self):
        """The operations with their shapes and their Python arguments."""
        return [
            (operation, describe_argument([args, list(kwargs.items()), result]))
            for operation, args, kwargs, result in self.calls
        ]


def describe_argument(value):
    if isinstance(value, list | tuple):
        return [describe_argument(item) for item in value]
    if isinstance(value, torch.Generator):
        return "generator"
    return (value.shape, value.dtype) if isinstance(value, torch.Tensor) else value


class SimulatedGraph:
    """Like `CapturedFunction`: replay the recorded operations on the recorded tensors."""

    instance_count = 0

    def __init__(self, device, generators):
        self.call_count, self.recorder = 0, Recorder()
        SimulatedGraph.instance_count += 1

    def run(self, function):
        self.call_count += 1
        if self.call_count <= WARMUP_CALLS:
            function()
        elif not self.recorder.calls:
            with self.recorder:
                function()
        else:
            self.replay()

    def replay(self):
        with torch.no_grad():
            for operation, args, kwargs, recorded in self.recorder.calls:
                if operation.is_view or torch.Tag.inplace_view in operation.tags:
                    continue
                result = operation(*args, **kwargs)
                is_sequence = isinstance(result, list | tuple)
                pairs = zip(recorded, result, strict=True) if is_sequence else [(recorded, result)]
                for old, new in pairs:
                    if old is not new and old is not None and new is not None:
                        old.copy_(new)


def make_trainer(method, backbone, **train_overrides):
    task = make_bars_task(frozen=backbone is FROZEN)[0]
    return Trainer(task, make_phased_config(method, backbone, **train_overrides), CPU)


@pytest.mark.parametrize("method", TRAINED_METHODS)
def test_steps_of_a_phase_run_the_same_operations_without_a_host_read(method):
    trainer, signatures = make_trainer(method, QUICKNET, steps=12, balance_classes=True), {}
    assert trainer.method.is_capturable()
    for index in range(12):
        if trainer.method.refreshes_at(index):
            trainer.refresh()
        with Recorder() as recorder:
            trainer.train_step()
        phase = trainer.method.get_phase(index), trainer.method.uses_target(index)
        signatures.setdefault(phase, []).append(recorder.get_signature())
        if len(signatures[phase]) > 1:  # the first step creates the optimizer's state
            names = {call[0].overloadpacket.__name__ for call in recorder.calls}
            assert not names & SYNCHRONIZING_OPERATIONS
    for _, second, *others in signatures.values():
        for signature in others:
            assert signature == second


@pytest.mark.parametrize(
    ("method", "backbone"),
    [*((name, FROZEN) for name in TRAINED_METHODS), ("amean", LENET), ("amean_plus", QUICKNET)],
)
def test_replayed_steps_match_eager_steps(method, backbone, monkeypatch):
    monkeypatch.setattr("amean.training.trainer.CapturedFunction", SimulatedGraph)
    monkeypatch.setattr(SimulatedGraph, "instance_count", 0)
    trainers = []
    for uses_graphs in (False, True):
        trainers.append(trainer := make_trainer(method, backbone, optimizer="adam"))
        trainer.uses_graphs = uses_graphs
        for _ in range(20):
            run_step(trainer)
    eager, replayed = trainers
    phases = {(eager.method.get_phase(i), eager.method.uses_target(i)) for i in range(20)}
    assert SimulatedGraph.instance_count <= len(phases) + (method == "amean_plus")
    assert replayed.graph.call_count > WARMUP_CALLS + 1
    assert replayed.flush_losses() == eager.flush_losses()
    assert are_states_equal(*(copy_state(trainer.method.predictor(20)) for trainer in trainers))


def test_a_rebound_buffer_starts_a_new_capture(monkeypatch):
    monkeypatch.setattr("amean.training.trainer.CapturedFunction", SimulatedGraph)
    trainer = make_trainer("amean", FROZEN, source_part=0)
    trainer.uses_graphs = True
    run_step(trainer)
    graph, method = trainer.graph, trainer.method
    method.refresh = lambda _: setattr(method, "cluster_ids", 1 - method.cluster_ids)
    trainer.refresh()
    trainer.train_step()
    assert trainer.graph is not graph


def test_a_subclass_does_not_inherit_capturable():
    assert not type("Custom", (RevGrad,), {}).is_capturable()


def test_interleaved_runs_match_single_runs():
    task, methods = make_bars_task(frozen=True)[0], ("revgrad", "vada", "mcc")
    configs = [make_phased_config(method, FROZEN) for method in methods]
    runs = (iterate_training(task, config, CPU) for config in configs)
    actual = [copy_state(result.network) for result in run_concurrently(runs, CPU.device, 2)]
    for config in configs:
        expected = copy_state(train(task, config, CPU).network)
        assert sum(are_states_equal(weights, expected) for weights in actual) == 1


def test_compiled_passes_match_eager_passes():
    losses = []
    with torch.compiler.set_stance(force_backend="eager"):  # traces, and needs no C++ compiler
        for compilation in ("none", "kernels"):
            trainer = make_trainer("amean", FROZEN, steps=4, compile=compilation)
            for _ in range(4):
                run_step(trainer)
            losses.append(trainer.flush_losses())
    assert trainer.method.network.is_compiled
    assert losses[1] == pytest.approx(losses[0])
