"""Draw a report's figures as PNG bytes."""

import io
import math
from collections.abc import Mapping, Sequence
from typing import Any

import matplotlib as mpl
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from PIL import Image

plain_text = mpl.rc_context({"text.parse_math": False, "font.size": 9})
"""A decorator that keeps a $ in a user's name from starting a formula."""
_MARKERS = "os^vDP"
_MAX_LEGEND_ENTRIES = 120


def create_panels(
    count: int, max_columns: int, width: float, height: float, legend_height: float = 0
) -> tuple[Figure, list[Axes]]:
    """Sizes are in inches, and `width` and `height` are those of one panel."""
    column_count = min(max_columns, count)
    row_count = math.ceil(count / column_count)
    size = (width * column_count + 1.3, height * row_count + legend_height)
    figure = Figure(size, layout="constrained")
    return figure, [figure.add_subplot(row_count, column_count, i + 1) for i in range(count)]


def encode_png(figure: Figure) -> bytes:
    """A palette reduces the size to a third."""
    rgb, indexed = io.BytesIO(), io.BytesIO()
    figure.savefig(rgb, format="png", dpi=100)
    Image.open(rgb).convert("RGB").quantize(128, Image.Quantize.FASTOCTREE).save(indexed, "png")
    return indexed.getvalue()


def _get_colour(index: int) -> Any:
    """The ten saturated colours of `tab20` come before its ten pale ones."""
    return mpl.colormaps["tab20"](2 * index % 20 + index // 10 % 2)


@plain_text
def draw_accuracy_curves(curves: pd.DataFrame) -> bytes:
    """A panel per source and a line per method: the mean over seeds, within their range."""
    methods = [method for method in curves.method.unique() if method != "source_only"]
    figure, axes = create_panels(curves.source.nunique(), 3, 3.6, 3.3)
    lines = {}
    for axis, (source, runs) in zip(axes, curves.groupby("source", sort=False), strict=True):
        for method, points in runs.groupby("method", sort=False):
            colour = _get_colour(methods.index(method)) if method in methods else "black"
            band = points.groupby("step").accuracy.agg(["mean", "min", "max"])
            (lines[method],) = axis.plot(band.index, band["mean"], ".-", color=colour)
            axis.fill_between(band.index, band["min"], band["max"], color=colour, alpha=0.1, lw=0)
        axis.set(title=f"from {source}", xlabel="step", ylabel="pooled accuracy, %")
    figure.legend(lines.values(), map(str, lines), loc="outside right center", frameon=False)
    return encode_png(figure)


@plain_text
def draw_embeddings(
    activations: Mapping[str, Mapping[str, np.ndarray]], class_names: Sequence[str]
) -> dict[str, bytes]:
    """Return two figures with a t-SNE panel per method: coloured by `class`, and by `domain`."""
    from sklearn.manifold import TSNE

    points = {}
    for method, arrays in activations.items():
        features = np.nan_to_num(arrays["features"].astype(np.float32))
        perplexity = min(30, len(features) / 4)
        tsne = TSNE(perplexity=perplexity, max_iter=400, init="random", random_state=0)
        points[method] = tsne.fit_transform(features)
    arrays = next(iter(activations.values()))  # every method embeds the same images
    groups = {"class": np.array(class_names)[arrays["labels"]], "domain": arrays["domains"]}
    return {kind: _draw_scatter_panels(points, names) for kind, names in groups.items()}


def _draw_scatter_panels(points: Mapping[str, np.ndarray], group_names: np.ndarray) -> bytes:
    names = np.unique(group_names)
    column_count = max(1, 25 * min(4, len(points)) // (max(map(len, names)) + 6))
    legend_height = 0.2 * math.ceil(min(len(names), _MAX_LEGEND_ENTRIES) / column_count) + 0.1
    figure, axes = create_panels(len(points), 4, 2.6, 2.7, legend_height)
    handles = []
    for axis, (method, coordinates) in zip(axes, points.items(), strict=True):
        handles = [
            axis.plot(
                *coordinates[group_names == name].T,
                _MARKERS[index // 20 % len(_MARKERS)],
                color=_get_colour(index),
                markersize=2,
            )[0]
            for index, name in enumerate(names)
        ]
        axis.set(title=method, xticks=[], yticks=[])
    labels = [f" {name}" for name in names]  # matplotlib hides a label that starts with _
    figure.legend(
        handles[:_MAX_LEGEND_ENTRIES],
        labels[:_MAX_LEGEND_ENTRIES],
        loc="outside lower center",
        ncols=column_count,
        frameon=False,
        markerscale=3,
        handletextpad=0,
    )
    return encode_png(figure)
