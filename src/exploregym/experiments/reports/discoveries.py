"""The frames until the first three rewards: Tables A.3 to A.10, and Figures 4.5 and 4.6."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, NullFormatter

from exploregym.experiments.definitions.intrinsic import compute_phases
from exploregym.experiments.reports.plots import get_color
from exploregym.experiments.reports.tables import compute_interval, get_run_columns
from exploregym.experiments.reports.writer import PAGE_INCHES, escape_math
from exploregym.experiments.result_store import Result

_REWARD_LABELS = ("First reward", "Second", "Third")


def format_phase_label(method: str, phase: str) -> str:
    """Return the name of `method`, followed by `phase` if the run has pretraining."""
    return method if phase == "training" else f"{method}, {phase}"


def collect_discoveries(results: Sequence[Result]) -> pd.DataFrame:
    """Return a row for each run, phase and reward. `frames` counts from the phase's start, and is NaN if not found."""
    rows = []
    for result in results:
        for phase, (start, end) in compute_phases(result.job.config).items():
            discoveries = result.arrays[f"{phase}.{end}.discoveries"].tolist()
            for index in range(len(_REWARD_LABELS)):
                is_found = index < len(discoveries)
                columns = {"phase": phase, "reward": index + 1, "found": is_found}
                frames = {"frames": discoveries[index] if is_found else np.nan, "frames_run": end - start}
                rows.append(get_run_columns(result) | columns | frames)
    return pd.DataFrame(rows)


def summarize_discoveries(discoveries: pd.DataFrame) -> pd.DataFrame:
    """Return a row for each task, method, phase and reward, with a mean only if every run found the reward.

    `at_least` is a lower bound, which counts the other runs at the phase's last frame, much as the thesis does.
    """
    keys, rows = ["task", "method", "phase", "reward"], []
    for names, runs in discoveries.groupby(keys, sort=False):
        interval = {name: float(value) for name, value in compute_interval(runs["frames"]).items()}
        lower_bound = runs["frames"].fillna(runs["frames_run"]).mean()
        found_count = int(runs["found"].sum())
        note = "" if found_count == len(runs) else f"{found_count} of {len(runs)}" if found_count else "never"
        counts = {"found": found_count, "runs": len(runs), "note": note}
        rows.append(dict(zip(keys, names, strict=True)) | counts | interval | {"at_least": lower_bound})
    return pd.DataFrame(rows)


def draw_discoveries(table: pd.DataFrame) -> Figure:
    """Return a figure of the result of `summarize_discoveries`, with a panel for each task."""
    table = table.assign(label=list(map(format_phase_label, table["method"], table["phase"], strict=True)))
    labels, tasks = list(table["label"].unique()), list(table.groupby("task", sort=False))
    column_count = min(2, len(tasks))
    row_count = -(-len(tasks) // column_count)
    figure = Figure((PAGE_INCHES, row_count * (0.34 * len(labels) + 0.6) + 0.4), layout="constrained")
    for index, (task, rows) in enumerate(tasks):
        axes = figure.add_subplot(row_count, column_count, index + 1)
        axes.set(xscale="log", title=escape_math(str(task)), xlabel="Frames")
        for row in rows.itertuples():
            y, color = labels.index(row.label) + 0.26 * (row.reward - 2), get_color(row.reward - 1)
            if row.found == row.runs:
                axes.plot([row.low, row.high], [y, y], color=color, linewidth=0.8)
                axes.plot(row.mean, y, "o", color=color)
            else:
                axes.plot(row.at_least, y, ">", color=color, markerfacecolor="white", markersize=4.5)
                axes.annotate(row.note, (row.at_least, y), (5, 0), textcoords="offset points", va="center", fontsize=6)
        left, right = axes.get_xlim()
        left = 10 ** np.floor(np.log10(left))
        right *= (right / left) ** 0.15 if rows["note"].any() else 1  # a margin for the notes
        axes.set(xlim=(left, max(right, 10 * left)), ylim=(len(labels) - 0.5, -0.5))
        axes.set_yticks(range(len(labels)), ["" if index % column_count else escape_math(label) for label in labels])
        axes.xaxis.set(major_formatter=EngFormatter(sep=""), minor_formatter=NullFormatter())
        for stripe in range(1, len(labels), 2):
            axes.axhspan(stripe - 0.5, stripe + 0.5, color="0.95", linewidth=0, zorder=0)
    handles = [Line2D([], [], marker="o", color=get_color(i), label=label) for i, label in enumerate(_REWARD_LABELS)]
    bound_label = "Lower bound: not found in every run"
    handles.append(Line2D([], [], marker=">", color="0.3", markerfacecolor="white", linestyle="", label=bound_label))
    figure.legend(handles=handles, loc="outside lower center", ncols=len(handles))
    return figure
