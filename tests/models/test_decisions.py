import numpy as np
import pandas as pd
import pytest

from mogecash.data.table import Table
from mogecash.models.decisions import Decisions, parse_rate
from mogecash.utils.errors import InputError

LABELS = ("deny", "approve")


def select_rows(frame, rate):
    return Decisions.from_rate(frame["margin"].to_numpy(), rate, Table.from_frame(frame), ["margin"])


@pytest.mark.parametrize(
    ("rate", "row_count", "expected_count"),
    [
        (0.1, 1000, 100),
        (0.145, 100, 15),
        (0.25, 10, 3),
        (0.29, 100, 29),
        (0.1, 4, 0),
        (0.9, 4, 4),
        (0.5, 1, 1),
    ],
)
def test_from_rate_selects_highest_margins_and_rounds_half_up(rate, row_count, expected_count):
    frame = pd.DataFrame({"margin": np.random.default_rng(0).normal(size=row_count)})
    decisions = select_rows(frame, rate)
    assert set(frame.index[decisions.is_selected]) == set(frame["margin"].nlargest(expected_count).index)
    assert "no tie" in decisions.describe_ties()


def test_from_rate_breaks_ties_evenly_in_table_sorted_by_group():
    frame = pd.DataFrame({"margin": np.tile([1.0, 0, 0, -1], 1000), "sex": np.repeat(["F", "M"], 2000)})
    frame.loc[frame["sex"] == "M", "margin"] += 1e-15
    decisions = select_rows(frame, 0.5)
    frame["is_selected"] = decisions.is_selected
    rates = frame.groupby([frame["margin"].round(), "sex"])["is_selected"].mean()
    np.testing.assert_allclose(rates, [0, 0, 0.5, 0.5, 1, 1], atol=0.04)
    assert decisions.is_selected.sum() == 2000
    assert "2,000 rows tied at the cutoff, and a random draw selected 1,000" in decisions.describe_ties()


def test_from_rate_selects_same_rows_in_any_order():
    frame = pd.DataFrame({"id": range(300), "margin": np.arange(300) % 3 / 10})
    shuffled = frame.sample(frac=1, random_state=0)
    expected_ids = set(frame["id"][select_rows(frame, 0.5).is_selected])
    assert set(shuffled["id"][select_rows(shuffled, 0.5).is_selected]) == expected_ids


def test_from_rate_draws_anew_for_each_batch():
    winners = []
    for row_count in range(2, 42):
        frame = pd.DataFrame({"id": range(row_count), "margin": [1.0, 1.0] + [0.0] * (row_count - 2)})
        winners.append(select_rows(frame, 1 / row_count).is_selected.argmax())
    assert 0.25 < np.mean(winners) < 0.75


def test_list_rate_warnings_questions_rate_of_other_label():
    decisions = Decisions.from_threshold(np.linspace(-1, 9, 100))
    [warning] = decisions.list_rate_warnings(0.1, LABELS)
    assert "If that share should get 'deny', use --rate 0.9" in warning
    assert not decisions.list_rate_warnings(0.7, LABELS)


@pytest.mark.parametrize("value", ["0", 1, "10", -0.1, "nan", "inf", "ten", "", True, [0.1]])
def test_parse_rate_rejects_non_fraction(value):
    with pytest.raises(InputError, match="--rate is a share between 0 and 1"):
        parse_rate(value)
