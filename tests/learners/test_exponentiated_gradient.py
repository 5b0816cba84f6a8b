"""ExponentiatedGradientClassifier, against Fairlearn's randomised classifier."""

import sys

import numpy as np
import pytest
from fairlearn.metrics import demographic_parity_difference, equalized_odds_difference
from fairlearn.reductions import DemographicParity, EqualizedOdds, ExponentiatedGradient
from sklearn.linear_model import LogisticRegression

from mogecash.learners.exponentiated_gradient import ExponentiatedGradientClassifier
from mogecash.models.encoding import Encoder
from mogecash.models.fit import FoldEnsemble, FoldModel
from mogecash.storage import fit_files as storage
from mogecash.utils.errors import InputError

# Fairlearn 0.15 sets values in ways that pandas 3 has deprecated.
pytestmark = pytest.mark.filterwarnings("ignore::pandas.errors.Pandas4Warning")


@pytest.fixture(scope="module")
def biased_data():
    rng = np.random.default_rng(0)
    groups = rng.integers(2, size=1500)
    skill = rng.normal(size=1500) + groups
    y = (skill + rng.normal(size=1500) > 0.5).astype(int)
    return np.column_stack([skill, groups]), y, groups


@pytest.mark.slow
@pytest.mark.parametrize(
    ("constraint", "moment_class", "compute_gap"),
    [
        ("spd", DemographicParity, demographic_parity_difference),
        ("aod", EqualizedOdds, equalized_odds_difference),
    ],
    ids=["spd", "aod"],
)
def test_fit_meets_constraint_at_accuracy_of_fairlearn(biased_data, constraint, moment_class, compute_gap):
    X, y, groups = biased_data
    decisions = ExponentiatedGradientClassifier(constraint).fit(X, y, sensitive_features=groups).predict(X)
    reduction = ExponentiatedGradient(LogisticRegression(), moment_class(difference_bound=0.01))
    randomized_decisions = reduction.fit(X, y, sensitive_features=groups).predict(X, random_state=0)
    unconstrained_decisions = LogisticRegression().fit(X, y).predict(X)

    assert compute_gap(y, unconstrained_decisions, sensitive_features=groups) > 0.2
    assert compute_gap(y, decisions, sensitive_features=groups) < 0.04
    assert np.mean(decisions == y) > np.mean(randomized_decisions == y) - 0.01


@pytest.mark.slow
@pytest.mark.usefixtures("few_mixtures")
def test_loaded_model_predicts_without_fairlearn(biased_data, tmp_path, monkeypatch):
    X, y, groups = biased_data
    labels = np.array(["no", "yes"])[y]
    model = ExponentiatedGradientClassifier(max_iter=3).fit(X, labels, sensitive_features=groups)
    content = storage.dump_fits(FoldEnsemble([FoldModel(Encoder([], [], "native"), [model])]))
    monkeypatch.setitem(sys.modules, "fairlearn", None)
    loaded = storage.load_fits(content, tmp_path, ()).folds[0].steps[0]
    assert [loaded.predict(row[None])[0] for row in X[:50]] == list(model.predict(X)[:50])
    assert set(loaded.predict(X)) == {"no", "yes"}


@pytest.mark.slow
@pytest.mark.usefixtures("few_mixtures")
def test_fit_gives_constant_model_if_label_equals_group():
    groups = np.repeat([0, 1], [70, 30])
    model = ExponentiatedGradientClassifier().fit(groups[:, None], groups, sensitive_features=groups)
    assert not model.predict(groups[:, None]).any()


def test_fit_reports_missing_fairlearn(biased_data, monkeypatch):
    monkeypatch.setitem(sys.modules, "fairlearn", None)
    with pytest.raises(InputError, match="pip install fairlearn"):
        ExponentiatedGradientClassifier().fit(*biased_data)
