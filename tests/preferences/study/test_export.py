import csv
from pathlib import Path

import openpyxl
import pandas as pd
import pytest

from exploregym.preferences import Study


def create_answered_study(names):
    study = Study.create("answered.study", names)
    for index, name in enumerate(names):
        study.tell(name, names[index - 1], index % 3 / 2)
    return study


def assert_not_replaced(study, path, message):
    content = Path(path).read_bytes()
    for export in (study.export, study.export_answers):
        with pytest.raises(ValueError, match=message):
            export(path, overwrite=True)
    assert Path(path).read_bytes() == content


def test_csv_escapes_formulas():
    study = create_answered_study(["=1+1", "@sum", "-2", "a;=b", "Café"])
    study.export("ranking.csv")
    rows = list(csv.DictReader(Path("ranking.csv").read_text("utf-8-sig").splitlines()))
    assert {row["item"] for row in rows} == {"'=1+1", "'@sum", "'-2", "a;=b", "Café"}
    assert [float(row["utility"]) for row in rows] == pytest.approx(study.ranking()["utility"], abs=1e-4)


def test_workbook_stores_names_as_text():
    names = ["=1+1", "007", "#N/A", "-2", "Café"]
    study = create_answered_study(names)
    study.export("ranking.XLSX")
    rows = list(openpyxl.load_workbook("ranking.XLSX").active.iter_rows(min_row=2))
    assert {(row[0].value, row[0].data_type) for row in rows} == {(name, "s") for name in names}
    assert [row[1].value for row in rows] == pytest.approx(study.ranking()["utility"], abs=1e-4)


@pytest.mark.parametrize("name", ["a\x1bb", "a" * 40_000], ids=["control", "long"])
def test_name_that_workbook_cannot_hold_raises(name):
    with pytest.raises(ValueError, match=r"export to \.csv"):
        Study.create("s.study", [name, "b"]).export("ranking.xlsx")
    assert not Path("ranking.xlsx").exists()


@pytest.mark.parametrize("path", ["answers.csv", "answers.xlsx"])
def test_exported_answers_rebuild_study(path):
    study = create_answered_study(["=1+1", "007", "#N/A", "-2", "Café", "café"])
    study.import_votes(pd.DataFrame({"winner": ["007", "-2"], "loser": ["Café", "=1+1"]}), batch="=batch")
    study.export_answers(path)
    copy = Study.from_votes("copy.study", path)
    pd.testing.assert_frame_equal(copy.answers().drop(columns="imported"), study.answers().drop(columns="imported"))


@pytest.mark.parametrize("path", ["out.csv", "out.xlsx"])
def test_overwrite_replaces_empty_file_and_earlier_exports(study, path):
    Path(path).touch()
    study.export(path, overwrite=True)
    study.tell("apple", "bun", 1)
    study.import_votes(pd.DataFrame({"winner": ["cake"], "loser": ["bun"]}))
    other = Study.create("other.study", ["a", "b"])
    for export in (other.export, study.export, study.export_answers, study.export_answers):
        with pytest.raises(FileExistsError):
            export(path)
        export(path, overwrite=True)
    assert len((pd.read_csv if path.endswith("csv") else pd.read_excel)(path)) == 2


def test_overwrite_replaces_no_table_of_any_study(study, snacks, write_file):
    study.import_votes(write_file("votes.csv", "winner,loser\napple,bun\n"))
    pd.read_csv(snacks).to_excel("items.xlsx", index=False)
    Path("archive").mkdir()
    moved, other = Study.open(study.path.rename("archive/moved.study")), Study.create("other.study", ["a", "b"])
    for exporter in (moved, other):
        for path in (
            snacks,
            "votes.csv",
            "items.xlsx",
            write_file("broken.xlsx", "text"),
            write_file("binary.csv", b"\xff\0"),
        ):
            assert_not_replaced(exporter, path, "not an earlier export")


def test_overwrite_replaces_no_study(study):
    for path in (study.path, Study.create("study.csv", ["a", "b"]).path):
        assert_not_replaced(study, path, "is a study")


def test_overwrite_keeps_export_that_user_extended(study):
    study.tell("apple", "bun", 1)
    study.export_answers("answers.csv")
    with Path("answers.csv").open("a") as file:
        file.write("cake,date,0\n")
    study.ranking().assign(comment="mine").to_csv("ranking.csv", index=False)
    with pd.ExcelWriter("ranking.xlsx") as writer:
        for sheet in ("ranking", "notes"):
            study.ranking().to_excel(writer, sheet_name=sheet, index=False)
    for path in ("answers.csv", "ranking.csv", "ranking.xlsx"):
        assert_not_replaced(study, path, "not an earlier export")


def test_overwrite_keeps_ranking_that_is_items_file():
    create_answered_study(["a", "b", "c", "d"]).export("round1.csv")
    study = Study.create("round2.study", "round1.csv")
    assert_not_replaced(study, Path("round1.csv").rename("renamed.csv"), "is the items file")
    for _ in range(2):
        study.export("round2.csv", overwrite=True)


def test_overwrite_keeps_answers_that_are_votes_file():
    create_answered_study(["a", "b", "c"]).export_answers("rater.csv")
    study = Study.create("merged.study", ["a", "b", "c"])
    study.import_votes("rater.csv")
    assert_not_replaced(study, "rater.csv", "is a votes file|holds answers, so a ranking")
    assert_not_replaced(study, Path("rater.csv").rename("renamed.csv"), "is a votes file|holds answers, so a ranking")


@pytest.mark.parametrize("path", ["answers.csv", "answers.xlsx"])
def test_overwrite_loses_no_answer(study, path):
    study.import_votes(pd.DataFrame({"winner": ["apple", "cake"], "loser": "bun"}))
    study.export_answers(path)
    carried = Study.create("carried.study", study.items[1:])
    carried.import_votes(study.path)
    for other in (carried, Study.create("recreated.study", study.items)):
        assert_not_replaced(other, path, "holds answers")

    study.tell("apple", "bun", 1)
    study.export_answers(path, overwrite=True)
    with pytest.raises(ValueError, match="a ranking never overwrites it"):
        study.export(path, overwrite=True)
    study.undo()
    study.remove_import("DataFrame")
    study.export_answers(path, overwrite=True)  # The study's log still has the undone and removed rows.
    assert (pd.read_csv if path.endswith("csv") else pd.read_excel)(path).empty
