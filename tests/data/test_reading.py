import csv
import gzip
import io
import lzma
import zipfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pytest

import mogecash
from mogecash.data.reading import read_table
from mogecash.data.table import MAX_COLUMNS, Table
from mogecash.utils.errors import InputError

ContentReader = Callable[..., Table]


@pytest.fixture(scope="module")
def loans():
    rng = np.random.default_rng(0)
    row_count = 60
    return pd.DataFrame(
        {
            "town": rng.choice(["Köln", "São Paulo", "Paris, TX", "NA"], row_count),
            "age": rng.integers(18, 80, row_count),
            "monthly income": rng.uniform(-500, 9000, row_count).round(2),
            "applied": pd.Timestamp("2021-01-01") + pd.to_timedelta(rng.integers(0, 900, row_count), "D"),
            "owner": rng.random(row_count) < 0.5,
            "debt": np.where(rng.random(row_count) < 0.2, np.nan, rng.integers(0, 9999, row_count)),
            "approved": rng.choice(["yes", "no"], row_count),
        }
    )


@pytest.fixture
def read_content(tmp_path):
    """Return a function that writes text or bytes to table.csv, and reads that file."""

    def write_and_read(content, header=None):
        path = tmp_path / "table.csv"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(path, header)

    return write_and_read


def format_csv(frame, **options):
    return frame.to_csv(**{"index": False, "lineterminator": "\n"} | options)


def get_cells(table: Table, name):
    return [table[name].get_cell(row_index) for row_index in range(len(table))]


def compress_zip(content):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr("table.csv", content)
        archive.writestr("__MACOSX/._table.csv", "")
    return buffer.getvalue()


def format_income(frame, format_amount):
    return frame.assign(**{"monthly income": frame["monthly income"].map(format_amount)})


SERIALIZERS = {
    "plain": format_csv,
    "tabs": lambda frame: format_csv(frame, sep="\t"),
    "bars": lambda frame: format_csv(frame, sep="|"),
    "spaces": lambda frame: format_csv(frame, sep=" ", na_rep="?"),
    "spaces after rows": lambda frame: format_csv(frame, sep=" ", na_rep="?").replace("yes\n", "yes \n"),
    "decimal commas": lambda frame: format_csv(frame, sep=";", decimal=","),
    "quoted decimal commas": lambda frame: format_csv(frame, decimal=","),
    "all quoted": lambda frame: format_csv(frame, quoting=csv.QUOTE_ALL),
    "space before quotes": lambda frame: format_csv(frame, quoting=csv.QUOTE_ALL).replace('","', '", "'),
    "padded": lambda frame: format_csv(frame, sep=";").replace(";", " ; "),
    "capitals": lambda frame: format_csv(frame).upper(),
    "underscores": lambda frame: format_csv(frame).replace("monthly income", "Monthly_Income"),
    "bom": lambda frame: format_csv(frame).encode("utf-8-sig"),
    "utf-16": lambda frame: format_csv(frame, sep="\t").encode("utf-16"),
    "cp1252": lambda frame: format_csv(frame).encode("cp1252"),
    "split accents": lambda frame: format_csv(frame).replace("ö", "o\u0308", 3),
    "crlf": lambda frame: format_csv(frame, lineterminator="\r\n"),
    "cr": lambda frame: format_csv(frame, lineterminator="\r"),
    "gzip": lambda frame: gzip.compress(format_csv(frame).encode()),
    "zip": lambda frame: compress_zip(format_csv(frame)),
    "parquet": lambda frame: frame.to_parquet(),
    "title": lambda frame: "Loans, all branches\nExported:,2024-01-01\n\n" + format_csv(frame),
    "padded title": lambda frame: "Loans,,,,,,\n,,,,,,\n" + format_csv(frame),
    "excel hint": lambda frame: "sep=;\n" + format_csv(frame, sep=";"),
    "group names": lambda frame: "who,who,money,money,money,money,result\n" + format_csv(frame),
    "units": lambda frame: format_csv(frame).replace("approved\n", "approved\n,years,,,,,\n"),
    "no units": lambda frame: format_csv(frame).replace("approved\n", "approved\n,-,-,,,-,\n"),
    "exponents": lambda frame: format_csv(format_income(frame, "{:e}".format)),
    "totals": lambda frame: format_csv(frame) + "Total,2900,123456.5,,,9,\n",
    "empty rows": lambda frame: format_csv(frame).replace("yes\n", "yes\n\n  \n,,,,,,\n"),
    "trailing separators": lambda frame: format_csv(frame).replace("\n", ",\n"),
    "trailing separators in data": lambda frame: (
        format_csv(frame).replace("\n", ",\n").replace("approved,", "approved")
    ),
    "question marks": lambda frame: format_csv(frame, na_rep="?"),
    "n/a": lambda frame: format_csv(frame, na_rep="N/A"),
    "thousands": lambda frame: format_csv(format_income(frame, "{:,.2f}".format)),
    "thousands points": lambda frame: format_csv(
        format_income(frame, lambda x: f"{x:,.2f}".translate(str.maketrans(",.", ".,"))), sep=";"
    ),
    "accounting negatives": lambda frame: format_csv(
        format_income(frame, lambda x: f"${x:,.2f}" if x >= 0 else f"(${-x:,.2f})")
    ),
    "unit": lambda frame: format_csv(format_income(frame, "{} EUR".format)),
    "day first": lambda frame: format_csv(frame, date_format="%d/%m/%Y"),
    "month first": lambda frame: format_csv(frame, date_format="%m/%d/%y"),
    "dotted dates": lambda frame: format_csv(frame, date_format="%d.%m.%Y"),
    "named months": lambda frame: format_csv(frame, date_format="%b %d, %Y"),
    "timestamps": lambda frame: format_csv(frame, date_format="%Y-%m-%dT02:00:00+02:00"),
}


