"""Each vote counts once, or the import raises an error whose advice gives the right total."""

import re
import shlex
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from exploregym.preferences import Study

NAMES = ["Ash", "Birch", "Cedar", "Elm", "Fir", "Gum", "Hazel", "Ivy"]
SWAPPED_COLUMNS = {"winner": "loser", "loser": "winner"}


def draw_votes(count, seed=0, names=NAMES):
    rng = np.random.default_rng(seed)
    return pd.DataFrame([rng.choice(names, 2, replace=False) for _ in range(count)], columns=["winner", "loser"])


def write_votes(path, votes):
    votes.to_csv(path, index=False)
    return path


def count_pairs(table):
    return Counter(map(tuple, table.iloc[:, :2].to_numpy()))


def list_import_sizes(study):
    return dict(study.list_imports()[["name", "votes"]].to_numpy().tolist())


def apply_advised_removals(study, error):
    for name in shlex.split(re.search(r"pass (--remove-import .*?) \(", str(error))[1])[1::2]:
        study.remove_import(name)


@pytest.fixture
def first_study():
    study = Study.create("first.study", NAMES)
    study.import_votes(write_votes("votes.csv", draw_votes(40)))
    return study


@pytest.fixture
def second_study(first_study):
    study = Study.create("second.study", NAMES)
    study.import_votes(first_study.path)
    return study


@pytest.mark.parametrize(("vote_count", "item_count"), [(100, 4), (200, 3), (1000, 4)])
@pytest.mark.parametrize("is_carried_over", [False, True])
def test_table_is_recognized_after_items_are_added(vote_count, item_count, is_carried_over):
    study, votes = Study.create("s.study", NAMES[:item_count]), draw_votes(vote_count)
    study.import_votes(votes)
    if is_carried_over:
        study = Study.create("carried.study", NAMES)
        study.import_votes("s.study")
    else:
        study.add_items(NAMES[item_count:])
    for _ in range(2):
        study.import_votes(votes.sample(frac=1, random_state=0))
        assert count_pairs(study.answers()) == count_pairs(votes)


@pytest.mark.parametrize("item_count", [2, 3, 4, 6])
@pytest.mark.parametrize(("is_cumulative", "expected"), [(True, 300), (False, 400)])
def test_second_count_table_raises_and_advice_gives_total(item_count, is_cumulative, expected):
    votes = draw_votes(300, names=NAMES[:item_count])
    for path, part in (("poll 1.csv", votes[:100]), ("poll 2.csv", votes)):
        write_votes(path, part.value_counts().sort_index().reset_index())
    study = Study.from_votes("s.study", "poll 1.csv")
    with pytest.raises(ValueError, match=r"may share its votes with the import 'poll 1\.csv'") as error:
        study.import_votes("poll 2.csv")
    if is_cumulative:
        apply_advised_removals(study, error.value)
    study.import_votes("poll 2.csv", batch=None if is_cumulative else "new")
    study.import_votes("poll 2.csv")
    assert len(study.answers()) == expected


@pytest.mark.parametrize("step", [5, 40, 200])
def test_sparse_part_of_import_is_never_added(step):
    study = Study.from_votes("s.study", votes := draw_votes(150))
    with pytest.raises(ValueError, match="may share its votes"):
        study.import_votes(votes[30::step])


def test_replaced_file_raises_although_it_includes_another_import(first_study):
    first_study.import_votes(other := draw_votes(20, seed=1))
    with pytest.raises(ValueError, match=r"has changed .* the import 'votes\.csv'"):
        first_study.import_votes(write_votes("votes.csv", pd.concat([other, draw_votes(40, seed=2)])))


def test_renamed_and_edited_table_on_two_items_raises():
    study = Study.from_votes("s.study", votes := draw_votes(40, names=NAMES[:2]))
    votes.iloc[1] = votes.iloc[1, ::-1].to_numpy()
    with pytest.raises(ValueError, match="may share its votes"):
        study.import_votes(votes)


