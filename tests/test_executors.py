"""`python -m benchmarks.cluster` runs jobs on a real Slurm."""

import os
import signal
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from amean.errors import ConfigError
from amean.executors import local, processes, slurm
from amean.executors.dispatch import choose_job_hardware
from amean.pipeline import runner
from amean.pipeline.execution import run_pending_jobs
from amean.tuning.study import run_study
from tests.helpers import build_job, prepare_project, run_command, write_params


@pytest.mark.parametrize("uri", [None, "sqlite:///mlflow.db", "mlruns", "file:///mlruns"])
def test_a_cluster_rejects_a_file_as_its_mlflow_store(uri, domains, monkeypatch):
    params, dataset = prepare_project(domains, executor="slurm")
    if uri:
        monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
    with pytest.raises(ConfigError, match=r"locks do not hold.*MLFLOW_TRACKING_URI"):
        run_pending_jobs(params, [build_job(params)])
    with pytest.raises(ConfigError, match=r"locks do not hold.*PostgreSQL"):
        run_study(params, dataset)
    assert not list(Path().glob("*.db"))


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"gpus_per_node": 1}, "cuda"),
        ({"gres": "tmp:10G,gpu:a100:10"}, "cuda"),
        ({"additional_parameters": {"gres": "gpu"}}, "cuda"),
        ({"additional_parameters": {"gpus-per-task": "h100:1"}}, "cuda"),
        ({"additional_parameters": {"tres_per_task": "cpu=4,gres/gpu=1"}}, "cuda"),
        ({"gpus_per_node": None, "additional_parameters": None}, "cpu"),
        ({"gres": "tmp:10G", "mem_per_gpu": "8G"}, "cpu"),
        ({"additional_parameters": {"gres": "gpu:0", "gpus": 0}}, "cpu"),
    ],
)
def test_jobs_get_the_gpu_that_slurm_is_asked_for(options, expected, tmp_path, domains):
    params = write_params(tmp_path, domains, executor="slurm", device="auto", slurm=options)
    assert choose_job_hardware(params).device.type == expected


def run_job_and_crash_once(job, device, report_progress):
    if not Path("crashed").exists():
        Path("crashed").touch()
        os.kill(os.getpid(), signal.SIGKILL)
    runner.run_job(job, device, report_progress)


def test_a_killed_worker_loses_no_run(domains, monkeypatch, mlflow_store):
    params, _ = prepare_project(domains)
    jobs = [build_job(params, "revgrad", setting) for setting in ("mtda", "btda")]
    monkeypatch.setattr("amean.pipeline.execution.run_job", run_job_and_crash_once)
    run_pending_jobs(params, jobs)
    assert all(path.exists() for path in (Path("crashed"), *(job.record_path for job in jobs)))


@pytest.mark.parametrize(("limit", "expected"), [("", 16), ("3", 3), ("4,2", 4), ("99", 16)])
def test_workers_share_the_threads_that_omp_num_threads_allows(limit, expected, monkeypatch):
    monkeypatch.setattr(local, "cpu_count", lambda only_physical_cores: 16)
    monkeypatch.setenv("OMP_NUM_THREADS", limit)
    assert local.get_thread_budget() == expected
    assert local.list_worker_devices("cpu", "auto") == ["cpu"] * expected


@given(st.integers(0, 30), st.integers(0, 23), st.integers(0, 59))
def test_every_slurm_time_format_gives_the_same_minutes(days, hours, minutes):
    total = (days * 24 + hours) * 60 + minutes
    texts = [total, f"{total}:00", f"{days * 24 + hours:02}:{minutes:02}:00"]
    texts += [f"{days}-{hours}:{minutes}", f"{days}-{hours:02}:{minutes:02}:00"]
    assert {slurm.parse_time_limit(text) for text in texts} == {total}
    assert slurm.parse_time_limit(f"{days}-{hours}") == total - minutes
    assert slurm.parse_time_limit(f"{total}:01") == total + 1


def test_an_invalid_slurm_time_is_rejected():
    with pytest.raises(ConfigError, match=r"slurm\.time"):
        slurm.parse_time_limit("4h")


def test_jobs_in_hidden_partitions_count_as_queued(tmp_path, monkeypatch):
    script = tmp_path / "squeue"
    script.write_text('#!/bin/sh\necho 7_0\ncase " $* " in *" --all "*) echo 7_1;; esac\n')
    script.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert slurm.list_queued_jobs("batch") == {"7_0", "7_1"}


def test_workers_need_no_fork_server_on_windows(monkeypatch):
    code = "import multiprocessing.context as context; del context.ForkServerContext\n"
    code += "import sys; sys.modules['multiprocessing.forkserver'] = None\n"
    run_command(
        "python", "-c", code + "import amean.executors.processes, amean.pipeline.preparation"
    )
    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", "win32")
        context = processes.get_worker_context()
    assert context.get_start_method() == "spawn"