@pytest.mark.parametrize("file_format", SERIALIZERS)
def test_read_table_gives_same_table_for_any_format(loans, read_content: ContentReader, file_format):
    table = read_content(SERIALIZERS[file_format](loans))
    np.testing.assert_array_equal(table["monthly income"].get_numbers(), loans["monthly income"])
    np.testing.assert_array_equal(table["debt"].get_numbers(), loans["debt"])
    assert table.compute_digest() == Table.from_frame(loans).compute_digest()


def test_read_table_skips_cover_sheet(loans, tmp_path):
    with pd.ExcelWriter(tmp_path / "loans.xlsx") as workbook:
        pd.DataFrame({"about": ["Loans"]}).to_excel(workbook, sheet_name="Cover")
        loans.to_excel(workbook, sheet_name="Data", index=False, startrow=2, startcol=1)
    table = read_table(tmp_path / "loans.xlsx")
    assert table.compute_digest() == Table.from_frame(loans).compute_digest()
    assert "'Data'" in table.notes[0]


@pytest.mark.parametrize(
    "dtype", ["float32", "Float64", "Int64", "object", "category", "Sparse[float]", "str"]
)
def test_from_frame_gives_same_numbers_for_any_dtype(dtype):
    frame = pd.DataFrame({"x": [3, np.nan, 1]}).astype(dtype)
    np.testing.assert_array_equal(Table.from_frame(frame)["x"].get_numbers(), [3, np.nan, 1])


@pytest.mark.slow
def test_read_table_agrees_with_pandas_on_adult():
    path = Path(mogecash.__file__).parent / "examples" / "adult.csv.gz"
    table = read_table(path)
    frame = pd.read_csv(path)
    assert table.names == tuple(frame.columns)
    np.testing.assert_array_equal(table["fnlwgt"].get_numbers(), frame["fnlwgt"])
    np.testing.assert_array_equal(table["workclass"].get_ranks() < 0, frame["workclass"] == "?")


def test_digest_changes_with_order_names_and_values(loans):
    variants = [
        loans,
        loans[::-1],
        loans.rename(columns={"age": "years"}),
        loans.assign(age=loans["age"] + (loans.index == 7)),
        loans.assign(town=loans["town"].replace("NA", "")),
    ]
    assert len({Table.from_frame(variant).compute_digest() for variant in variants}) == len(variants)


@pytest.mark.parametrize("title", ["", "|1x3 Cross validator\n", "Loans,,,,,,\n"])
def test_read_table_retains_first_row_without_header(loans, read_content: ContentReader, title):
    table = read_content(title + format_csv(loans, header=False))
    assert table.names[:2] == ("column1", "column2")
    np.testing.assert_array_equal(table["column2"].get_numbers(), loans["age"])


def test_read_table_detects_header_unless_overridden(loans, read_content: ContentReader):
    text_frame = loans[["town", "approved"]]
    assert (
        len(read_content(format_csv(text_frame)))
        == len(read_content(format_csv(text_frame, header=False)))
        == 60
    )
    assert len(read_content(format_csv(text_frame), header=False)) == 61
    assert read_content("1,2\n3,4\n5,6\n", header=True).names == ("1", "2")
    assert read_content(format_csv(pd.DataFrame(np.eye(4)))).names == ("0", "1", "2", "3")


