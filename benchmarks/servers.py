"""Real servers on loopback, each stopped when its block ends."""

import os
import shutil
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

POSTGRESQL_DIRECTORIES = sorted(Path("/usr/lib/postgresql").glob("*/bin"))


def find_free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


@contextmanager
def run_server(*command: object, port: int | None = None) -> Iterator[None]:
    with subprocess.Popen(
        [*map(str, command)], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    ) as process:
        try:
            while port:
                assert process.poll() is None, f"{command} did not start"
                with socket.socket() as probe:
                    if probe.connect_ex(("127.0.0.1", port)) == 0:
                        break
                time.sleep(0.3)
            yield
        finally:
            process.terminate()


@contextmanager
def start_postgresql() -> Iterator[str]:
    port = find_free_port()
    user = "postgres" if os.geteuid() == 0 else None  # the server refuses to run as root
    with TemporaryDirectory() as directory:
        if user:
            shutil.chown(directory, user)

        def run_program(program: str, *arguments: str) -> None:
            command = [
                str(POSTGRESQL_DIRECTORIES[-1] / program),
                "-D",
                f"{directory}/data",
                *arguments,
            ]
            subprocess.run(command, user=user, cwd=directory, check=True, stdout=subprocess.DEVNULL)

        run_program("initdb", "--no-sync", "--auth=trust", "--username=amean")
        run_program("pg_ctl", "-o", f"-h 127.0.0.1 -p {port} -k {directory}", "-l", "log", "start")
        try:
            yield f"postgresql+psycopg://amean@127.0.0.1:{port}/postgres"
        finally:
            run_program("pg_ctl", "-m", "immediate", "stop")


@contextmanager
def start_mlflow(directory: Path) -> Iterator[str]:
    directory.mkdir()
    os.environ |= {
        "MLFLOW_DISABLE_TELEMETRY": "true",
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
    }
    port, stores = find_free_port(), [f"--backend-store-uri=sqlite:///{directory}/mlflow.db"]
    stores.append(f"--artifacts-destination={directory}")
    command = [sys.executable, "-m", "mlflow", "server", "--host=127.0.0.1", "--workers=1"]
    with run_server(*command, f"--port={port}", *stores, port=port):
        yield f"http://127.0.0.1:{port}"


@contextmanager
def start_slurm(directory: Path) -> Iterator[Path]:
    """Two nodes of one core. Yields the file for `SLURM_CONF`."""
    directory.mkdir()
    host, (control, *ports) = (
        socket.gethostname().partition(".")[0],
        [find_free_port() for _ in "abc"],
    )
    nodes = dict(zip(("n1", "n2"), ports, strict=True))
    settings = {
        "ClusterName": "loopback",
        "SlurmctldHost": f"{host}(127.0.0.1)",
        "SlurmctldPort": control,
        "SlurmUser": "root",
        "AuthInfo": f"socket={directory}/munge",
        "CommunicationParameters": "NoCtldInAddrAny,NoInAddrAny",
        "ProctrackType": "proctrack/linuxproc",
        "TaskPlugin": "task/none",
        "MpiDefault": "none",
        "SlurmdParameters": "config_overrides",
        "StateSaveLocation": directory,
        "SlurmdSpoolDir": directory / "%n",
        "SlurmctldPidFile": directory / "control.pid",
        "SlurmdPidFile": directory / "%n.pid",
        "MinJobAge": 3600,
    }
    lines = [f"{name}={value}" for name, value in settings.items()]
    for node, port in nodes.items():
        lines.append(f"NodeName={node} NodeHostname={host} NodeAddr=127.0.0.1 Port={port} CPUs=1")
    lines.append("PartitionName=p Nodes=n1,n2 Default=YES State=UP")
    file = directory / "slurm.conf"
    file.write_text("\n".join(lines) + "\n", encoding="utf-8")
    (directory / "munge.key").write_bytes(os.urandom(128))
    munge = [f"--{kind}-file={directory}/munge.{kind}" for kind in ("key", "pid", "seed")]
    with ExitStack() as stack:
        stack.enter_context(
            run_server("munged", "-F", "--force", f"--socket={directory}/munge", *munge)
        )
        time.sleep(1)
        stack.enter_context(run_server("slurmctld", "-D", "-f", file, port=control))
        for node, port in nodes.items():
            stack.enter_context(run_server("slurmd", "-D", "-N", node, "-f", file, port=port))
        yield file
