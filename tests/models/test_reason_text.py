import numpy as np
import pandas as pd
import pytest

from mogecash.data.column import Column
from mogecash.data.notation import DATE, ValueFormat
from mogecash.data.schema import Feature
from mogecash.models.directions import Direction, find_directions
from mogecash.models.reason_text import NO_DIRECTION, ReasonFormatter
from mogecash.models.saved import EncodedBatch

NUMBER_FEATURE = Feature("x", ValueFormat())
DATE_FEATURE = Feature("x", ValueFormat(DATE))
CATEGORY_FEATURE = Feature("x", categories=("cook",))


@pytest.mark.parametrize(
    ("support_function", "value", "expected"),
    [
        (lambda x, other: x, 0.9, Direction.HIGH),
        (lambda x, other: -x, 0.1, Direction.LOW),
        (lambda x, other: x < 0.9, 0.8, Direction.RELATIVELY_LOW),
        (lambda x, other: x > 0.1, 0.2, Direction.RELATIVELY_HIGH),
        (lambda x, other: (x - 0.5) ** 2, 0.9, Direction.HIGH),
        (lambda x, other: (x - 0.5) ** 2, 0.1, Direction.LOW),
        (lambda x, other: -((x - 0.5) ** 2), 0.55, Direction.WITHIN_RANGE),
        # In this row the second column is 0.1, which reverses the effect in one case and hides it in the other.
        (lambda x, other: x * (other - 0.2), 0.1, Direction.LOW),
        (lambda x, other: (x < 0.8) | (other < 0.5), 0.6, Direction.RELATIVELY_LOW),
        # The value is on the best step already, between two of the quartiles.
        (lambda x, other: x < 0.88, 0.93, Direction.WITHIN_RANGE),
        # Only a narrow range between the quartiles is better.
        (lambda x, other: abs(x - 0.36) > 0.04, 0.45, Direction.RELATIVELY_HIGH),
        # On average both sides are better, but for this row a lower value is worse.
        (lambda x, other: np.where(other < 0.2, x < 0.3, abs(x - 0.5) < 0.2), 0.5, Direction.WITHIN_RANGE),
    ],
)
def test_find_directions_follows_known_effect(support_function, value, expected):
    def compute_support(batch):
        return support_function(*batch.matrix.T).astype(float)

    background = EncodedBatch(np.random.default_rng(0).random((200, 2)), [])
    batch = EncodedBatch(np.array([[value, 0.1]]), [])
    assert find_directions(compute_support, batch, compute_support(batch), 0, background) == [expected]


@pytest.mark.parametrize(
    ("feature", "cell", "direction", "expected"),
    [
        (NUMBER_FEATURE, 0.1 + 0.36, Direction.HIGH, "x is 0.46, which is high"),
        (NUMBER_FEATURE, 1234567.123456789, Direction.HIGH, "x is 1234567.12, which is high"),
        (NUMBER_FEATURE, 708.0, Direction.RELATIVELY_LOW, "x is 708, which is too low"),
        (NUMBER_FEATURE, "1.000 €", Direction.LOW, "x is 1.000 €, which is low"),
        (NUMBER_FEATURE, 40, Direction.WITHIN_RANGE, "x is 40, which is in a range that lowered the score"),
        (NUMBER_FEATURE, "n/a", NO_DIRECTION, "x is missing, which lowered the score"),
        (NUMBER_FEATURE, -999, NO_DIRECTION, "x is -999, which counts as missing and lowered the score"),
        (DATE_FEATURE, pd.Timestamp("2024-03-01"), Direction.HIGH, "x is 2024-03-01, which is late"),
        (CATEGORY_FEATURE, "head\r\ncook", NO_DIRECTION, "x is head cook, which lowered the score"),
        (CATEGORY_FEATURE, "?", NO_DIRECTION, "x is missing, which lowered the score"),
    ],
)
def test_format_reasons_gives_value_and_direction(feature, cell, direction, expected):
    formatter = ReasonFormatter("lowered the score", is_adverse=True)
    column = Column.from_series(pd.Series([cell]))
    assert formatter.format_reasons(feature, column, np.array([direction]), None).tolist() == [expected]


def test_format_reasons_fills_only_known_placeholders():
    formatter = ReasonFormatter("raised the score", is_adverse=False)
    directions = np.array([Direction.RELATIVELY_HIGH])
    texts = formatter.format_reasons(
        NUMBER_FEATURE, Column.from_text(["3"]), directions, "{value} {0.a} {default}"
    )
    assert texts.tolist() == ["3 {0.a} x is 3, which is high enough"]


def test_format_reasons_gives_wording_only_to_cells_with_value():
    formatter = ReasonFormatter("lowered the score", is_adverse=True)
    column = Column.from_text(["3", "", "-999"])
    directions = np.array([Direction.LOW, NO_DIRECTION, NO_DIRECTION])
    assert formatter.format_reasons(NUMBER_FEATURE, column, directions, "Too low").tolist() == [
        "Too low",
        "x is missing, which lowered the score",
        "x is -999, which counts as missing and lowered the score",
    ]
    texts = formatter.format_reasons(NUMBER_FEATURE, column, directions, "R1: {default}")
    assert texts[1] == "R1: x is missing, which lowered the score"
