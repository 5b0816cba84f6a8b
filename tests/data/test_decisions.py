import pandas as pd
import pytest

from mogecash.data.decisions import choose_decision_labels
from mogecash.data.table import Table
from mogecash.data.target import choose_target
from mogecash.utils.errors import InputError


def read_decisions(outcomes, positive, decisions, name="decision", positive_decision=None, **options):
    target = choose_target(Table.from_frame(pd.DataFrame({"outcome": outcomes})), "outcome", positive)
    table = Table.from_frame(pd.DataFrame({name: decisions}))
    return (
        choose_decision_labels(table, name, target, positive_decision, **options)
        .encode_labels(table)
        .tolist()
    )


@pytest.mark.parametrize(
    ("outcomes", "positive", "decisions"),
    [
        ([0, 1], "1", [1, 0]),
        ([0, 1], None, [1.0, 0.0]),
        (["yes", "no"], "yes", [True, False]),
        (["good", "bad"], None, [1, 0]),
        (["good", "bad"], None, ["good", "bad"]),
        ([1, 2], "2", [2, 1]),
        ([1, 2], "2", [1, 0]),
        ([0, 1], "0", ["approved", "denied"]),
        ([0, 1, 2, 3], "2,3", [1, 0]),
        ([3, 8, 12, 15], ">=10", [1, 0]),
        ([3, 8, 12, 15], ">=10", [12, 8]),
    ],
)
def test_choose_decision_labels_reads_unambiguous_column(outcomes, positive, decisions):
    assert read_decisions(outcomes, positive, decisions) == [True, False]


@pytest.mark.parametrize(
    ("outcomes", "positive", "decisions", "name"),
    [
        ([0, 1], "0", [1, 0], "approved"),
        ([0, 1], "0", ["yes", "no"], "decision"),
        (["yes", "no"], "no", [1, 0], "decision"),
        ([True, False], "False", [True, False], "decision"),
        ([-1, 1], "-1", [1, -1], "decision"),
        ([0, 1, 2, 3], "0", [1, 0], "decision"),
        ([0, 1, 30, 60], "<1", [1, 0], "decision"),
        (["good", "bad"], None, [1, 0], "is_declined"),
        (["paid", "default"], "paid", [1, 0], "predictedDefault"),
    ],
)
def test_choose_decision_labels_requires_positive_decision_if_ambiguous(outcomes, positive, decisions, name):
    with pytest.raises(InputError, match="--positive-decision"):
        read_decisions(outcomes, positive, decisions, name)
    assert read_decisions(outcomes, positive, decisions, name, str(decisions[0])) == [True, False]
    assert read_decisions(outcomes, positive, decisions, name, str(decisions[1])) == [False, True]


def test_choose_decision_labels_reads_labels_if_ambiguity_is_allowed():
    assert read_decisions([0, 1], "0", [1, 0], allow_ambiguous=True) == [False, True]


def test_choose_decision_labels_accepts_column_without_positive_decision():
    assert read_decisions([0, 1], "0", [0, 0], positive_decision="1") == [False, False]


def test_choose_decision_labels_accepts_several_positive_values():
    decisions = read_decisions([0, 1], "0", ["auto", "manual", "stop"], positive_decision="auto,manual")
    assert decisions == [True, True, False]


@pytest.mark.parametrize(
    ("positive", "positive_decision", "message"),
    [("0", "2", "not among the values"), (None, "1", "--positive '1'")],
)
def test_choose_decision_labels_rejects_unusable_positive_decision(positive, positive_decision, message):
    with pytest.raises(InputError, match=message):
        read_decisions([0, 1], positive, [1, 0], positive_decision=positive_decision)