@pytest.mark.parametrize("is_file", [False, True])
def test_new_batch_replaces_rows_that_were_taken_for_growth(is_file):
    study, votes = Study.create("s.study", NAMES), draw_votes(4)
    study.import_votes(write_votes("ann.csv", votes[:2]))
    source = write_votes("bob.csv", votes) if is_file else votes
    assert "--batch NEW_NAME" in str(study.import_votes(source))
    for batch in ("bob", "bob", None):
        study.import_votes(source, batch=batch)
        assert list_import_sizes(study) == {"ann.csv": 2, "bob": 4}


def test_new_batch_replaces_remainder_of_joined_table():
    study, votes = Study.create("s.study", NAMES), draw_votes(12)
    for path, part in (("ann.csv", votes[:5]), ("eve.csv", votes[5:10]), ("bob.csv", votes)):
        study.import_votes(write_votes(path, part))
    study.import_votes("bob.csv", batch="bob")
    assert list_import_sizes(study) == {"ann.csv": 5, "eve.csv": 5, "bob": 12}


def test_new_batch_keeps_import_that_it_contains_by_chance():
    study, votes = Study.create("s.study", NAMES), draw_votes(6, names=NAMES[:3])
    for path, count in (("old.csv", 4), ("votes.csv", 6)):
        study.import_votes(write_votes(path, votes[:count]))
    study.import_votes(write_votes("votes.csv", draw_votes(200, seed=1, names=NAMES[:3])), batch="new")
    assert list_import_sizes(study) == {"old.csv": 4, "votes.csv": 2, "new": 200}


def test_filtered_own_answers_raise_until_batch_is_named():
    study = Study.create("s.study", NAMES)
    for winner, loser in (votes := draw_votes(20)).to_numpy():
        study.tell(winner, loser, 1)
    with pytest.raises(ValueError, match="repeats answers of this study"):
        study.import_votes(votes[3::6])
    assert study.import_votes(votes[3::6], batch="other").added == 3


def test_later_version_of_table_is_listed_and_removed_under_its_own_name():
    study, votes = Study.create("s.study", NAMES), draw_votes(45)
    for path, count in (("jan.csv", 25), ("all.csv", 40), ("all.csv", 45), ("jan.csv", 25)):
        study.import_votes(write_votes(path, votes[:count]))
    assert list_import_sizes(study) == {"jan.csv": 25, "all.csv": 20}
    carried = Study.from_votes("carried.study", "all.csv")
    assert [carried.import_votes(source).added for source in (study.path, study.answers())] == [0, 0]
    assert study.remove_import("jan.csv") == 25
    assert study.import_votes("all.csv").added == 25


@pytest.mark.parametrize("is_table_first", [False, True])
def test_carry_over_does_not_undo_removal(first_study, is_table_first):
    study = Study.create("second.study", NAMES)
    for source in ["votes.csv"] * is_table_first + [first_study.path]:
        study.import_votes(source)
    study.remove_import("votes.csv")
    result = study.import_votes(first_study.path)
    assert (result.added, result.duplicates, result.removed) == (0, 0, {"votes.csv": 40})
    study.import_votes("votes.csv", columns=SWAPPED_COLUMNS)
    assert study.import_votes(first_study.path).added == 0
    assert count_pairs(study.answers()) == count_pairs(draw_votes(40)[["loser", "winner"]])


def test_removal_in_first_study_is_reported(first_study, second_study):
    first_study.remove_import("votes.csv")
    assert "still counted in this study: 'votes.csv'" in str(second_study.import_votes(first_study.path))
    assert len(second_study.answers()) == 40


def test_single_vote_does_not_match_edge_of_another_import(first_study):
    votes = draw_votes(15, seed=1)
    first_study.import_votes(write_votes("other.csv", votes))
    assert first_study.import_votes(write_votes("other.csv", pd.concat([votes, draw_votes(40)[:1]]))).added == 1


def test_old_export_restores_removed_import_only_on_request(first_study):
    first_study.export_answers("answers.csv")
    first_study.remove_import("votes.csv")
    batches = (None, "votes.csv", "votes.csv", None)
    assert [first_study.import_votes("answers.csv", batch=batch).added for batch in batches] == [0, 40, 0, 0]


def test_removed_answers_of_study_return_with_that_study(first_study, second_study):
    first_study.tell("Ash", "Elm", 1)
    second_study.import_votes(first_study.path)
    second_study.remove_import("first.study")
    sources = (first_study.answers(), first_study.path, first_study.path)
    assert [second_study.import_votes(source).added for source in sources] == [0, 1, 0]


