from functools import partial

import numpy as np
import pytest
from lightgbm import LGBMClassifier
from sklearn.base import clone
from sklearn.ensemble import HistGradientBoostingRegressor, RandomForestClassifier
from sklearn.linear_model import Ridge
from sklearn.neighbors import KNeighborsRegressor
from sklearn.tree import DecisionTreeRegressor

from mogecash.learners.mitigation import TrainingTargets
from mogecash.learners.monotone import check_monotone
from mogecash.learners.training import fit_pipeline, predict_scores
from mogecash.metrics.contingency import SensitiveFeature
from mogecash.metrics.labels import GroupedLabels, SensitiveFeatureValues
from mogecash.utils.errors import InputError

DIRECTIONS = np.array([1, -1, 0])
LIGHTGBM_OPTIONS = {"verbose": -1, "n_jobs": 1, "min_child_samples": 5}


@pytest.fixture(scope="module")
def training_data():
    """Return features and targets. The label falls as the first feature rises, against its direction."""
    rng = np.random.default_rng(0)
    features = rng.normal(size=(600, 3)).astype(np.float32)
    y = features @ [-0.5, -2, 1] + np.sin(3 * features[:, 0]) + rng.normal(size=600) > 0
    labels = GroupedLabels(y, [SensitiveFeatureValues(SensitiveFeature("g", ("a",)), np.zeros(600, int))])
    return features, TrainingTargets(labels, None, y.astype(float))


def compute_largest_reversal(learner, features):
    """Return the largest step of the score against `DIRECTIONS`, on a grid of each constrained feature."""
    reversals = []
    for index in np.flatnonzero(DIRECTIONS):
        rows = np.tile(features[:100], (40, 1))
        rows[:, index] = np.repeat(np.linspace(-3, 3, 40), 100)
        scores = predict_scores([learner], rows).reshape(40, 100)
        reversals.append((-DIRECTIONS[index] * np.diff(scores, axis=0)).max())
    return max(reversals)


@pytest.mark.parametrize(
    "learner",
    [
        LGBMClassifier(n_estimators=10, **LIGHTGBM_OPTIONS),
        DecisionTreeRegressor(),
        RandomForestClassifier(5, random_state=0),
        HistGradientBoostingRegressor(max_iter=5),
        Ridge(),
    ],
)
def test_check_monotone_accepts_only_constrained_fit(training_data, learner):
    features, targets = training_data
    [constrained] = fit_pipeline([clone(learner)], features, targets, [], 0, DIRECTIONS)
    assert compute_largest_reversal(constrained, features) < 1e-12
    [unconstrained] = fit_pipeline([clone(learner)], features, targets, [], 0)
    with pytest.raises(InputError, match="did not keep the directions"):
        check_monotone(unconstrained, features, DIRECTIONS, score_function=None)


def test_check_monotone_probes_other_learners(training_data):
    features, targets = training_data
    learner = KNeighborsRegressor().fit(features, targets.values)
    check_monotone(learner, features, DIRECTIONS, lambda rows: rows[:, 0] - rows[:, 1] + np.sin(rows[:, 2]))
    with pytest.raises(InputError, match="KNeighborsRegressor did not keep"):
        check_monotone(learner, features, DIRECTIONS, partial(predict_scores, [learner]))


def test_fit_pipeline_keeps_directions_despite_path_smooth(training_data):
    features, targets = training_data
    learner = LGBMClassifier(n_estimators=100, learning_rate=0.3, path_smooth=20, **LIGHTGBM_OPTIONS)
    smoothed_learner = clone(learner).set_params(monotone_constraints=DIRECTIONS.tolist())
    smoothed_learner.fit(features, targets.values)
    assert compute_largest_reversal(smoothed_learner, features) > 1e-6
    fit_pipeline([learner], features, targets, [], 0, DIRECTIONS)
    assert compute_largest_reversal(learner, features) < 1e-12


def test_fit_pipeline_rejects_learner_that_ignores_constraints(training_data):
    class IgnoringRegressor(DecisionTreeRegressor):
        def fit(self, X, y):
            self.monotonic_cst = None
            return super().fit(X, y)

    with pytest.raises(InputError, match="IgnoringRegressor did not keep"):
        fit_pipeline([IgnoringRegressor()], *training_data, [], 0, DIRECTIONS)