def test_read_table_names_unnamed_and_duplicate_columns(read_content: ContentReader):
    assert read_content('"x","y"\n"1",5,6\n"2",7,8\n"3",9,9\n').names == ("unnamed1", "x", "y")
    assert read_content("a,b,a\n1,2,3\n").names == ("a", "b", "a.1")


@pytest.mark.parametrize(
    ("content", "name", "expected"),
    [
        ("age,town\n39,Paris\n", "town", ["Paris"]),
        ("age;town;debt\n;Paris;\n", "town", ["Paris"]),
        ("age,town,debt,owner,kind\n39,,,,\n", "age", ["39"]),
        ("town,kind\nParis,flat", "kind", ["flat"]),
        ("age\n39\n", "age", ["39"]),
        ("age\n\n39\n\n41\n", "age", ["", "39", "", "41"]),
        ("rate\n1,5\n2,25\n", "rate", ["1,5", "2,25"]),
        ("home town\nNew York\nSan Jose\n", "home town", ["New York", "San Jose"]),
        ('town\n"Paris, TX"\nRome\n', "town", ["Paris, TX", "Rome"]),
        ('a,b\n1,"x\ny"\n2,5" nail\n', "b", ["x\ny", '5" nail']),
    ],
)
def test_read_table_accepts_single_row_or_single_column(read_content: ContentReader, content, name, expected):
    assert get_cells(read_content(content), name) == expected


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("a;b\nx;1.169\nx;950\n", [1169, 950]),
        ("a;b\nx;1,169\nx;0\n", [1169, 0]),
        ("a;b\nx;1.169\nx;4.857\n", [1.169, 4.857]),
        ("a;b\n0.5;1.169\n2.5;950\n", [1.169, 950]),
        ("a;b\n0,5;1.169\n2,5;4.857\n", [1169, 4857]),
        ('a,b\nx,"1,169"\nx,"4,857"\n', [1169, 4857]),
    ],
)
def test_read_table_infers_number_convention_from_whole_file(read_content: ContentReader, content, expected):
    assert read_content(content)["b"].get_numbers().tolist() == expected


@pytest.mark.parametrize("line", [2, 3, 30, 61])
@pytest.mark.parametrize("ragged_row", ["Rome,1", "Rome,1,2,2021-01-01,True,5,yes,extra", "Rome"])
def test_read_table_reports_line_of_ragged_row(loans, read_content: ContentReader, line, ragged_row):
    lines = format_csv(loans).splitlines()
    lines[line - 1] = ragged_row
    with pytest.raises(InputError, match=f"Line {line} has"):
        read_content("\n".join(lines))


def test_read_table_rejects_unclosed_quote_after_sampled_rows(read_content: ContentReader):
    with pytest.raises(InputError, match="Line 152 opens a quote"):
        read_content("a,b\n" + "1,x\n" * 150 + '2,"y\n' + "3,z\n" * 5)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "empty"),
        (b"a,b\n", "no rows"),
        (b'[{"a": 1}]', "JSON"),
        (gzip.compress(b"a,b\n1,2\n")[:-9], "Cannot read"),
        (b"PK\x03\x04broken", "Cannot read"),
        (b"PAR1brokenPAR1", "Cannot read"),
        (lzma.compress(bytes(range(256)) * 9), "not text"),
        pytest.param(
            b"x," * MAX_COLUMNS + b"y\n" + b"1," * MAX_COLUMNS + b"1\n", "limit", marks=pytest.mark.slow
        ),
    ],
    ids=range(8),
)
def test_read_table_rejects_invalid_file_with_its_path(read_content: ContentReader, content, message):
    with pytest.raises(InputError, match=message) as error_info:
        read_content(content)
    assert "table.csv" in str(error_info.value)


@pytest.mark.slow
def test_read_table_returns_table_or_raises_input_error_for_random_text(read_content: ContentReader):
    rng = np.random.default_rng(0)
    tokens = ["a", "b", "1", "2.5", "1,234", ",", ",", ";", "\n", "\n", "\r", '"', " ", "\t", "?", "1/2/2020"]
    table_count = 0
    for _ in range(300):
        try:
            table = read_content("".join(rng.choice(tokens, rng.integers(1, 25))))
        except InputError:
            continue
        table_count += 1
        assert len(table) > 0
        assert len(table.compute_digest()) == 64
    assert table_count > 30


