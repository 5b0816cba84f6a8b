import numpy as np
import pytest

from mogecash.models.drift import FALSE_ALARM_RATE, compute_bins, measure_drift


def draw_values(rng, row_count, shift=0.0):
    """Return normal values, of which 1% are missing."""
    return np.where(rng.random(row_count) < 0.01, np.nan, rng.normal(shift, size=row_count))


@pytest.mark.parametrize(("train_count", "batch_count"), [(1200, 1), (1200, 8), (1200, 50), (100, 2000)])
def test_measure_drift_controls_false_alarms(train_count, batch_count):
    rng = np.random.default_rng(0)
    drifts = [
        measure_drift(compute_bins(draw_values(rng, train_count)), draw_values(rng, batch_count))
        for _ in range(150)
    ]
    assert np.mean([drift.p_value <= FALSE_ALARM_RATE for drift in drifts]) <= FALSE_ALARM_RATE
    if batch_count >= 50:
        assert np.mean([drift.psi for drift in drifts]) < 0.06


def test_measure_drift_counts_one_subject_once():
    rng = np.random.default_rng(0)
    bins = compute_bins(draw_values(rng, 2000))
    subject_ids = np.repeat(np.arange(30), 40)
    values = draw_values(rng, 30)[subject_ids]
    assert measure_drift(bins, values).classify_severity(1) is not None
    assert measure_drift(bins, values, subject_ids).classify_severity(1) is None


def test_measure_drift_flags_a_shift_in_a_small_batch():
    rng = np.random.default_rng(0)
    drift = measure_drift(compute_bins(draw_values(rng, 1200)), draw_values(rng, 50, shift=1))
    assert drift.classify_severity(test_count=10) == "large"


def test_measure_drift_matches_the_textbook_index_on_many_rows():
    bins = {"edges": [0.5], "shares": [0.5, 0.5, 0.0], "row_count": 100_000}
    drift = measure_drift(bins, np.repeat([0.0, 1.0], [30_000, 70_000]))
    assert drift.psi == pytest.approx(-0.2 * np.log(0.6) + 0.2 * np.log(1.4), abs=1e-4)
    assert drift.classify_severity(1) == "moderate"
