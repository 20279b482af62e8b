import csv
import io
import json
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pytest

from exploregym.preferences.tables import file_formats
from exploregym.preferences.tables.table import read_table

CLEAN = "name,price,kind\nNA,1.5,sweet\n007,2.25,sour\nCafé,1200.5,sweet\n=1+1,-4,sour\n"
NAMES = ["NA", "007", "Café", "=1+1"]
FEATURES = [[1.5, 0], [2.25, 1], [1200.5, 0], [-4, 1]]
ROWS = [["NA", 1.5, "sweet"], ["007", 2.25, "sour"], ["Café", 1200.5, "sweet"], ["=1+1", -4, "sour"]]
HEADER = ["name", "price", "kind"]
SEMICOLONS = CLEAN.replace(",", ";").replace(".", ",")


EQUIVALENT_FILES = {
    "clean": CLEAN,
    "decimal commas": SEMICOLONS,
    "thousands points": SEMICOLONS.replace("1200", "1.200"),
    "thousands commas": CLEAN.replace("1200.5", '"1,200.5"'),
    "tabs": CLEAN.replace(",", "\t"),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "blank rows": "\n" + CLEAN.replace("\n", "\n\n,,\n"),
    "title": "Sweets, spring\n\n" + CLEAN,
    "title like a header": "Design\n" + CLEAN,
    "title with the delimiter": "Sweets, spring, 2026\n\n" + CLEAN,
    "padded title": "Sweets;;\n;;\n" + SEMICOLONS,
    "comments": "# Exported: today, at noon, by hand\n" + CLEAN,
    "concatenated with byte-order marks": "\ufeff" + CLEAN.replace("Café", "\ufeffname,price,kind\nCafé"),
    "quoted and padded": CLEAN.replace("NA,", '"NA" , '),
    "swiss grouping": CLEAN.replace("1200", "1'200"),
    "pipes": CLEAN.replace(",", "|"),
    "delimiter hint": "sep=;\n" + SEMICOLONS,
    "spaces": CLEAN.replace(",", " , "),
    "letter case": CLEAN.replace("name", "NAME").replace("1.5,sweet", "1.5,Sweet"),
    "decomposed accent": CLEAN.replace("é", "e\N{COMBINING ACUTE ACCENT}"),
    "currency": CLEAN.replace(",1.5", ",$1.5").replace("-4", "($4)"),
    "total": CLEAN + "Total,1200.25,\n",
    "repeated header": CLEAN.replace("Café", "name,price,kind\nCafé"),
    "reversed": "\n".join(",".join(line.split(",")[::-1]) for line in CLEAN.splitlines()),
    "pandas index": pd.DataFrame(ROWS, columns=HEADER).to_csv(),
}


@pytest.mark.parametrize("content", EQUIVALENT_FILES.values(), ids=EQUIVALENT_FILES)
def test_formatting_does_not_change_items(create_study, content):
    study = create_study(content)
    assert (study.items, study.features.tolist()) == (NAMES, FEATURES)


@pytest.mark.parametrize("delimiter", ",;\t|")
def test_random_tables_round_trip(write_table, delimiter):
    rng = np.random.default_rng(0)
    values = ["1,5", "2.25", "a|b|c", "one, two; three", 'say "hi"', "it's", "two\nlines", "", "x", "C:\\", "é ü"]
    for _ in range(40):
        header = ["name", *(f"column {index}" for index in range(rng.integers(1, 5)))]
        rows = [[f"item {index}", *rng.choice(values, len(header) - 1)] for index in range(rng.integers(2, 12))]
        csv.writer(buffer := io.StringIO(), delimiter=delimiter).writerows([header, *rows])
        columns = read_table(write_table(buffer.getvalue())).columns
        assert [list(row) for row in zip(*columns.values(), strict=True)] == rows


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ('name,code\na,"x;\ny;\nz;\nw;"\nb,"u;\nv;"\n', {"name": ["a", "b"], "code": ["x;\ny;\nz;\nw;", "u;\nv;"]}),
        ("name;kg, net\nLee, J;1,5\nKim, A\n", {"name": ["Lee, J", "Kim, A"], "kg, net": ["1,5", ""]}),
        ("name,tags\na,x|y|z\nb,z|y|w\n", {"name": ["a", "b"], "tags": ["x|y|z", "z|y|w"]}),
        ("name,a|b,c\nu,x,1\nv,y,2\n", {"name": ["u", "v"], "a|b": ["x", "y"], "c": ["1", "2"]}),
    ],
)
def test_other_delimiters_inside_cells(write_table, content, expected):
    assert read_table(write_table(content)).columns == expected


