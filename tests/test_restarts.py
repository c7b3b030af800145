"""Runs that are killed, or that run out of disk, end with the weights of uninterrupted ones."""

import resource
import sys
from pathlib import Path

import pytest
from mlflow import MlflowClient

import amean
from amean.commands.temporary_files import open_temporary_directory
from amean.files import get_cache_directory
from amean.training.callbacks import Callback
from amean.training.loop import train
from tests.helpers import (
    CPU,
    REPOSITORY,
    are_states_equal,
    copy_state,
    make_bars_task,
    make_short_config,
    run_command,
)

CRASH_SCRIPT = """
import os, signal, sys, torch, torch._dynamo
import amean.training.loop as loop
from amean.methods import get_method_class
from amean.training.trainer import Trainer
from pathlib import Path
from tests.helpers import CPU, make_bars_task, are_states_equal, make_short_config, copy_state

torch.set_num_threads(1)
loop.CHECKPOINT_SECONDS = 0

def weights(config, checkpoint=None):
    return copy_state(loop.train(make_bars_task()[0], config, CPU, (), checkpoint).network)

def killed(config, file, owner, name, calls):
    if not os.fork():
        original, left = getattr(owner, name), iter(range(calls))

        def dying(*arguments):
            result = original(*arguments)
            if next(left) == calls - 1:
                os.kill(os.getpid(), signal.SIGKILL)
            return result

        setattr(owner, name, dying)
        try:
            weights(config, file)
        finally:
            os._exit(0)
    assert os.WTERMSIG(os.wait()[1]) == signal.SIGKILL, (config.method, name)

for config in (
    make_short_config("amean", steps=30, refresh_every=8, k=2),
    make_short_config("amean_plus", steps=30, rounds=3),
    make_short_config("dirt_t", steps=30, refine_part=0.6, teacher_every=4),
):
    file = Path(config.method)
    killed(config, file, Trainer, "train_step", 3)
    killed(config, file, get_method_class(config.method), "refresh", 2)
    killed(config, file, Path, "write_bytes", 2)  # a checkpoint written, and not yet in place
    killed(config, file, Trainer, "train_step", 3)
    assert torch.load(file)["step"] > 15
    print(config.method, are_states_equal(weights(config), weights(config, file)))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="forks")
def test_sigkill_in_a_step_a_refresh_and_a_checkpoint():
    output = run_command("python", "-c", CRASH_SCRIPT, PYTHONPATH=str(REPOSITORY))
    assert output.splitlines()[-3:] == ["amean True", "amean_plus True", "dirt_t True"]


def test_a_write_that_fails_halfway_keeps_the_last_checkpoint(monkeypatch):
    class Filling(Callback):
        def on_metrics(self, step, metrics):
            if step == 5:
                resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, limits[1]))

    monkeypatch.setattr("amean.training.loop.CHECKPOINT_SECONDS", 0)
    task, config, file = (
        make_bars_task()[0],
        make_short_config("amean_plus", steps=8),
        Path("checkpoint.pt"),
    )
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    try:
        with pytest.raises(OSError, match="too large"):
            train(task, config, CPU, [Filling()], file)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert list(Path().iterdir()) == [file]
    resumed, uninterrupted = (train(task, config, CPU, (), at).network for at in (file, None))
    assert are_states_equal(copy_state(resumed), copy_state(uninterrupted))


def test_adapt_resumes_its_checkpoint_in_the_same_mlflow_run(domains, monkeypatch):
    def adapt(out, **options):
        amean.adapt(domains / "black", domains / "red", out, steps=12, device="cpu", **options)
        return Path(out, "model.safetensors").read_bytes()

    class Counting(Callback):
        def on_step_end(self, steps):
            counts.append(steps)
            if sum(counts) == interrupt:
                raise KeyboardInterrupt

    monkeypatch.setenv("AMEAN_CACHE", "cache")
    monkeypatch.setattr("amean.training.loop.CHECKPOINT_SECONDS", 0)
    uninterrupted = adapt("uninterrupted", track=False)
    monkeypatch.setattr("amean.runs.model_fitting.ProgressCallback", lambda advance: Counting())
    counts, interrupt = [], 8
    with pytest.raises(KeyboardInterrupt):
        adapt("out")
    counts, interrupt = [], None
    adapt("other", track=False, seed=1)
    assert counts[0] == 0
    counts = []
    assert (adapt("out"), counts[0]) == (uninterrupted, 7)
    assert not list(get_cache_directory().rglob("*.pt"))
    client = MlflowClient(f"sqlite:///{Path.cwd()}/mlflow.db")
    (logged,) = client.search_runs([client.get_experiment_by_name("adapt").experiment_id])
    points = client.get_metric_history(logged.info.run_id, "loss/class")
    assert sorted(point.step for point in points) == list(range(1, 13))


def test_decoded_images_of_a_killed_adapt_go_and_those_of_a_live_one_stay():
    victim = """
import os, signal
from amean.commands.temporary_files import open_temporary_directory
with open_temporary_directory() as directory:
    (directory / "images.npy").touch()
    os.kill(os.getpid(), signal.SIGKILL)
"""
    with open_temporary_directory() as live:
        run_command("python", "-c", victim, check=False)
        (left,) = live.parent.glob("*/images.npy")
        with open_temporary_directory():
            assert live.stat().st_mode & 0o777 == 0o700
            assert not left.parent.exists()
    assert not list(live.parent.iterdir())
