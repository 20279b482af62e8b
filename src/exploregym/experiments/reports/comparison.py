"""The tables and the figure that compare methods across tasks. Sweeps and `exploregym plot` share them."""

import textwrap
from collections.abc import Collection
from dataclasses import dataclass
from itertools import combinations

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from exploregym.experiments.reports.aggregates import (
    compute_improvement_probability,
    compute_iqm,
    compute_performance_profile,
    normalize_scores,
)
from exploregym.experiments.reports.plots import draw_curve, draw_legend, get_color
from exploregym.experiments.reports.writer import PAGE_INCHES, escape_math

_THRESHOLD_COUNT = 101
_MAX_ANNOTATED_METHODS = 12


@dataclass(frozen=True)
class Comparison:
    """The result of `compare_methods`. `low` and `high` are 95% stratified bootstrap intervals.

    Attributes:
        normalization: for each task, the scores that become 0 and 1, and their source.
        iqm: for each method, the interquartile mean of its normalised scores.
        profiles: for each method and threshold, the fraction of runs with a higher normalised score.
        improvements: for each ordered pair of methods, the probability that the first has the better run.
    """

    normalization: pd.DataFrame
    iqm: pd.DataFrame
    profiles: pd.DataFrame
    improvements: pd.DataFrame

    @property
    def tables(self) -> dict[str, pd.DataFrame]:
        """The tables, by the stem of their file names."""
        return dict(vars(self))


def compare_methods(
    scores: pd.DataFrame, metric: str, minimize: bool = False, unit_scale_tasks: Collection[str] = ()
) -> Comparison | None:
    """Compare methods on the tasks where each has a score. Return None without two methods and one such task.

    Args:
        scores: a row for each run, with the columns `task`, `method` and `metric`. A score that is not finite is
            missing, and a method without any score is left out.
        metric: the column to compare.
        minimize: whether lower scores are better.
        unit_scale_tasks: tasks whose scores already run from 0 to 1. On any other, the worst run of all methods
            becomes 0 and the best 1.
    """
    runs = scores[np.isfinite(scores[metric].astype(float))]
    methods = list(runs["method"].unique())
    runs = runs[runs.groupby("task")["method"].transform("nunique") == len(methods)]
    if len(methods) < 2 or runs.empty:
        return None
    extremes = {"worst": "max" if minimize else "min", "best": "min" if minimize else "max"}
    scales = runs.groupby("task", sort=False)[metric].agg(**extremes).assign(source="runs")
    scales.loc[scales.index.isin(unit_scale_tasks)] = 0, 1, "task"
    runs = runs.assign(run=runs.groupby(["task", "method"]).cumcount())
    raw_scores = runs.pivot(index=["method", "run"], columns="task", values=metric)[scales.index]
    all_scores = normalize_scores(raw_scores, scales["worst"], scales["best"])
    by_method = {method: all_scores[raw_scores.index.get_level_values("method") == method] for method in methods}

    lowest, highest = min(np.nanmin(all_scores), 0), max(np.nanmax(all_scores), 1)
    thresholds = np.linspace(lowest, highest, _THRESHOLD_COUNT)
    iqm, profiles, improvements = [], [], {}
    for method, values in by_method.items():
        counts = {"tasks": len(scales), "runs": np.count_nonzero(~np.isnan(values))}
        iqm.append({"method": method, "metric": metric} | _name_columns("iqm", compute_iqm(values)) | counts)
        profile = _name_columns("fraction", compute_performance_profile(values, thresholds))
        profiles.append(pd.DataFrame({"method": method, "threshold": thresholds} | profile))
    for method, other in combinations(methods, 2):
        value, low, high = compute_improvement_probability(by_method[method], by_method[other])
        improvements[method, other], improvements[other, method] = (value, low, high), (1 - value, 1 - high, 1 - low)
    pairs = [(method, other) for method in methods for other in methods if method != other]
    return Comparison(
        scales.reset_index(),
        pd.DataFrame(iqm),
        pd.concat(profiles, ignore_index=True),
        pd.DataFrame(
            [(*pair, *improvements[pair]) for pair in pairs], columns=["method", "over", "probability", "low", "high"]
        ),
    )


