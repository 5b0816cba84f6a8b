import numpy as np
import pytest
from scipy.special import expit
from sklearn.calibration import calibration_curve
from sklearn.metrics import log_loss

import mogecash
from mogecash.models.calibration import Calibration, compute_calibration_error
from mogecash.storage.run_directory import RunDirectory


@pytest.mark.parametrize(
    "link_function",
    [lambda scores: expit(3 * scores + 2), lambda scores: (0.3 + 0.4 * scores).clip(0.02, 0.98)],
    ids=["sigmoid", "linear"],
)
def test_calibration_recovers_true_probabilities_and_preserves_order(link_function):
    rng = np.random.default_rng(0)
    scores = np.sort(rng.normal(size=20_000))
    expected = link_function(scores)
    y = rng.random(len(scores)) < expected
    probabilities = Calibration.fit(scores, y, np.ones(len(scores))).predict_probabilities(scores)
    assert np.abs(probabilities - expected).mean() < 0.012
    assert (np.diff(probabilities) > 0).all()


def test_calibration_of_constant_scores_gives_the_weighted_base_rate():
    y = np.arange(1000) % 2 == 0
    weights = np.where(y, 3.0, 1.0)
    calibration = Calibration.fit(np.zeros(1000), y, weights)
    assert calibration.predict_probabilities(np.zeros(1)) == pytest.approx(0.75, abs=1e-3)


def test_calibration_error_matches_the_curve_of_scikit_learn():
    rng = np.random.default_rng(0)
    probabilities = rng.random(1000)
    y = rng.random(1000) < 0.4
    observed_rates, predicted_rates = calibration_curve(y, probabilities, n_bins=10, strategy="quantile")
    expected = np.abs(observed_rates - predicted_rates).mean()
    assert compute_calibration_error(probabilities, y, np.ones(1000)) == pytest.approx(expected)


@pytest.mark.slow
def test_predict_proba_is_calibrated_at_a_rate_far_from_the_base_rate(make_loan_data, run_search, tmp_path):
    test_table = make_loan_data(4000, 1)
    test_table.to_csv(tmp_path / "test.csv", index=False)
    run_directory = run_search(
        *(
            "--rate",
            0.1,
            "--test-data",
            tmp_path / "test.csv",
            "--objectives",
            "log_loss,spd",
            "--population",
            2,
        ),
        grammar="<model> ::= Ridge(alpha=<log 1..100>) >> Cutoff(rate=<real 0.01..0.99 step 0.01>)",
    )
    model = mogecash.load(run_directory)
    model_result = RunDirectory(run_directory).front.get_model("m01")
    probabilities = model.predict_proba(test_table, model="m01")
    is_approved = test_table["loan"] == "approve"
    assert list(model.classes_) == ["approve", "deny"]
    assert probabilities[:, 0].mean() == pytest.approx(is_approved.mean(), abs=0.04)
    expected_loss = log_loss(test_table["loan"], probabilities)
    assert model_result.get_value("test", "log_loss") == pytest.approx(expected_loss, abs=1e-3)
    is_female = test_table["sex"] == "female"
    expected_row = [
        "sex = female",
        is_female.sum(),
        pytest.approx(probabilities[is_female, 0].mean(), abs=1e-4),
        round(is_approved[is_female].mean(), 4),
    ]
    assert list(model_result.calibration[1][:4]) == expected_row


def test_calibration_preserves_the_tails_of_true_probabilities():
    rng = np.random.default_rng(0)
    probabilities = 1 / (1 + np.exp(4 - 2 * rng.normal(size=3000)))
    calibration = Calibration.fit(probabilities, rng.random(3000) < probabilities, np.ones(3000))
    low_probabilities = probabilities[probabilities < np.quantile(probabilities, 1 / 3)]
    expected = low_probabilities.mean()
    assert calibration.predict_probabilities(low_probabilities).mean() == pytest.approx(expected, abs=0.004)


def test_fit_by_group_removes_offsets_between_groups():
    rng = np.random.default_rng(0)
    codes = rng.integers(3, size=6000)
    probabilities = rng.beta(2 + codes, 3)
    y = rng.random(6000) < probabilities
    scores = probabilities + np.array([4.0, 0.0, -3.0])[codes]
    calibration = Calibration.fit_by_group(scores, y, np.ones(6000), [codes], [3])
    assert np.abs(calibration.predict_probabilities(scores, [codes]) - probabilities).mean() < 0.02


def test_saturated_scores_within_rounding_error_give_finite_probabilities():
    scores = np.r_[np.linspace(0, 0.9, 900), np.repeat([1 - 4e-16, 1.0], 50)]
    y = np.random.default_rng(0).random(len(scores)) < scores
    probabilities = Calibration.fit(scores, y, np.ones(len(scores))).predict_probabilities(scores)
    assert np.isfinite(probabilities).all()
    assert probabilities[-1] > 0.9