def test_json_lines_frames_and_dicts(create_study, write_table):
    frame = pd.DataFrame(ROWS, columns=HEADER)
    records = frame.to_dict("records")
    files = write_table("\n\n".join(map(json.dumps, records)), "a.jsonl"), write_table(json.dumps(records), "a.json")
    for source in [*files, frame, frame.set_index("name"), frame.convert_dtypes(), records, frame.to_dict("list")]:
        study = create_study(source)
        assert (study.items, study.features.tolist()) == (NAMES, FEATURES)
    with pytest.raises(ValueError, match="a list must hold names"):
        create_study(ROWS)


@pytest.mark.parametrize(
    ("file_name", "content"),
    [
        ("a.txt", "NA\nsalt, pepper\n\n007\n"),
        ("a.csv", "name\nNA\nsalt, pepper\n007\n"),
        ("a.csv", 'Spice rack\n\nname\nNA\n"salt, pepper"\n007\n'),
        ("a.csv", "Spice rack\n\nprompt\nNA\nsalt, pepper\n007\n"),
        ("a.csv", "Spices, spring\n\nname\nNA\nsalt, pepper\n007\n"),
        ("spices.csv", 'Spice\nNA\n"salt, pepper"\n007\n'),
        ("a.jsonl", '"NA"\n"salt, pepper"\n"007"\n'),
    ],
)
def test_one_column_of_names(create_study, file_name, content):
    study = create_study(content, file_name)
    assert study.items == ["NA", "salt, pepper", "007"]
    assert study.features.shape == (3, 0)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("name,x\na,1\nb,two\nc,3\n", r"row 3, column 'x': 'two' is not a number"),
        ("name,x\na,1\nb,inf\nc,3\n", r"row 3, column 'x': 'inf' is not a number"),
        ("name,x\na,1 kg\nb,500 g\nc,3 kg\n", r"row 3, column 'x': '500 g' is not in the same unit"),
        ("name,x\na,1.2k\nb,900\nc,3k\n", r"row 3, column 'x': '900' is not in the same unit"),
        ("name,x\na,$1\nb,€2\nc,$3\n", r"row 3, column 'x': '€2' is not in the same unit"),
        ("name;x\na;1,5\nb;2.5\nc;3,5\n", r"row 3, column 'x': '2.5' does not use the decimal mark"),
        ("name;x\na;950\nb;1.250\n", r"row 3, column 'x': '1.250' could be 1.25 or 1250; .* --decimal"),
        ("name,x\na,1\n,2\nc,3\n", r"row 3, column 'name': the item has no name"),
        ("name,x\na,1\nb,2,5\nc,3\n", r"row 3, column 3: '5' has no header"),
        ("name,x,X\na,1,2\nb,2,3\n", r"two columns are named 'X'"),
        ("a,1\nb,2\nc,3\n", r"row 1: '1' looks like data"),
        ("Apple\nBun\nCake\n", r"row 1: 'Apple' could be a header or an item"),
        ('name,x\na,1\n"b,2\nc,3\n', r"row 3: a quoted cell is not closed"),
        ('name,x\na,1\nb,"2', r"row 3: a quoted cell is not closed"),
        ('name,x\na,1\n"b,2\nc,3\n"d,4\ne,5\n', r"row 3: a quoted cell is not closed"),
        ("Line\nA\nB, c\nD\nE\n", r"row 1: 'Line' could be a header"),
        ("Line\nA, b\nC, d\nE, f\n", r"the header could be row 1 or row 2"),
        ("| name | kind |\n| --- | :--- |\n| a | x |\n| b | y |\n", "Markdown table; delete the line of dashes"),
        ('"mpg" "cyl"\n"Mazda" 21 6\n"Fiat" 22 4\n', "delimited by spaces"),
        (f"```csv\n{CLEAN}```\n", "line 1: .* Markdown code fence"),
        ("name,x\n", "no rows of data"),
        ("", "no rows of data"),
        ("name,x\na,1\n", "at least two"),
        ("name\nCafé\nThé\n".encode("cp1252"), "not UTF-8 .* --encoding"),
    ],
)
def test_invalid_file_raises_and_creates_no_study(create_study, tmp_path, content, message):
    with pytest.raises(ValueError, match=message):
        create_study(content)
    assert [path.name for path in tmp_path.iterdir()] == ["items.csv"]


