import json

import pandas as pd
import pytest

from mogecash.data.reason_wording import WordingReader
from mogecash.utils.errors import InputError

READER = WordingReader(["income", "debt_ratio", "loans", "job"], ["name", "age"])
INCOME = "Income is under 1,000 €"
DEBT = "Debts: too many, or too large"
EXPECTED = {"income": INCOME, "debt_ratio": DEBT, "loans": DEBT}
TEMPLATES = [
    'column,text\nincome,"{0}"\ndebt_ratio,"{1}"\nloans,"{1}"\n',
    "income,{0}\ndebt_ratio,{1}\nloans,{1}",
    "income,{0}\ndebt_ratio,loans,{1}",
    "income, age: {0}\ndebt_ratio, loans: {1}",
    'name, reason\nincome, "{0}" \n\nDebt Ratio, {1}\nLOANS, {1}\njob,\nage,Too young\n',
    "Reasons for letters;\r\nSpalte;Begründung\r\nincome;{0}\r\ndebt_ratio, loans;{1}\r\n;\r\n",
    "reason code\treason text\tfeature\tnotes\nR1\t{0}\tincome\t\nR2\t{1}\tdebt_ratio; loans\tagreed\n",
    "{0}\tincome\n{1}\tdebt_ratio\n{1}\tloans\n",
    "---\n# For letters, in 2024\nincome: {0}  # Agreed\ndebt_ratio: '{1}'\nloans: \"{1}\"\n",
    '[reasons]\nincome = "{0}"\ndebt_ratio = "{1}"\nloans = {1}\n',
    "| Column | Wording |\n|---|---|\n| income | {0} |\n| debt_ratio, loans | {1} |\n",
    '```json\n{{"income": "{0}", "debt_ratio, loans": "{1}"}}\n```',
]
JSON_DOCUMENTS = [
    EXPECTED,
    {INCOME: ["income"], DEBT: ["debt_ratio", "loans"]},
    [{"columns": ["income"], "text": INCOME}, {"columns": ["debt_ratio", "loans"], "text": DEBT}],
]


@pytest.mark.parametrize(
    "text", [template.format(INCOME, DEBT) for template in TEMPLATES] + list(map(json.dumps, JSON_DOCUMENTS))
)
def test_read_wording_accepts_text_formats(tmp_path, text):
    for encoding in "utf-8-sig", "utf-16", "cp1252":
        (tmp_path / "wording").write_bytes(text.encode(encoding))
        assert READER.read_wording(tmp_path / "wording") == EXPECTED


@pytest.mark.slow
@pytest.mark.parametrize("has_header", [True, False])
def test_read_wording_accepts_workbook(tmp_path, has_header):
    frame = pd.DataFrame(EXPECTED.items(), columns=["Variable", "Reason"])
    frame.to_excel(tmp_path / "wording.xlsx", index=False, header=has_header)
    assert READER.read_wording(tmp_path / "wording.xlsx") == EXPECTED


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("", "None of the model's columns"),
        ("column,text\nage,Too young\n", "None of the model's columns"),
        ("income\nloans\n", "None of the model's columns"),
        ("incme,Low\nloans,Many\n", "no column 'incme'. Did you mean 'income'"),
        ("column,text\nsalary,Low\nloans,Many\n", "no column 'salary'"),
        ("income,Low\nsalary,Low\n", "no column 'salary'"),
        ("income,Low\nIncome,Small\n", "'income' has two wordings"),
        ('income,"Low\nloans,Many\n', "Line 1 opens a quote that is not closed"),
        ("column,english,french\nincome,Low,Bas\n", "Name that column 'text'"),
        ('{"income": "Low",}', "not valid JSON"),
        ("column,text,code\nincome,Low, or unverified,R1\n", "too many cells"),
        ('{"income": 3}', "must be text"),
    ],
)
def test_read_wording_rejects_bad_file(tmp_path, text, expected_message):
    (tmp_path / "wording").write_text(text)
    with pytest.raises(InputError, match=expected_message):
        READER.read_wording(tmp_path / "wording")
