import numpy as np
import pytest

from mogecash.metrics.audit import build_group_tables
from mogecash.metrics.contingency import SensitiveFeature
from mogecash.metrics.labels import GroupedLabels, SensitiveFeatureValues


def make_labels(y, codes, weights=None, subject_ids=None):
    features = [SensitiveFeatureValues(SensitiveFeature("g", ("a", "b")), codes)]
    return GroupedLabels(y, features, weights=weights, subject_ids=subject_ids)


def test_effective_sample_size_of_a_label_ignores_the_weights_of_the_other():
    y = np.arange(1000) < 50
    cells = make_labels(y, np.arange(1000) % 2, weights=np.where(y, 19.0, 1.0)).cells
    assert cells.compute_effective_sample_size(labels=1) == pytest.approx(50)
    [table] = build_group_tables(cells, cells.sizes / 2, min_rows=1)
    assert table.total.effective_label_sizes == pytest.approx((950, 50))
    assert cells.compute_effective_sample_size(labels=0) == pytest.approx(950)
    assert cells.compute_effective_sample_size() == pytest.approx(1900**2 / (50 * 19**2 + 950))


def test_effective_sample_size_counts_a_subject_in_two_cells_once():
    row_indices = np.arange(400)
    cells = make_labels(row_indices % 3 == 0, row_indices % 2, subject_ids=row_indices // 4).cells
    assert cells.compute_effective_sample_size() == pytest.approx(100)
