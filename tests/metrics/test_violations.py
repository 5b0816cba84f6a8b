import numpy as np
import pytest

from mogecash.metrics.constraints import MetricConstraint
from mogecash.metrics.contingency import ContingencyTable, SensitiveFeature
from mogecash.metrics.violations import find_violations

MIN_IMPACT_RATIO = MetricConstraint("impact_ratio", 0.8, is_lower_bound=True)


def make_cells(row_count, race_count=2, reference=None, sample_ratio=None):
    """Return the cells of sex by race, each with `row_count` rows of each label."""
    races = tuple(f"r{index}" for index in range(race_count))
    columns = (
        SensitiveFeature("sex", ("F", "M")),
        SensitiveFeature("race", races, reference_level=reference),
    )
    codes = np.indices((2, race_count)).reshape(2, -1).T
    return ContingencyTable(
        columns, codes, np.full((2, len(codes)), row_count), effective_sample_ratio=sample_ratio
    )


@pytest.mark.parametrize(
    ("constraint", "expected_value"),
    [
        (MIN_IMPACT_RATIO, 0.4),
        (MetricConstraint("spd", 0.1), 0.3),
        (MetricConstraint("aod", 0.1), 0.3),
        (MetricConstraint("eod", 0.1), 0.3),
    ],
)
def test_find_violations_names_the_less_selected_intersection(constraint, expected_value):
    selected = np.array([[100.0, 250, 250, 250]] * 2)
    [violation] = find_violations(make_cells(500), selected, [constraint], 0.9)
    assert violation.group == "sex = F and race = r0"
    assert violation.value == pytest.approx(expected_value)


def test_find_violations_compares_with_the_reference_group():
    selected = np.array([[250.0, 250, 250, 450]] * 2)
    assert len(find_violations(make_cells(500), selected, [MIN_IMPACT_RATIO], 0.9)) == 3
    assert find_violations(make_cells(500, reference=0), selected, [MIN_IMPACT_RATIO], 0.9) == []


def test_find_violations_uses_the_effective_sample_size():
    selected = np.array([[100.0, 250, 250, 250]] * 2)
    assert (
        find_violations(make_cells(500, sample_ratio=np.full(4, 0.02)), selected, [MIN_IMPACT_RATIO], 0.9)
        == []
    )


@pytest.mark.parametrize(
    "constraint", [MIN_IMPACT_RATIO, MetricConstraint("spd", 0.1), MetricConstraint("aod", 0.1)]
)
@pytest.mark.parametrize("row_count", [4, 400])
def test_find_violations_controls_false_alarms_at_the_bound(constraint, row_count):
    rng = np.random.default_rng(0)
    cells = make_cells(row_count, race_count=10)
    rates = np.tile([0.4, 0.5], (2, 10))
    alarms = [
        bool(find_violations(cells, rng.binomial(row_count, rates), [constraint], 0.9)) for _ in range(200)
    ]
    assert np.mean(alarms) <= 0.1
