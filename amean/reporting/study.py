"""A study's table and figures, from its record."""

from itertools import accumulate
from typing import Any

from amean.reporting.figures import create_panels, encode_png, plain_text
from amean.reporting.table import Table

Record = dict[str, Any]


def format_value(value: object) -> str:
    return f"{value:.4g}" if isinstance(value, float) else str(value)


def build_study_table(study: Record) -> Table:
    first, best, objective = study["trials"][0], study["best"], study["objective"]
    complete_count = sum(trial["complete"] for trial in study["trials"])
    note = f"{len(study['trials'])} trials, of which {complete_count} ran to the end. " + (
        "Oracle: chosen with the target's labels." if objective == "oracle" else "No target labels."
    )
    header = ["setting", f"trial {first['number']}", f"best: trial {best['number']}"]
    table = Table(study["study"], note, header)
    for group, prefix in (("settings", ""), ("scores", "score: ")):
        for name, value in best[group].items():
            values = (prefix + name, first[group].get(name, ""), value)
            table.add_row(*map(format_value, values))
    return table


@plain_text
def draw_study_figures(study: Record) -> dict[str, bytes]:
    objective = study["objective"]
    trials = [trial for trial in study["trials"] if trial["complete"]]
    numbers, values = [t["number"] for t in trials], [t["scores"][objective] for t in trials]

    history, (axis,) = create_panels(1, 1, 5, 3)
    axis.scatter(numbers, values, s=14)
    axis.step(numbers, list(accumulate(values, max)), where="post", color="tab:red")
    axis.set(xlabel="trial", ylabel=objective)

    slices, axes = create_panels(len(study["space"]), 3, 3, 2.4)
    for axis, (name, dimension) in zip(axes, study["space"].items(), strict=True):
        # The first trial's value may be outside a numeric range, such as `k: auto`.
        points = [
            t for t in trials if dimension["choices"] or not isinstance(t["settings"][name], str)
        ]
        sampled = [trial["settings"][name] for trial in points]
        axis.scatter(
            [*map(str, sampled)] if dimension["choices"] else sampled,
            [trial["scores"][objective] for trial in points],
            s=14,
            c=[trial["number"] for trial in points],
        )
        axis.set(xlabel=name, ylabel=objective)
        if dimension["log"]:
            axis.set_xscale("symlog" if min(sampled, default=1) <= 0 else "log")
            axis.xaxis.set_major_formatter("{x:g}")
            axis.xaxis.set_minor_formatter("")
    figures = {"History": history, "Slices (later trials are lighter)": slices}

    if study["importance"]:
        figures["Importance"], (axis,) = create_panels(1, 1, 5, 2.6)
        axis.barh([*study["importance"]][::-1], [*study["importance"].values()][::-1])
        axis.set(xlabel=f"importance for {objective} (PED-ANOVA)")
    return {caption: encode_png(figure) for caption, figure in figures.items()}
