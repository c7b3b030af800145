"""Finish the runs of a stage. The arguments are the preset and the stage."""

import sys

from amean.exits import report_errors
from amean.files import write_json
from amean.pipeline.manifests import read_manifest
from amean.runs import project
from amean.startup import freeze_imports


def main(preset: str, stage: str) -> None:
    if not read_manifest(preset, stage):  # no runs, so nothing slow is imported
        write_json(project.get_stage_file(preset, stage), {})
        write_json(project.get_weights_directory(preset, stage) / "index.json", {})
        return
    from amean.executors.processes import get_worker_context

    get_worker_context()
    with freeze_imports():
        from amean.config.loading import load_params
        from amean.pipeline.training_stage import run_training_stage
    run_training_stage(load_params(), stage)


if __name__ == "__main__":
    with report_errors():
        main(*sys.argv[1:])