def test_find_column_name_tries_exact_name_then_normalized_name_then_number(read_content: ContentReader):
    table = read_content("Home Town,3,age\nRome,x,1\n")
    names = [table.find_column_name(name) for name in ("home_town", "3", "1", " AGE")]
    assert names == ["Home Town", "3", "Home Town", "age"]
    with pytest.raises(InputError, match="Did you mean 'age'"):
        table.find_column_name("agee")
    with pytest.raises(InputError, match="no column '4'"):
        table.find_column_name("4")


def test_read_table_requires_sheet_name_for_hidden_or_ambiguous_sheet(loans, tmp_path):
    path = tmp_path / "loans.xlsx"
    for state in "hidden", "visible":
        with pd.ExcelWriter(path) as workbook:
            loans.to_excel(workbook, sheet_name="history", index=False)
            loans[:20].to_excel(workbook, sheet_name="new", index=False)
            workbook.sheets["history"].sheet_state = state
        assert len(read_table(path, sheet="history")) == 60
        if state == "hidden":
            assert len(read_table(path)) == 20
    with pytest.raises(InputError, match="'history', 'new' each hold a table"):
        read_table(path)
    with pytest.raises(InputError, match="no sheet 'old'"):
        read_table(path, sheet="old")


def test_workbook_and_frame_preserve_cell_types(tmp_path):
    frame = pd.DataFrame(
        {
            "rate": [1.234] * 20,
            "choices": ["1,2"] * 20,
            "zip": ["02134", "10001"] * 10,
            "amount": [*np.arange(15) + 0.125, *["Exempt"] * 5],
        }
    )
    frame.to_excel(tmp_path / "typed.xlsx", index=False)
    for table in read_table(tmp_path / "typed.xlsx"), Table.from_frame(frame):
        assert set(table["rate"].get_numbers()) == {1.234}
        assert table["zip"].value_format is None
        assert table["zip"].get_labels() == ["02134", "10001"]
        np.testing.assert_array_equal(
            table["amount"].get_numbers(), pd.to_numeric(frame["amount"], errors="coerce")
        )


def test_read_table_reads_parquet_categories_bytes_and_lists_as_categorical(read_content: ContentReader):
    frame = pd.DataFrame(
        {"job": pd.Categorical([10, 20, 10]), "blob": [b"\xff", b"a", None], "tags": [[1], [], [1]]}
    )
    table = read_content(frame.to_parquet())
    assert [table[name].value_format for name in frame] == [None] * 3
    assert [table[name].counts.tolist() for name in frame] == [[2, 1], [1, 1], [2, 1]]


