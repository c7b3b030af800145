"""Run a study from the source that the argument names."""

import sys

from amean.commands.tune import tune_project
from amean.config.loading import load_params
from amean.exits import report_errors
from amean.files import write_json
from amean.runs.project import get_stage_file

if __name__ == "__main__":
    with report_errors():
        params, source = load_params(), sys.argv[1]
        write_json(get_stage_file(params.preset, f"tune-{source}"), tune_project(params, source))
