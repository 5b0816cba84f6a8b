import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from lightgbm import LGBMClassifier
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import Ridge
from sklearn.svm import SVC

from mogecash.evaluation.cost import estimate_cost, is_slow_to_predict
from mogecash.evaluation.dry_run import _build_synthetic_validator
from mogecash.evaluation.equivalence import strip_predict_time_params
from mogecash.grammar import parse_phenotype
from mogecash.learners import specs
from mogecash.learners.registry import EstimatorRegistry
from mogecash.learners.scorecard import Scorecard
from mogecash.learners.specs import LearnerSpec, get_class_modules, get_class_spec, get_spec
from mogecash.models.export.exporters import find_exporter
from mogecash.models.export.nodes import NodeFactory
from mogecash.utils.errors import InputError

NEW_LEARNER_SOURCE = """
import numpy as np
from sklearn.base import BaseEstimator, RegressorMixin

class CovarianceRegressor(RegressorMixin, BaseEstimator):
    def __init__(self, offset=0.0):
        self.offset = offset

    def fit(self, X, y):
        self.coef_ = (y - y.mean()) @ X / len(y)
        self.intercept_ = y.mean()
        return self

    def predict(self, X):
        return X @ self.coef_ + self.intercept_ + self.offset
"""


def clear_spec_caches():
    specs.get_spec.cache_clear()
    specs._resolve_class_spec.cache_clear()


@pytest.fixture
def register_spec(monkeypatch):
    def add_spec(spec):
        monkeypatch.setattr(specs, "LEARNER_SPECS", (spec, *specs.LEARNER_SPECS))
        clear_spec_caches()

    yield add_spec
    clear_spec_caches()


def test_learner_spec_alone_adds_learner(register_spec, tmp_path, monkeypatch):
    (tmp_path / "covariance_learner.py").write_text(NEW_LEARNER_SOURCE)
    monkeypatch.syspath_prepend(tmp_path)
    cross_validator = _build_synthetic_validator(())
    configuration = parse_phenotype("CovarianceRegressor(offset=0.0)")
    with pytest.raises(InputError, match="no learner or step CovarianceRegressor"):
        cross_validator.fit(configuration)

    register_spec(
        LearnerSpec(
            class_names=("CovarianceRegressor",),
            module="covariance_learner",
            estimate_seconds=lambda params, size: 7.0,
            estimate_stored_rows=lambda params, train_row_count: 1000 * train_row_count,
            predict_time_param="offset",
            is_scale_invariant=True,
            monotone_method="coefficients",
            is_linear=True,
        )
    )
    assert estimate_cost(configuration, cross_validator) == pytest.approx(7.0, abs=0.01)
    assert is_slow_to_predict(configuration, cross_validator)
    assert str(strip_predict_time_params(configuration)) == "CovarianceRegressor()"

    [model] = cross_validator.fit(configuration).folds
    assert model.encoder.style == "plain"
    assert model.learner.coef_[0] > 0
    nodes = NodeFactory()
    features = [nodes.make_constant(1)] * len(model.learner.coef_)
    assert find_exporter(model.learner).build_score(nodes, model.learner, features).op == "sum"

    directions = np.zeros(cross_validator.matrix.shape[1], int)
    directions[0] = -1
    monotone_validator = replace(cross_validator, directions=directions)
    assert monotone_validator.find_unsupported_step(configuration) is None
    assert monotone_validator.fit(configuration).folds[0].learner.coef_[0] == 0


@pytest.mark.parametrize("class_name", get_class_modules())
def test_class_names_are_importable_and_match_their_spec(class_name):
    assert class_name in get_class_spec(EstimatorRegistry().find_class(class_name)).class_names


@pytest.mark.parametrize(
    ("step_name", "same_cost_as", "uses_preselection"),
    [
        ("MyForest", "RandomForestClassifier", True),
        ("BaggingClassifier", "RandomForestClassifier", False),
        ("HistGradientBoostingRegressor", "LGBMClassifier", True),
        ("XGBClassifier", "UnknownClassifier", True),
        ("RidgeBoost", "Ridge", True),
        ("KernelRidge", "Ridge", False),
        ("NuSVC", "SVC", False),
        ("LinearSVR", "UnknownClassifier", False),
    ],
)
def test_get_spec_merges_matching_patterns(step_name, same_cost_as, uses_preselection):
    spec = get_spec(step_name)
    assert spec.estimate_seconds is get_spec(same_cost_as).estimate_seconds
    assert spec.uses_preselection == uses_preselection


def test_lookups_return_defaults_for_unknown_learner():
    assert get_spec("UnknownClassifier") == LearnerSpec()
    assert get_class_spec(type("RandomForestClassifier", (), {})) == LearnerSpec()


@pytest.mark.parametrize(
    ("base_class", "expected"),
    [
        (Scorecard, LearnerSpec(accepts_raw_columns=True)),
        (LGBMClassifier, LearnerSpec()),
        (RandomForestClassifier, LearnerSpec()),
        (Ridge, LearnerSpec()),
        (SVC, LearnerSpec()),
    ],
)
def test_get_class_spec_limits_inherited_fields(base_class, expected):
    assert get_class_spec(type("Plugin", (base_class,), {"__module__": "plugins"})) == expected


@pytest.mark.slow
def test_specs_import_no_learner_library():
    script = "import sys, mogecash.learners.specs; print(*sys.modules)"
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert {"sklearn", "lightgbm", "scipy", "numba"}.isdisjoint(result.stdout.split())
