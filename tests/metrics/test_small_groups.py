import numpy as np
import pytest

from mogecash.metrics.contingency import ContingencyTable, SensitiveFeature
from mogecash.metrics.counts import ConfusionCounts
from mogecash.metrics.small_groups import find_small_group_regression


def find_regression(small_group_size, incumbent_count, model_count):
    """Check a small group with these selected counts, while two large groups move from 30% and 70% to 50%."""
    cells = ContingencyTable(
        (SensitiveFeature("g", ("a", "b", "c")),),
        np.arange(3)[:, None],
        np.array([[0] * 3, [500, 500, small_group_size]]),
    )
    selected = np.zeros((2, 3, 2))
    selected[1] = [[250, 150], [250, 350], [model_count, incumbent_count]]
    return find_small_group_regression(
        ConfusionCounts(cells, selected, cells.find_eligible_groups(30)), selected.min(axis=-1), ["spd"]
    )


def test_find_small_group_regression_names_a_significant_decrease():
    assert "selection rate of g = c from 77.3% to 18.2%" in find_regression(22, 17, 4)


@pytest.mark.parametrize(
    ("small_group_size", "incumbent_count", "model_count"),
    [(22, 4, 4), (22, 20, 10), (22, 2, 12), (2, 2, 0)],
    ids=["unchanged", "falls to parity", "rises to parity", "chance"],
)
def test_find_small_group_regression_accepts_other_changes(small_group_size, incumbent_count, model_count):
    assert find_regression(small_group_size, incumbent_count, model_count) == ""
