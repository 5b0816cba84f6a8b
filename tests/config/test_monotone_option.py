import pytest

from mogecash.config.builder import build_config
from mogecash.config.monotone import CategoryOrder, ColumnDirection
from mogecash.utils.errors import InputError

DEGREES = CategoryOrder("degree", ("High school", "Bachelor", "Master"))


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ("auto", ["auto"]),
        ("degree=High school, Bachelor,Master", [DEGREES]),
        ("degree=High school < Bachelor < Master", [DEGREES]),
        ({"degree": ["High school", "Bachelor", "Master"]}, [DEGREES]),
        (
            "auto,debt=-,degree=High school,Bachelor,Master,age=any",
            ["auto", ColumnDirection("debt", -1), DEGREES, ColumnDirection("age", 0)],
        ),
        (["auto", {"debt": -1, "age": 0}], ["auto", ColumnDirection("debt", -1), ColumnDirection("age", 0)]),
        (
            'job="cook, junior","a ""b""","<=5",<1 year',
            [CategoryOrder("job", ("cook, junior", 'a "b"', "<=5", "<1 year"))],
        ),
        (["purpose=home,auto", "auto"], [CategoryOrder("purpose", ("home", "auto")), "auto"]),
        ({"a=b, c": ["+", "x=+"]}, [CategoryOrder("a=b, c", ("+", "x=+"))]),
        ({"grade": ["A", "any"]}, [CategoryOrder("grade", ("A", "any"))]),
        (["income, net=+", "x=1=-"], [ColumnDirection("income, net", 1), ColumnDirection("x=1", -1)]),
    ],
)
def test_monotone_parses_and_survives_formatting(value, expected):
    config = build_config(monotone=value)
    assert list(config.monotone) == expected
    assert build_config(monotone=config.format_option("monotone")).monotone == config.monotone


@pytest.mark.parametrize(
    "value", ["income", "income=up", "=+", {"job": {"a", "b"}}, {"job": ["a"]}, {"x": 2}]
)
def test_monotone_rejects_bad_syntax(value):
    with pytest.raises(InputError, match="Write --monotone as COL="):
        build_config(monotone=value)
