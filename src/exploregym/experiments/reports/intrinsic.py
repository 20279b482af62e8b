"""Figures 4.3, 4.4 and A.11, the heatmaps, and the search over beta."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from exploregym.experiments.definitions.intrinsic import LOG_KEYS, compute_phases, compute_snapshot_frames
from exploregym.experiments.jobs import slugify
from exploregym.experiments.reports import discoveries
from exploregym.experiments.reports.plots import Panel, arrange_panels, draw_curves, draw_heatmap
from exploregym.experiments.reports.tables import RUN_COLUMNS, collect_curves, select_last_values, write_tables
from exploregym.experiments.reports.writer import ReportWriter, escape_math
from exploregym.experiments.result_store import Result
from exploregym.experiments.sweep import Part

_TITLES = {
    "return": "Return",
    "observation_coverage": "Observation coverage",
    "position_coverage": "Position coverage",
    "policy_entropy": "Policy entropy",
}
_MINIGRID_ACTION_COUNT = 7
_HEATMAP_LIMITS = (1e-4, 0.1)


def write_report(part: Part, results: Sequence[Result], writer: ReportWriter) -> pd.DataFrame:
    """Write the tables and figures of `part`, and return its summary."""
    curves = collect_curves(results, "frames", list(LOG_KEYS))
    observation_counts = curves.groupby(RUN_COLUMNS)["observations"].max().groupby(["task", "method"]).mean()
    curves["observation_coverage"] = curves["observations"] / curves["task"].map(
        observation_counts.groupby("task").max()
    )
    scores = select_last_values(curves, [*LOG_KEYS, "observation_coverage"])
    scores.insert(len(RUN_COLUMNS), "mean_return", curves.groupby(RUN_COLUMNS, sort=False)["return"].mean().to_numpy())
    minigrid_tasks = {result.job.task.name for result in results if result.job.config["env"].startswith("MiniGrid-")}
    means, summary = write_tables(part, results, curves, scores, writer, False, unit_scale_tasks=minigrid_tasks)
    writer.write_figure("curves", _draw_learning_curves(part, results, means))

    writer.write_table("discoveries", per_run := discoveries.collect_discoveries(results))
    writer.write_table("discovery-table", per_method := discoveries.summarize_discoveries(per_run))
    writer.write_figure("discoveries", discoveries.draw_discoveries(per_method))
    for task in part.tasks:
        fixed_level_results = [
            result
            for result in results
            if result.job.task == task and "levels" in {**task.settings, **result.job.method.settings}
        ]
        if fixed_level_results:
            writer.write_figure(f"heatmaps-{slugify(task.name)}", _draw_snapshots(task.name, fixed_level_results))
    return summary


def _draw_learning_curves(part: Part, results: Sequence[Result], means: pd.DataFrame) -> Figure:
    if any(method.variant for method in part.methods):
        grid = arrange_panels(part, "return", "Return")
    else:
        labels = {method.name: method.name for method in part.methods}
        titles = {name: title for name, title in _TITLES.items() if name == "return" or name in set(means["metric"])}
        grid = [
            [Panel(task.name, name, "" if row else title, task.name, labels) for name, title in titles.items()]
            for row, task in enumerate(part.tasks)
        ]
    figure, subplots = draw_curves(grid, means, "frames", "Frames")
    configs = {(result.job.task.name, result.job.method.name): result.job.config for result in results}
    for panel, axes in subplots:
        if not axes.lines:
            continue
        panel_configs = [configs[panel.task, method] for method in panel.labels if (panel.task, method) in configs]
        for start, _ in filter(None, {compute_phases(config).get("fine-tuning") for config in panel_configs}):
            axes.axvline(start, color="0.5", linestyle="-.", linewidth=0.6)
        axes.set_xlim(left=0)
        if panel_configs[0]["env"].startswith("MiniGrid-"):
            if panel.metric == "policy_entropy":
                axes.axhline(np.log(_MINIGRID_ACTION_COUNT), color="0.5", linestyle="-.", linewidth=0.6)
            top = max(axes.dataLim.ymax, 1)
            axes.set_ylim(min(axes.dataLim.ymin, 0) - 0.04 * top, 1.04 * top)
    return figure


def _draw_snapshots(task: str, results: Sequence[Result]) -> Figure:
    """Return heatmaps with a column for each method and phase and a row for each snapshot, summed over seeds."""
    columns: dict[str, list[tuple[int, np.ndarray, np.ndarray]]] = {}
    for method in dict.fromkeys(result.job.method.name for result in results):
        runs = [result for result in results if result.job.method.name == method]
        config = runs[0].job.config
        for phase, frame_counts in compute_snapshot_frames(config).items():
            column = columns[discoveries.format_phase_label(method, phase).replace(", ", "\n")] = []
            for frames in frame_counts:
                visits, reachable = (
                    np.sum([run.arrays[f"{phase}.{frames}.{name}"] for run in runs], axis=0)
                    for name in ("visits", "reachable")
                )
                column.append((frames - compute_phases(config)[phase][0], visits, reachable > 0))
    row_height = visits.shape[0] / visits.shape[1] + 0.25
    figure = Figure((1.05 * len(columns) + 0.9, 3 * row_height + 0.6), layout="constrained")
    figure.suptitle(escape_math(task))
    axes_by_column = figure.subplots(3, len(columns), squeeze=False).T
    for column_axes, (title, column) in zip(axes_by_column, columns.items(), strict=True):
        column_axes[0].set_title(escape_math(title))
        for axes, (frames, visits, reachable) in zip(column_axes, column, strict=True):
            image = draw_heatmap(axes, visits, reachable)
            image.set_clim(*_HEATMAP_LIMITS)
            axes.set_xlabel(f"{EngFormatter(sep='')(float(f'{frames:.2g}'))} frames")
    figure.colorbar(image, ax=figure.axes, label="Fraction of frames", shrink=0.7, extend="both")
    return figure
