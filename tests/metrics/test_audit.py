import numpy as np
import pandas as pd
import pytest

from mogecash.metrics.audit import GroupTable, build_group_tables, find_worst_subgroup
from mogecash.metrics.contingency import SensitiveFeature
from mogecash.metrics.labels import GroupedLabels, SensitiveFeatureValues
from mogecash.metrics.registry import BUILTIN_METRICS

ROW_COUNT = 300


def make_random_case(seed) -> tuple[GroupedLabels, np.ndarray, np.ndarray]:
    """Return labels with two sensitive columns that have unknown groups, random decisions, and the group codes."""
    rng = np.random.default_rng(seed)
    codes = rng.integers(-1, 3, size=(2, ROW_COUNT))
    features = [
        SensitiveFeatureValues(SensitiveFeature(name, ("0", "1", "2")), column_codes)
        for name, column_codes in zip("gh", codes, strict=True)
    ]
    labels = GroupedLabels(rng.random(ROW_COUNT) < 0.4, features)
    return labels, rng.random(ROW_COUNT) < 0.5, codes


def build_tables(labels: GroupedLabels, decisions, max_groups=None) -> list[GroupTable]:
    selected = labels.count_decisions(decisions[None]).selected[..., 0]
    return build_group_tables(labels.cells, selected, 30, max_groups)


@pytest.mark.parametrize("seed", range(5))
def test_intersection_table_agrees_with_pandas(seed):
    labels, decisions, codes = make_random_case(seed)
    frame = pd.DataFrame({"y_true": labels.y, "y_pred": decisions})
    for row in build_tables(labels, decisions)[2].groups:
        group_codes = [int(level or -1) for level in row.group]
        group = frame[(group_codes == codes.T).all(axis=1)]
        assert (row.size, row.selected, row.is_small) == (len(group), group.y_pred.sum(), True)
        assert row.false_positive_rate == pytest.approx(group.y_pred[~group.y_true].mean())
        assert row.accuracy == pytest.approx((group.y_pred == group.y_true).mean())


def test_group_table_pools_smaller_groups_without_losing_rows():
    labels, decisions, _ = make_random_case(0)
    table = build_tables(labels, decisions, max_groups=5)[2]
    assert len(table.groups) == 5
    assert sum(row.size for row in table.groups) + table.pooled.size == table.total.size == ROW_COUNT


def test_group_table_does_not_take_small_group_as_reference():
    codes = np.repeat([0, 1, 2], [100, 100, 1])
    labels = GroupedLabels(
        np.arange(201) % 2 == 0, [SensitiveFeatureValues(SensitiveFeature("g", ("a", "b", "c")), codes)]
    )
    decisions = np.arange(201) % 100 < np.array([50, 25, 100])[codes]
    [table] = build_tables(labels, decisions)
    assert [row.impact_ratio for row in table.groups] == [1, 0.5, 2]


def test_worst_subgroup_violation_equals_subgroup_metric():
    auditor_names = set()
    for seed in range(20):
        labels, decisions, _ = make_random_case(seed)
        subgroup = find_worst_subgroup(labels, decisions)
        [expected] = labels.compute_metrics(decisions[None], [BUILTIN_METRICS["subgroup"]])["subgroup"]
        assert subgroup.violation == pytest.approx(expected)
        auditor_names.add(subgroup.auditor)
    assert auditor_names == {"linear", "conjunction"}


def test_worst_subgroup_describes_numeric_slope_by_direction():
    ages = np.linspace(20, 80, 400)
    feature = SensitiveFeatureValues(SensitiveFeature("age", tuple("abc")), np.arange(400) // 134, ages)
    labels = GroupedLabels(np.arange(400) % 2 == 0, [feature])
    assert find_worst_subgroup(labels, ages < 50).description.endswith("higher age")
