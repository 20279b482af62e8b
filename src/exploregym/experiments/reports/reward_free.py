"""Figures 5.2 and B.1 to B.9."""

from collections.abc import Sequence

import pandas as pd
from matplotlib.ticker import NullLocator

from exploregym.envs.kernel_mdp.plot import plot_mdp
from exploregym.experiments.definitions.reward_free import make_mdp
from exploregym.experiments.jobs import slugify
from exploregym.experiments.reports.plots import arrange_panels, draw_curves
from exploregym.experiments.reports.tables import collect_curves, select_last_values, write_tables
from exploregym.experiments.reports.writer import PAGE_INCHES, ReportWriter
from exploregym.experiments.result_store import Result
from exploregym.experiments.sweep import Part


def write_report(part: Part, results: Sequence[Result], writer: ReportWriter) -> pd.DataFrame:
    """Write the tables and figures of `part`, and return its summary."""
    curves = collect_curves(results, "rounds", ["gap"])
    means, summary = write_tables(part, results, curves, select_last_values(curves, ["gap"]), writer, minimize=True)
    figure, subplots = draw_curves(arrange_panels(part, "gap", "Suboptimality gap"), means, "rounds", "Rounds N")
    rounds = sorted(curves["rounds"].unique())
    for _, axes in subplots:
        axes.set(xscale="log", xticks=rounds, xticklabels=rounds, ylim=(-0.03 * axes.get_ylim()[1], None))
        axes.xaxis.set_minor_locator(NullLocator())
    writer.write_figure("gaps", figure)

    if not any(entry.variant for entry in (*part.tasks, *part.methods)):
        for task, config in {result.job.task.name: result.job.config for result in results}.items():
            mdp = make_mdp(config)
            figure = plot_mdp(mdp, sorted({0, mdp.n_states - 1}))
            figure.set_size_inches(PAGE_INCHES, 2)
            writer.write_figure(f"mdp-{slugify(task)}", figure)
    return summary
