import pandas as pd
import pytest

TABLE = "name,price,kind\nApple,1,fruit\nBun,2,cake\nDate,4,fruit\n"
NAMES = ["Apple", "Bun", "Date"]


@pytest.mark.parametrize(
    "footer",
    [
        "Total,7,",
        "Summe,7,",
        "Average,2.33,",
        "Average price:,2.3,-",
        "Grand total (EUR),7,All",
        "\nTotal,99,",
        "Total,7,\nMean,2.33,\nMax,4,\nAll prices include tax",
        "Source: the canteen",
        ",,Note: spring prices",
        "* estimated,,",
        "Total: 3 items",
        "\nPrices as of last spring",
    ],
)
def test_unambiguous_footers_are_dropped_and_reported(create_study, footer):
    study = create_study(TABLE + footer)
    assert (study.items, study.features.tolist()) == (NAMES, [[1, 1], [2, 0], [4, 1]])
    assert study.describe().count("a summary or a note") == len(footer.strip().splitlines())


@pytest.mark.parametrize(
    "row", ["Total,99,", "Average,3,", "Total,,", "Total,7,fruit", "Source: survey, 2024", "Prices as of last spring"]
)
def test_ambiguous_row_raises_unless_it_is_first(create_study, row):
    with pytest.raises(ValueError, match=r"items\.csv, row 5: .* looks like a summary or a note"):
        create_study(TABLE + row)
    study = create_study(TABLE.replace("Apple", f"{row}\nApple"))
    assert study.items == [row.split(",")[0], *NAMES]


@pytest.mark.parametrize(
    "rows", ["Total,3,yogurt", "Total Recall,7,", "Max,4,", "*NSYNC,3,", "Udon,,", "Average,2.33,\nFig,3,fruit"]
)
def test_items_with_summary_names_are_kept(create_study, rows):
    study = create_study(TABLE + rows)
    assert study.items == NAMES + [row.split(",")[0] for row in rows.splitlines()]


def test_lists_of_names(create_study):
    assert create_study("Shell\nBP\nTotal\n", "a.txt").items[-1] == "Total"
    assert create_study("Shell\nBP\n\nSource: a survey\n", "b.txt").items == ["Shell", "BP"]
    assert len(create_study("Note: a\nNote: b\nNote: c\n", "c.txt").items) == 3
    assert len(create_study(["Be brief", "Be kind", "Note: be exact"]).items) == 3


def test_footer_does_not_affect_inferred_kinds(create_study):
    study = create_study("id,name,price\n1,a,1\n2,b,2\n3,c,4\nTotal,,7\nSource: me\n")
    assert study.features.tolist() == [[1], [2], [4]]


def test_rows_appended_below_footers_are_added(create_study, write_table):
    study = create_study(TABLE + "Total,7,\nSource: the canteen\n")
    study.add_items(pd.DataFrame({"name": ["Average"], "price": [9]}))
    changes = study.update_items(
        write_table(TABLE + "Total,7,\nSource: the canteen\nFig,3,fruit\nAverage,9,\nNote: new\n")
    )
    assert changes[-1][-1] == "skipped row 9, 'Note: new': a summary or a note"
    assert study.items == [*NAMES, "Average", "Fig"]
