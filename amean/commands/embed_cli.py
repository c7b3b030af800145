"""The command-line interface of `amean embed`."""

from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, Option

from amean.commands.options import parse_settings
from amean.commands.project_cli import delegate_to_project
from amean.config.schema import parse_scalar
from amean.config.settings import Precision
from amean.startup import freeze_imports


def embed(
    images: Annotated[Path, Argument(help="A tree of images, a list of paths, or one image.")],
    out: Annotated[Path, Option(help="The Parquet file to write.")],
    backbone: Annotated[
        str | None,
        Option(help="siglip2_base, dinov2_small, any timm model.", show_default="SigLIP 2"),
    ] = None,
    weights: Annotated[Path | None, Option(help="A local file of the backbone's weights.")] = None,
    scale_from: Annotated[
        Path | None, Option(help="An earlier output, whose scale for 16-bit images is reused.")
    ] = None,
    device: Annotated[str, Option(help="auto, cpu, mps, cuda or cuda:N.")] = "auto",
    precision: Annotated[
        Precision, Option(help="auto is bf16 where the hardware has it.")
    ] = "auto",
    workers: Annotated[
        str | None, Option(metavar="auto|N", help="Concurrent jobs; auto is one per core or GPU.")
    ] = None,
    executor: Annotated[Literal["local", "slurm"], Option(help="Where the jobs run.")] = "local",
    slurm: Annotated[
        list[str] | None,
        Option(metavar="KEY=VALUE", help="Such as partition=gpu. May be repeated."),
    ] = None,
    skip_unreadable: Annotated[
        bool, Option("--skip-unreadable", help="Leave out and list unreadable images.")
    ] = False,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace earlier output.")] = False,
) -> None:
    """Write an embedding per image, which adapt and predict accept in place of the images."""
    delegate_to_project()
    slurm_options = parse_settings(slurm or [], "--slurm")
    with freeze_imports():
        from amean.commands.embed import embed as embed_images
        from amean.hardware import reuse_memory

    reuse_memory()
    worker_count: Any = parse_scalar(workers) if workers else None
    result = embed_images(
        images,
        out,
        backbone=backbone,
        weights=weights,
        scale_from=scale_from,
        device=device,
        precision=precision,
        workers=worker_count,
        executor=executor,
        slurm=slurm_options,
        skip_unreadable=skip_unreadable,
        overwrite=overwrite,
    )
    if result.skipped:
        skipped_file = out.with_suffix(".skipped.csv")
        print(f"Left out {len(result.skipped):,} unreadable image(s): see {skipped_file}")
    print(f"Wrote {result.row_count:,} embeddings to {out}")
