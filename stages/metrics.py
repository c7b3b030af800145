"""Write the preset's report, and log its results to the MLflow runs."""

from amean.config.loading import load_params
from amean.exits import report_errors
from amean.startup import freeze_imports

with freeze_imports():
    from amean.reporting.publish import publish_report
    from amean.reporting.report import write_report

if __name__ == "__main__":
    with report_errors():
        params = load_params()
        publish_report(write_report(params), params)
