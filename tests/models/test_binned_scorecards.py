"""A search for binned scorecards, checked against the card as a reader would apply it."""

import json
import re

import numpy as np
import pandas as pd
import pytest

import mogecash
from mogecash.data.notation import DATE, ValueFormat
from mogecash.data.schema import Feature
from mogecash.evaluation.dry_run import try_configuration
from mogecash.examples import GRAMMAR_DIRECTORY
from mogecash.grammar import parse_phenotype
from mogecash.learners.binned_scorecard import BinnedScorecard, PointsTable
from mogecash.models.export import trial_rows
from mogecash.models.scorecards import describe_binned_scorecard
from mogecash.report.card import format_condition
from mogecash.storage.run_directory import RunDirectory
from mogecash.utils.errors import InputError

pytestmark = pytest.mark.filterwarnings("ignore:Some cells are unlike")

JOB_EFFECTS = {"cook": -1.0, "clerk": -1.0, "<b>nurse</b>": 0.0, "pilot": 1.0}
RANGE_PATTERNS = {
    r"under (\S+)": lambda value, high: value < high,
    r"(\S+) or less": lambda value, high: value <= high,
    r"(\S+) or more": lambda value, low: value >= low,
    r"(\S+) to under (\S+)": lambda value, low, high: low <= value < high,
    r"(\S+) to (\S+)": lambda value, low, high: low <= value <= high,
    r"(\d+)": lambda value, number: value == number,
}


def generate_applicants(row_count, seed):
    rng = np.random.default_rng(seed)
    sex = rng.choice(["f", "m"], row_count)
    table = pd.DataFrame({"sex": sex, "job": rng.choice(list(JOB_EFFECTS), row_count)})
    table["skill"] = rng.normal(5 + (sex == "m"), 1).round(1)
    table["years"] = rng.integers(0, 12, row_count)
    log_odds = table["skill"] - 7 + table["years"] / 4 + table["job"].map(JOB_EFFECTS)
    table["hired"] = np.where(rng.logistic(size=row_count) < log_odds, "yes", "no")
    table["skill"] = table["skill"].where(rng.random(row_count) > 0.1)
    table["constant"] = 1
    return table


def is_in_bin(value, text):
    """Return whether `value` is in the bin that the CSV file describes as `text`."""
    phrases = text.split(", or ")
    if pd.isna(value):
        return "blank" in phrases
    if isinstance(value, str):
        names = re.sub("^is (one of )?", "", phrases[0]).split(", ")
        return value in names if value in JOB_EFFECTS else "any other value" in phrases
    for pattern, predicate in RANGE_PATTERNS.items():
        if match := re.fullmatch(pattern, phrases[0]):
            return predicate(value, *map(float, match.groups()))
    return False


def get_row_points(card, table):
    """Return the points of each row of `table` in each column of the exported `card`."""
    points = {}
    for name, bins in card[:-2].groupby("feature"):
        matches = np.array([[is_in_bin(value, text) for text in bins["bin"]] for value in table[name]])
        assert (matches.sum(axis=1) == 1).all()
        points[name] = matches @ bins["points"]
    return pd.DataFrame(points)


@pytest.fixture(scope="module")
def run_directory(invoke_cli, tmp_path_factory):
    directory = tmp_path_factory.mktemp("cards")
    generate_applicants(1200, 0).to_csv(directory / "train.csv", index=False)
    invoke_cli(
        "run", "--data", directory / "train.csv", "--target", "hired", "--positive", "yes", "--protected", "sex",
        "--grammar", GRAMMAR_DIRECTORY / "scorecard.bnf", "--objectives", "accuracy,spd,complexity",
        "--generations", 1, "--front-size", 6, "--jobs", 1, "--out", directory / "run",
    )  # fmt: skip
    return directory / "run"


@pytest.fixture(scope="module")
def new_rows():
    table = generate_applicants(300, 1)
    table.loc[:4, "job"] = "diver"
    table.loc[5:9, "job"] = None
    return table


def export_card(saved, model_id, directory):
    saved.export(directory / "card.csv", model_id)
    return pd.read_csv(directory / "card.csv", dtype={"bin": str})


@pytest.mark.slow
def test_csv_reproduces_decisions_of_every_size(run_directory, new_rows, tmp_path):
    saved = mogecash.load(run_directory)
    sizes = set()
    for model in RunDirectory(run_directory).front.models:
        card = export_card(saved, model.id, tmp_path)
        assert card.columns.tolist() == ["feature", "bin", "points"]
        assert len(card) - 2 == model.get_value("val", "complexity") <= 40
        base_points, cutoff = card["points"][-2:]
        totals = base_points + get_row_points(card, new_rows).sum(axis=1)
        card_columns = new_rows[card["feature"][:-2].unique()]
        assert ((totals >= cutoff) == (saved.predict(card_columns, model=model.id) == "yes")).all()
        sizes.add(len(card))
    assert len(sizes) >= 3


@pytest.mark.slow
def test_reasons_are_columns_that_lost_most_points(run_directory, new_rows, tmp_path):
    saved = mogecash.load(run_directory)
    card = export_card(saved, "m01", tmp_path)
    points = get_row_points(card, new_rows)
    lost_points = card.groupby("feature")["points"].max()[points.columns] - points
    is_declined = saved.predict(new_rows, model="m01") == "no"
    reasons = saved.reasons(new_rows, 1, model="m01")["reason1"][is_declined]
    assert len(set(reasons)) > 1
    for row_index, name in reasons.items():
        assert lost_points.loc[row_index, name] == lost_points.loc[row_index].max()


