import numpy as np
import pandas as pd
import pytest

from exploregym.experiments.reports.comparison import compare_methods, draw_comparison


def make_scores(values):
    rows = [(task, method, score) for (task, method), scores in values.items() for score in scores]
    return pd.DataFrame(rows, columns=["task", "method", "score"])


SCORES = {("T", "a"): [10, 20], ("T", "b"): [30, 50], ("U", "a"): [0.2, 0.4], ("U", "b"): [0.4, 0.6]}


def test_costs_are_reversed_and_scaled_within_each_task():
    comparison = compare_methods(make_scores(SCORES), "score", minimize=True)
    assert comparison.normalization.values.tolist() == [["T", 50, 10, "runs"], ["U", 0.6, 0.2, "runs"]]
    assert comparison.iqm["iqm"].tolist() == pytest.approx([0.875, 0.25])  # of 1, 0.75, 1, 0.5 and 0.5, 0, 0.5, 0
    assert comparison.improvements.values.tolist() == [["a", "b", 0.9375, 0.75, 1], ["b", "a", 0.0625, 0, 0.25]]
    assert comparison.profiles.query("0.595 < threshold < 0.605")["fraction"].tolist() == [0.75, 0]


def test_unit_scale_task_is_not_rescaled():
    comparison = compare_methods(make_scores(SCORES), "score", unit_scale_tasks={"U"})
    assert comparison.normalization.values.tolist() == [["T", 10, 50, "runs"], ["U", 0, 1, "task"]]
    assert comparison.iqm["iqm"].tolist() == pytest.approx([0.225, 0.55])
    figure = draw_comparison(comparison, "Return")
    assert figure.get_suptitle().startswith("Return on 2 tasks, scaled for 1 of them")
    cells = {text.xy: text.get_text() for axes in figure.axes for text in axes.texts}
    assert cells == {(1, 0): "0.06", (0, 1): "0.94"}  # by column and row


def test_tasks_that_a_method_lacks_and_methods_without_scores_are_left_out():
    incomplete = SCORES | {("T", "b"): [30, np.nan, 50], ("V", "a"): [7], ("V", "b"): [np.nan], ("T", "c"): [np.nan]}
    expected_tables = compare_methods(make_scores(SCORES), "score").tables
    for name, table in compare_methods(make_scores(incomplete), "score").tables.items():
        pd.testing.assert_frame_equal(table, expected_tables[name])


@pytest.mark.parametrize("values", [{}, {("T", "a"): [1, 2]}, {("T", "a"): [1], ("U", "b"): [2]}])
def test_nothing_to_compare(values):
    assert compare_methods(make_scores(values), "score") is None