def draw_comparison(comparison: Comparison, score_label: str) -> Figure:
    """Return a figure of the interquartile means, the probabilities of improvement and the performance profiles."""
    methods = list(comparison.iqm["method"])
    labels = [f"{index}. {textwrap.fill(method, 32)}" for index, method in enumerate(methods, 1)]
    top_height = 0.9 + len(methods) * (0.12 + 0.12 * max(label.count("\n") + 1 for label in labels))
    bottom_height = 2.3 + 0.05 * len(methods)
    figure = Figure((PAGE_INCHES, top_height + bottom_height + 0.4), layout="constrained")
    note = "" if comparison.iqm["low"].notna().all() else "\nA method with only one run on a task has no intervals"
    figure.suptitle(_describe_scores(comparison.normalization, score_label) + note, fontsize="medium")
    top, bottom = figure.subfigures(2, height_ratios=[top_height, bottom_height], squeeze=False).flat
    iqm_axes, matrix_axes = top.subplots(1, 2, sharey=True)
    _draw_improvements(matrix_axes, comparison.improvements, methods)
    for index, row in enumerate(comparison.iqm.itertuples()):
        iqm_axes.barh(index, row.high - row.low, 0.6, row.low, color=get_color(index), alpha=0.45)
        iqm_axes.vlines(row.iqm, index - 0.3, index + 0.3, color="black")
    thresholds = comparison.profiles["threshold"]
    limits = thresholds.min() - 0.02, thresholds.max() + 0.02
    iqm_axes.set(title="Interquartile mean, with 95% interval", xlabel="Normalised score", xlim=limits)
    iqm_axes.set_yticks(range(len(methods)), map(escape_math, labels))

    profile_axes, lines = bottom.subplots(), {}
    for index, (_, profile) in enumerate(comparison.profiles.groupby("method", sort=False)):
        lines[labels[index]] = draw_curve(
            profile_axes, profile.rename(columns={"fraction": "mean"}), "threshold", index
        )
    profile_axes.set(title="Performance profile, with 95% band", xlim=limits, ylim=(-0.03, 1.03))
    profile_axes.set(xlabel=r"Normalised score $\tau$", ylabel=r"Fraction of runs above $\tau$")
    draw_legend(figure, lines)
    return figure


def _name_columns(name: str, estimate: tuple[object, ...]) -> dict[str, object]:
    return dict(zip((name, "low", "high"), estimate, strict=True))


def _describe_scores(normalization: pd.DataFrame, score_label: str) -> str:
    task_count, relative_count = len(normalization), (normalization["source"] == "runs").sum()
    text = f"{score_label} on {task_count} task{'s' * (task_count > 1)}"
    if not relative_count:
        return f"{text}, not rescaled"
    scope = "" if relative_count == task_count else f" for {relative_count} of them"
    return f"{text}, scaled{scope} from the task's worst run (0) to its best (1)"


def _draw_improvements(axes: Axes, improvements: pd.DataFrame, methods: list[str]) -> None:
    matrix = improvements.pivot(index="method", columns="over", values="probability").loc[methods, methods]
    image = axes.imshow(matrix, cmap="RdBu", vmin=0, vmax=1, aspect="auto")
    axes.set(title="Probability that the row beats the column", xlabel="Bold: the 95% interval excludes 0.5")
    step = -(-len(methods) // _MAX_ANNOTATED_METHODS)
    axes.set_xticks(range(0, len(methods), step), map(str, range(1, len(methods) + 1, step)))
    axes.spines[:].set_visible(False)
    axes.tick_params(length=0)
    if len(methods) > _MAX_ANNOTATED_METHODS:
        axes.set_xlabel("")
        axes.figure.colorbar(image)
        return
    for row in improvements.itertuples():
        axes.annotate(
            f"{row.probability:.2f}",
            (methods.index(row.over), methods.index(row.method)),
            ha="center",
            va="center",
            fontsize="small" if len(methods) <= 8 else "x-small",
            color="white" if abs(row.probability - 0.5) > 0.3 else "black",
            weight="bold" if row.low > 0.5 or row.high < 0.5 else "normal",
        )