@pytest.mark.parametrize("word", ["≥65", "€", "Zürich"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_read_table_never_decodes_valid_unicode_as_windows_1252(read_content: ContentReader, word, encoding):
    assert get_cells(read_content(f"band,visits\n{word},3\n".encode(encoding)), "band") == [word]


def test_read_table_preserves_arff_types(read_content: ContentReader):
    table = read_content(
        "% about\n@relation r\n@attribute x real\n@attribute job {1,2}\n@data\n0.5,1\n?,2\n2,?\n"
    )
    np.testing.assert_array_equal(table["x"].get_numbers(), [0.5, np.nan, 2])
    assert table["job"].value_format is None
    assert table["job"].get_ranks().tolist() == [0, 1, -1]


def test_read_table_retains_empty_rows_on_request(tmp_path):
    (tmp_path / "new.csv").write_text("a,b\n,\n1,x\n\n,\n2,y\n,\n")
    assert get_cells(read_table(tmp_path / "new.csv", keep_empty_rows=True), "a") == ["", "1", "", "2"]
    assert get_cells(read_table(tmp_path / "new.csv"), "a") == ["1", "2"]


@pytest.mark.parametrize("years", [range(1940, 2006), range(2019, 2027), range(1931, 1960)])
def test_read_table_preserves_order_of_two_digit_years(read_content: ContentReader, years):
    days = read_content("born\n" + "".join(f"03/25/{year % 100:02}\n" for year in years))[
        "born"
    ].get_numbers()
    assert set(np.diff(days)) <= {365, 366}


def test_read_table_accepts_parquet_index_named_like_column(read_content: ContentReader):
    frame = pd.DataFrame({"id": [7, 8, 12], "age": [30, 40, 50]})
    assert read_content(frame.set_index("id", drop=False).to_parquet()).names == ("id", "age")
    table = read_content(frame.rename_axis("id").to_parquet())
    assert get_cells(table, "id") == ["7", "8", "12"]
    assert get_cells(table, "id (index)") == ["0", "1", "2"]


@pytest.mark.parametrize(
    "array",
    [
        pa.array([[1], [2, 3], [1]]),
        pa.array([b"a" * 16, b"b" * 16, b"a" * 16], pa.uuid()),
        pa.array(["x", "y", "x"]).dictionary_encode(),
        pa.array([{"key": 1}, {"key": 2}, {"key": 1}]),
    ],
    ids=["list", "uuid", "dictionary", "struct"],
)
def test_read_table_accepts_parquet_from_arrow_backed_frame(read_content: ContentReader, array):
    frame = pa.table({"tag": array, "age": [30, None, 50]}).to_pandas(types_mapper=pd.ArrowDtype)
    table = read_content(frame.to_parquet())
    assert sorted(table["tag"].counts) == [1, 2]
    np.testing.assert_array_equal(table["age"].get_numbers(), [30, np.nan, 50])


def write_workbook(rows, merged_ranges=()):
    workbook = openpyxl.Workbook()
    for row in rows:
        workbook.active.append(row)
    for merged_range in merged_ranges:
        workbook.active.merge_cells(merged_range)
    content = io.BytesIO()
    workbook.save(content)
    return content.getvalue()


def test_read_table_reads_durations_as_days_beside_missing_cells(read_content: ContentReader):
    durations = [pd.Timedelta(hours=6), None, pd.Timedelta(hours=48)]
    table = read_content(write_workbook([["wait", "age"], *([duration, 30] for duration in durations)]))
    np.testing.assert_array_equal(table["wait"].get_numbers(), [0.25, np.nan, 2])


def test_read_table_fills_merged_cells_but_not_titles(read_content: ContentReader):
    rows = [
        ["Loans"],
        ["town", "low", "high", "age", None],
        ["Rome", 1, 2, 30],
        [None, 5, None, 40],
        [None, 3, 4, 50],
        ["Oslo", None, 6, 60],
    ]
    table = read_content(write_workbook(rows, ["A1:E1", "A3:A5", "B4:C4", "D2:E2", "D3:E3"]))
    assert table.names == ("town", "low", "high", "age")
    assert get_cells(table, "town") == ["Rome", "Rome", "Rome", "Oslo"]
    assert get_cells(table, "low") == ["1", "5", "3", ""]
    assert get_cells(table, "high") == ["2", "5", "4", "6"]


def test_read_table_fills_merged_cells_of_ods(read_content: ContentReader):
    def format_cell(value, attributes=""):
        return f'<table:table-cell office:value-type="string" {attributes}><text:p>{value}</text:p></table:table-cell>'

    rows = [
        format_cell("age") + format_cell("town"),
        format_cell(30) + format_cell("Rome", 'table:number-rows-spanned="2"'),
        format_cell(40) + "<table:covered-table-cell/>",
    ]
    namespaces = " ".join(
        f'xmlns:{name}="urn:oasis:names:tc:opendocument:xmlns:{name}:1.0"'
        for name in ("office", "table", "text")
    )
    body = "".join(f"<table:table-row>{row}</table:table-row>" for row in rows)
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest/>")
        archive.writestr(
            "content.xml",
            f"<office:document-content {namespaces}><office:body><office:spreadsheet>"
            f'<table:table table:name="Loans">{body}</table:table>'
            "</office:spreadsheet></office:body></office:document-content>",
        )
    assert get_cells(read_content(content.getvalue()), "town") == ["Rome", "Rome"]


@pytest.mark.parametrize("cell", ["x" * 200_000, "word, word\n" * 20_000 + "end"], ids=["plain", "quoted"])
def test_read_table_accepts_cell_over_csv_field_size_limit(read_content: ContentReader, cell, request):
    request.addfinalizer(partial(csv.field_size_limit, csv.field_size_limit(1000)))
    table = read_content(format_csv(pd.DataFrame({"age": [30, 40, 50], "note": ["a", cell, "b"]})))
    assert get_cells(table, "note") == ["a", cell, "b"]
    assert csv.field_size_limit() == 1000


@pytest.mark.parametrize("row", ['"2,y,z', '2,"y,z', '2,y,"z'])
@pytest.mark.parametrize("line", [2, 3, 40])
def test_read_table_reports_line_of_unclosed_quote_in_large_file(read_content: ContentReader, row, line):
    with pytest.raises(InputError, match=f"Line {line} opens a quote"):
        read_content("a,b,c\n" + "1,x,z\n" * (line - 2) + f"{row}\n" + "3,x,z\n" * 25_000)