@pytest.mark.parametrize(("path", "is_export"), [("votes.csv", False), ("votes.csv", True), ("fixed.csv", False)])
@pytest.mark.parametrize(("is_replacement", "expected"), [(True, 40), (False, 80)])
def test_table_corrected_in_first_study_raises(first_study, second_study, path, is_export, is_replacement, expected):
    first_study.remove_import("votes.csv")
    first_study.import_votes(Path("votes.csv").rename(path), columns=SWAPPED_COLUMNS)
    source = first_study.answers() if is_export else first_study.path
    with pytest.raises(ValueError, match=r"may replace the import 'votes\.csv'") as error:
        second_study.import_votes(source)
    if is_replacement:
        apply_advised_removals(second_study, error.value)
    for batch in ("votes.csv" if is_replacement else "new", None):
        second_study.import_votes(source, batch=batch)
        assert len(second_study.answers()) == expected
    assert count_pairs(second_study.answers()) >= count_pairs(first_study.answers())


@pytest.mark.parametrize("answer_count", [1, 4, 12])
@pytest.mark.parametrize("table_size", [0, 3, 40])
def test_own_answers_without_timestamps_are_not_added(answer_count, table_size):
    study = Study.create("s.study", NAMES)
    if table_size:
        study.import_votes(draw_votes(table_size, seed=1))
    for winner, loser in draw_votes(answer_count).to_numpy():
        study.tell(winner, loser, 1)
    votes = study.answers()[["left", "right", "outcome"]]
    for source in (votes, votes[table_size:]):
        if answer_count < 10:
            with pytest.raises(ValueError, match=r"repeats answers of this study|may share its votes"):
                study.import_votes(source)
        else:
            assert study.import_votes(source).added == 0


def test_sheets_of_workbook_are_separate_tables():
    with pd.ExcelWriter("votes.xlsx") as writer:
        for seed, sheet in enumerate(("jan", "feb")):
            draw_votes(20, seed).to_excel(writer, sheet_name=sheet, index=False)
    study = Study.create("s.study", NAMES)
    assert [study.import_votes("votes.xlsx", sheet=sheet).added for sheet in ("jan", "feb") * 2] == [20, 20, 0, 0]


@pytest.mark.parametrize("seed", range(20))
def test_random_operations_give_true_total_or_raise(seed):
    rng = np.random.default_rng(seed)
    names = NAMES[: rng.integers(4, 9)]
    study = Study.create("0.study", names[: rng.integers(3, len(names) + 1)])
    logs = [draw_votes(rng.choice([15, 40, 200]), rng, names) for _ in range(2)]
    paths, expected = ["a.csv", "b.csv"], [Counter(), Counter()]
    for step in range(1, 13):
        index, operation = rng.integers(2), rng.choice(["import", "grow", "rename", "reorder", "add", "carry"])
        if operation == "grow":
            logs[index] = pd.concat([logs[index], draw_votes(rng.choice([1, 10, 300]), rng, names)])
        elif operation == "rename":
            paths[index] = f"{step}.csv"
        elif operation == "reorder":
            logs[index] = logs[index].sample(frac=1, random_state=rng)
        elif operation == "add" and len(study.items) < len(names):
            study.add_items(names[len(study.items) :][: rng.integers(1, 5)])
        elif operation == "carry":
            source = study.path if rng.integers(2) else study.answers()
            study = Study.create(f"{step}.study", study.items[: rng.integers(3, 12)])
            for counts in expected:
                for pair in [pair for pair in counts if not set(pair) <= set(study.items)]:
                    del counts[pair]
            if any(expected):
                study.import_votes(source)
        if rng.random() < 0.7:
            votes = logs[index]
            try:
                study.import_votes(write_votes(paths[index], votes), unknown_items="skip")
            except ValueError as error:
                assert "nothing was imported" in str(error)  # noqa: PT017
            else:
                expected[index] = count_pairs(votes[votes.isin(study.items).all(axis=1)])
        assert count_pairs(study.answers()) == expected[0] + expected[1]
