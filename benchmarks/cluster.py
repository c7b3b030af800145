"""Run a grid and a study on a real two-node Slurm on loopback, and compare them with local ones.

    python -m benchmarks.cluster

It needs root, and Debian's slurmctld, slurmd, slurm-client, munge and postgresql. It starts and
stops its own servers. One job is killed after its first checkpoint and requeued, then pre-empted.
"""

import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import psutil
import yaml
from mlflow import MlflowClient
from mlflow.entities import Run

from amean.commands.init import init_project
from amean.files import read_json
from benchmarks import servers

_SHORT_STEPS, _LONG_STEPS = 60, 9000
"""Steps. The long run outlasts the minute before its first checkpoint."""


def _create_project(directory: Path, executor: str) -> Path:
    init_project(directory)
    params = yaml.safe_load((directory / "params.yaml").read_text(encoding="utf-8"))
    block = {"backbone": "lenet", "sources": ["mnist"], "seeds": [0]}
    variants: dict[str, Any] = {"short": {}, "no partition": {"k": 1}}
    variants["long"] = {"train.steps": _LONG_STEPS, "train.batch_size": 16, "refresh_every": 3000}
    params["presets"]["digits_mini"] |= {
        "grid": [block],
        "ablate": [block | {"variants": variants}],
    }
    params["presets"]["digits_mini"].pop("defaults", None)
    params["train"]["steps"] = _SHORT_STEPS
    params["tune"] |= {"sources": ["mnist"], "trials": 4, "jobs": 2, "sampler": "random"}
    params["tune"]["objective"] = "agreement"
    params |= {"executor": executor, "device": "cpu", "workers": 2}
    (directory / "params.yaml").write_text(yaml.safe_dump(params), encoding="utf-8")
    return directory


def _start_stages(directory: Path, variables: dict[str, str]) -> "subprocess.Popen[bytes]":
    stages = ("prepare", "train digits_mini ablate", "tune mnist")
    script = " && ".join(f'"$0" -m stages.{stage}' for stage in stages)
    variables = os.environ | variables | {"LOKY_MAX_CPU_COUNT": "2"}
    return subprocess.Popen(["sh", "-c", script, sys.executable], cwd=directory, env=variables)


def _find_long_run(client: MlflowClient) -> Run:
    experiment = client.get_experiment_by_name("digits_mini").experiment_id
    (run,) = client.search_runs([experiment], "tags.variant = 'long'")
    return run


def _get_process_id(run: Run) -> int:
    return int(run.data.tags["process"].partition("@")[0])


def _wait_until(stages: "subprocess.Popen[bytes]", condition: Callable[[], object]) -> None:
    while not condition():
        assert stages.poll() is None, "the stages ended before the long run was interrupted twice"
        time.sleep(1)


def _release_job(job: str) -> bool:
    """Slurm would otherwise hold a requeued job for two minutes."""
    time.sleep(3)
    return not subprocess.run(["scontrol", "update", f"JobId={job}", "StartTime=now"]).returncode


def _interrupt_long_run(
    directory: Path, client: MlflowClient, stages: "subprocess.Popen[bytes]"
) -> str:
    """Kill the long run, as a failing node would. After its requeue, signal pre-emption."""
    _wait_until(stages, lambda: list(directory.glob(".runs/*/checkpoint.pt")))
    first = psutil.Process(_get_process_id(_find_long_run(client)))
    job = first.environ()["SLURM_JOB_ID"]
    first.send_signal(signal.SIGSTOP)
    subprocess.run(["scontrol", "requeue", job], check=True)
    first.kill()
    _wait_until(stages, lambda: _release_job(job))

    _wait_until(stages, lambda: _get_process_id(_find_long_run(client)) != first.pid)
    second = psutil.Process(_get_process_id(_find_long_run(client)))
    time.sleep(5)
    second.send_signal(signal.SIGUSR2)  # what Slurm sends before the time limit too
    second.wait(60)
    _wait_until(stages, lambda: _release_job(job))
    return str(_find_long_run(client).info.run_id)


def _read_results(directory: Path) -> tuple[dict[str, Any], list[Any]]:
    runs = read_json(directory / "runs/digits_mini/ablate.json")
    weights = {
        name: (
            record["curves"],
            (directory / ".runs" / record["key"] / "network.safetensors").read_bytes(),
        )
        for name, record in runs.items()
    }
    return weights, read_json(directory / "runs/digits_mini/tune-mnist.json")["trials"]


def main() -> None:
    with TemporaryDirectory() as temporary_directory, ExitStack() as stack:
        root = Path(temporary_directory)
        os.environ["SLURM_CONF"] = str(stack.enter_context(servers.start_slurm(root / "slurm")))
        stores = {
            "MLFLOW_TRACKING_URI": stack.enter_context(servers.start_mlflow(root / "mlflow")),
            "AMEAN_STORAGE": stack.enter_context(servers.start_postgresql()),
        }
        client = MlflowClient(stores["MLFLOW_TRACKING_URI"])
        local, cluster = (
            _create_project(root / "local", "local"),
            _create_project(root / "cluster", "slurm"),
        )
        running = _start_stages(cluster, stores)
        killed = _interrupt_long_run(cluster, client, running)
        assert [_start_stages(local, {}).wait(), running.wait()] == [0, 0]

        assert _read_results(cluster) == _read_results(local)
        runs = client.search_runs([client.get_experiment_by_name("digits_mini").experiment_id])
        assert [run.info.status for run in runs] == ["FINISHED"] * (3 + 1 + 4)
        steps = [point.step for point in client.get_metric_history(killed, "loss/class")]
        assert len(steps) == len(set(steps))
        jobs = subprocess.check_output(["scontrol", "show", "jobs"], text=True)
        assert all(text in jobs for text in ("NodeList=n1", "NodeList=n2", "Restarts=2"))
    print(
        "Weights, curves and trials on Slurm equal the local ones, after a kill and a pre-emption."
    )


if __name__ == "__main__":
    main()
