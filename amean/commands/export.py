"""`amean export`: write a model as ONNX, or as an MLflow model."""

import os
from pathlib import Path

from amean.commands.output import require_writable_output, stage_output
from amean.errors import AmeanError
from amean.runs.restore import load_model


def export(
    model: str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    mlflow: bool = False,
    all_outputs: bool = False,
    overwrite: bool = False,
) -> Path:
    """Write `model`, a directory from `adapt`, an MLflow run ID or an MLflow URI, to `out`.

    The ONNX input `images` is (N, H, W, 3) uint8 RGB, for any N, H and W. The outputs are
    `labels`, (N,) class names, and `probabilities`, (N, C), whose maximum is the confidence.

    Args:
        mlflow: write a directory for `mlflow.pyfunc.load_model`, in place of an ONNX file.
        all_outputs: add the ONNX outputs `confidence`, `source_only_labels` and `unknown_scores`.
    """
    path = Path(out)
    require_writable_output(path, overwrite, directory=mlflow)
    if mlflow and path.exists() and any(path.iterdir()) and not (path / "MLmodel").exists():
        raise AmeanError(f"{path} holds something other than an MLflow model, so it is kept")
    loaded = load_model(model)
    if not mlflow:
        from amean.inference.onnx_export import write_onnx

        write_onnx(loaded, path, all_outputs=all_outputs)
        return path

    from amean.inference.pyfunc import write_mlflow_model

    with stage_output(path, overwrite, stale_names=()) as staging_directory:
        write_mlflow_model(loaded, staging_directory)
    return path