@pytest.mark.parametrize(
    ("file_name", "message"),
    [("a.xlsx", "not an Excel workbook"), ("a.jsonl", "line 1: not JSON"), ("a.pdf", "unsupported file type")],
)
def test_content_must_match_suffix(create_study, file_name, message):
    with pytest.raises(ValueError, match=message):
        create_study(CLEAN, file_name)


def test_encoding_and_decimal_options(create_study):
    study = create_study("name;x\nCafé;950\nThé;1.250\n".encode("cp1252"), encoding="cp1252", decimal=",")
    assert (study.items, study.features.tolist()) == (["Café", "Thé"], [[950], [1250]])


def test_file_size_limit(create_study, monkeypatch):
    monkeypatch.setattr(file_formats, "MAX_FILE_BYTES", 10)
    with pytest.raises(ValueError, match="the limit for a table"):
        create_study(CLEAN)


def test_long_and_indented_cells_are_preserved(write_table):
    long_text, code = "Summarise this, briefly. " * 10_000 + "Thanks", "    if x:\n\treturn 1"
    table = read_table(write_table(f'name,prompt\na,"{long_text}"\nb,"\n{code}\n"\nc, plain \n'))
    assert table.columns["prompt"] == [long_text, code, "plain"]


def test_workbook_with_notes_sheet_title_and_number_format(create_study, tmp_path):
    workbook = openpyxl.Workbook()
    workbook.active.append(["Read me first"])
    sheet = workbook.create_sheet("sweets")
    for row in [["Sweets"], [], HEADER, *ROWS]:
        sheet.append(row)
    sheet["A5"], sheet["A5"].number_format, sheet["A7"].data_type = 7, "000", "s"
    workbook.save(path := tmp_path / "items.xlsx")
    study = create_study(path)
    assert (study.items, study.features.tolist()) == (NAMES, FEATURES)
    assert "read sheet 'sweets'" in study.describe()
    with pytest.raises(ValueError, match="nearest: sweets"):
        create_study(path, sheet="sweet")


def make_workbook(rows, replacements=()):
    """Return xlsx bytes. openpyxl writes no cached values, so `replacements` edit its XML."""
    workbook = openpyxl.Workbook()
    for row in rows:
        workbook.active.append(row)
    workbook.save(original := io.BytesIO())
    with zipfile.ZipFile(original) as source, zipfile.ZipFile(edited := io.BytesIO(), "w") as target:
        for name in source.namelist():
            xml = source.read(name).decode().replace("<v />", "<v></v>").replace("<v/>", "<v></v>")
            for old, new in replacements:
                xml = xml.replace(old, new)
            target.writestr(name, xml)
    return edited.getvalue()


FORMULA_ROWS = [["name", "price"], ["a", 1], ["b", "=B2*2"], ["c", 4]]


@pytest.mark.parametrize("replacements", [[], [("<v></v>", "<v>0</v>")]], ids=["openpyxl", "xlsxwriter"])
def test_formula_without_cached_value_raises_unless_ignored(create_study, replacements):
    content = make_workbook(FORMULA_ROWS, replacements)
    with pytest.raises(ValueError, match=r"row 3, column 'price': '=B2\*2' is a formula with no cached value"):
        create_study(content, "items.xlsx")
    assert create_study(content, "items.xlsx", columns={"price": "ignore"}).items == ["a", "b", "c"]


@pytest.mark.parametrize(
    ("replacements", "expected"),
    [
        ([("<v></v>", "<v>2</v>")], 2),
        ([("<v></v>", "<v>0</v>"), ("124519", "191029")], 0),
        ([('<c r="B3"', '<c r="B3" t="str"')], 2.5),
    ],
    ids=["number", "zero from Excel", "empty string"],
)
def test_formula_with_cached_value(create_study, replacements, expected):
    study = create_study(make_workbook(FORMULA_ROWS, replacements), "items.xlsx")
    assert study.features.tolist() == [[1], [expected], [4]]


def test_total_row_needs_no_cached_value(create_study):
    content = make_workbook([["name", "price"], ["a", 1], ["b", 2], ["Total", "=SUM(B2:B3)"]])
    assert create_study(content, "items.xlsx").features.tolist() == [[1], [2]]
