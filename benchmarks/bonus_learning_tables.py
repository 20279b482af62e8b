"""The Markdown tables of `bonus_learning.py`. A row of results is a case and the records of its finished runs."""

import warnings

import numpy as np
from bonus_learning_cases import BASELINE
from scipy import stats


def format_section(rows):
    """Return the tables of one section: frames to the target for cases that have one, and final scores for the rest."""
    with_target = [(case, records) for case, records in rows if case.target is not None]
    without_target = [(case, records) for case, records in rows if case.target is None]
    tables = [format_targets(with_target)] if with_target else []
    return "\n\n".join(tables + ([format_final_scores(without_target)] if without_target else []))


def format_targets(rows):
    """Return a table of each seed's frames to the target. A seed that missed it shows its final score."""
    lines = []
    for case, records in rows:
        counts = [record["frames_to_target"] for record in records]
        cells = [
            f"no ({format_score(record['score'])})" if count is None else format_duration(case, count)
            for record, count in zip(records, counts, strict=True)
        ]
        unit = "episodes" if case.episode_length else "frames"
        target = f"{case.target:.0%} success" if case.metric == "success" else f"return {case.target:g}"
        target += f" within {format_duration(case, case.frames)} {unit}"
        met = f"{sum(count is not None for count in counts)} of {len(counts)}"
        lines.append([format_name(case), format_bonus(case), target, met, ", ".join(cells)])
    return format_table(["task", "bonus", "target", "seeds that met it", "when, for each seed"], lines)


def format_final_scores(rows):
    """Return a table of mean final scores, each beside that of its task's baseline: no bonus, or else the last case."""
    baselines = {case.name: (case, records) for case, records in sorted(rows, key=lambda row: row[0].bonus == BASELINE)}
    lines = []
    for case, records in rows:
        baseline, baseline_records = baselines[case.name]
        if case is baseline and sum(other.name == case.name for other, _ in rows) > 1:
            continue
        scores = [record["score"] for record in records]
        baseline_scores = [record["score"] for record in baseline_records if case is not baseline]
        cells = [format_name(case), format_duration(case, case.frames), format_bonus(case), format_mean(scores)]
        suffix = "" if baseline.bonus == BASELINE or case is baseline else f" with {format_bonus(baseline)}"
        lines.append([*cells, format_mean(baseline_scores) + suffix, *compare_scores(scores, baseline_scores)])
    header = ["task", "frames", "bonus", "score ± sd (seeds)", "baseline", "difference (95% interval)", "verdict"]
    return format_table(header, lines)


def compare_scores(scores, baseline_scores):
    """Return the difference of the means with Welch's 95% interval, and whether that interval excludes 0."""
    if min(len(scores), len(baseline_scores)) < 2:
        return "", ""
    difference = low = high = np.mean(scores) - np.mean(baseline_scores)
    if np.ptp(scores) or np.ptp(baseline_scores):
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # one sample may be constant
            low, high = stats.ttest_ind(scores, baseline_scores, equal_var=False).confidence_interval()
    verdict = "**lower**" if high < 0 else "higher" if low > 0 else "within noise"
    return f"{format_score(difference)} ({format_score(low)} to {format_score(high)})", verdict


def format_mean(scores):
    if not scores:
        return ""
    deviation = f" ± {format_score(np.std(scores, ddof=1))}" if len(scores) > 1 else ""
    return f"{format_score(np.mean(scores))}{deviation} ({len(scores)})"


def format_score(score):
    return f"{score:z,.{0 if abs(score) >= 1000 else 1 if abs(score) >= 10 else 2 if abs(score) >= 1 else 3}f}"


def format_duration(case, frames):
    if case.episode_length:
        return f"{frames // case.episode_length:,}"
    return f"{frames / 1e6:.3g}M" if frames >= 999_500 else f"{frames / 1e3:.0f}k"


def format_name(case):
    return f"{case.name} (held out)" if case.held_out else case.name


def format_bonus(case):
    return ", ".join(filter(None, [f"`{case.bonus}`" if case.bonus else "default", case.variant]))


def format_table(header, lines):
    return "\n".join(f"| {' | '.join(cells)} |" for cells in (header, ["---"] * len(header), *lines))
