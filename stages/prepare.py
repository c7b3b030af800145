"""Validate the params, decode the preset's images, and write the other stages' manifests."""

from amean.config.loading import load_params
from amean.exits import report_errors
from amean.pipeline.preparation import prepare

if __name__ == "__main__":
    with report_errors():
        prepare(load_params())