@pytest.mark.slow
def test_probabilities_follow_scale_of_card(run_directory, new_rows, tmp_path):
    saved = mogecash.load(run_directory)
    card = export_card(saved, "m01", tmp_path)
    totals = card["points"].iloc[-2] + get_row_points(card, new_rows).sum(axis=1)
    odds = 2 ** ((totals - 500) / 40)
    np.testing.assert_allclose(saved.predict_proba(new_rows, model="m01")[:, 1], odds / (1 + odds))


@pytest.mark.slow
def test_size_objective_keeps_folds_of_small_table(run_directory):
    assert len(json.loads((run_directory / "split.json").read_text())["validation"]) == 5


@pytest.mark.slow
def test_sql_and_onnx_match_predict(run_directory, new_rows, tmp_path, runtime, onnx_runtime, monkeypatch):
    monkeypatch.setattr(trial_rows, "ROW_COUNT", 80)
    saved = mogecash.load(run_directory)
    path = tmp_path / ("card.onnx" if runtime is onnx_runtime else "card.sql")
    saved.export(path, "m01")
    result = runtime.score_rows(path.read_bytes(), new_rows)
    assert result["prediction"].tolist() == saved.predict(new_rows, model="m01").tolist()
    np.testing.assert_allclose(
        result["probability"], saved.predict_proba(new_rows, model="m01")[:, 1], atol=1e-6
    )


@pytest.mark.slow
def test_neutral_cards_close_gap_by_omitting_proxy(run_search, tmp_path):
    generate_applicants(1200, 0).to_csv(tmp_path / "train.csv", index=False)
    path = run_search(
        "--data", tmp_path / "train.csv", "--target", "hired", "--positive", "yes", "--protected", "sex",
        "--mode", "neutral", "--objectives", "accuracy,spd", "--generations", 2, "--folds", 2,
        grammar=(GRAMMAR_DIRECTORY / "scorecard.bnf").read_text(),
    )  # fmt: skip
    assert "Tilt" not in (path / "front.csv").read_text()
    saved = mogecash.load(path)
    models = RunDirectory(path).front.models
    card_columns = [set(export_card(saved, model.id, tmp_path)["feature"][:-2]) for model in models]
    assert card_columns[0] == {"job", "skill", "years"}
    assert any("skill" not in columns for columns in card_columns)  # Only skill differs between the sexes.


@pytest.mark.slow
def test_terminal_and_report_show_card_in_words(run_directory, invoke_cli, tmp_path):
    output = invoke_cli("export", run_directory, "--model", "m01", "--out", tmp_path / "card.csv").stdout
    page = (run_directory / "report.html").read_text()
    for text in output, page:
        assert "For each column, add the points" in text
        assert " or more" in text
    assert re.search(r"\n +\d+ +\d+% +\d+%  is (one of )?<b>nurse</b>", output)
    assert "&lt;b&gt;nurse" in page
    assert "<b>nurse" not in page


def describe_bins(feature, edges, level_bins, is_integer=True):
    points = np.arange(max(level_bins) + 1)
    scorecard = BinnedScorecard()
    scorecard.base_points_ = 0
    scorecard.tables_ = [
        PointsTable(0, np.float32(edges), np.array(level_bins), points, points, points, is_integer)
    ]
    [table] = describe_binned_scorecard(scorecard, [feature], 0.5)["tables"]
    return [row["text"] for row in table["bins"]]


def test_range_bins_name_ends_blanks_and_codes():
    feature = Feature("age", ValueFormat(), missing_codes=(-999.0,), missing_labels=("refused",))
    assert describe_bins(feature, [30, 40, 45, 46], [0, 1, 1, 2, 3, 4]) == [
        "under 30",
        "30 to 44",
        "45",
        "46 or more",
        "blank, or the code -999, or the code refused",
    ]
    assert describe_bins(Feature("ratio"), [0.1, 0.35], [2, 1, 0, 1], is_integer=False) == [
        "under 0.1",
        "0.1 to under 0.35, or blank",
        "0.35 or more",
    ]
    assert describe_bins(Feature("opened", ValueFormat(DATE)), [43831, 44197], [0, 1, 2, 2]) == [
        "before 2020-01-01",
        "2020-01-01 to 2020-12-31",
        "2021-01-01 or later, or blank",
    ]
    binarized = Feature("age", ValueFormat(), binarize_threshold=float(np.nextafter(62, 63)))
    assert describe_bins(binarized, [1], [0, 1, 0]) == ["62 or less, or blank", "over 62"]


def test_category_bins_name_merged_rare_and_blank_values():
    categories = ("Husband", "a, b", "?", "(rare values)")
    feature = Feature("role", categories=categories, merged_categories=("Husband", "Wife"))
    assert describe_bins(feature, [0.5, 1.5, 2.5, 3.5], [2, 0, 1, 0, 2, 2]) == [
        'is "a, b", or any other value',
        "blank",
        "is one of Husband, Wife",
    ]


@pytest.mark.parametrize(
    ("condition", "expected"),
    [
        ("age > 40 and debt <= 0.5", "age is over 40 and debt is at most 0.5"),
        ("`a > b` != 'x == y'", "a > b is not x == y"),
        ("blank(`net pay`) or not blank(age)", "net pay is blank or age is not blank"),
    ],
)
def test_format_condition_uses_words(condition, expected):
    assert format_condition(condition) == expected


def test_transformer_before_card_is_rejected():
    with pytest.raises(InputError, match="PCA cannot come before it"):
        try_configuration(parse_phenotype("PCA() >> BinnedScorecard()"))
