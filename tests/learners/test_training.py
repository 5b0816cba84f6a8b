import importlib
import sys

import numpy as np
import pytest
from scipy.special import expit
from sklearn.svm import SVC

from mogecash.learners.jit import _hash_dependencies, compile_cached
from mogecash.learners.mitigation import TrainingTargets
from mogecash.learners.training import fit_pipeline, predict_scores
from mogecash.metrics.contingency import SensitiveFeature
from mogecash.metrics.labels import GroupedLabels, SensitiveFeatureValues


@pytest.mark.parametrize("kernel", ["linear", "rbf", "poly", "sigmoid"])
@pytest.mark.parametrize("gamma", ["scale", 0.3])
def test_predict_scores_matches_libsvm_for_svc(kernel, gamma):
    rng = np.random.default_rng(0)
    features = rng.normal(size=(300, 5)).astype(np.float32)
    y = features[:, 0] > rng.normal(size=300)
    params = {"kernel": kernel, "gamma": gamma, "coef0": 0.2, "degree": 2}
    labels = GroupedLabels(y, [SensitiveFeatureValues(SensitiveFeature("g", ("a",)), np.zeros(300, int))])
    steps = fit_pipeline([SVC(**params)], features, TrainingTargets(labels, None, y.astype(float)), [], 0)
    expected = SVC(**params).fit(features, y).decision_function(features)
    assert predict_scores(steps, features) == pytest.approx(expit(2 * expected))


@pytest.mark.slow
def test_compile_cached_works_without_writable_cache(monkeypatch):
    def raise_cache_error(*_):
        raise RuntimeError("cannot cache function: no locator available")

    monkeypatch.setattr("numba.core.dispatcher.FunctionCache", raise_cache_error)
    assert compile_cached(lambda x: 2 * x)(21) == 42


@pytest.mark.slow
def test_compile_cached_follows_transitive_dependencies(tmp_path, monkeypatch):
    package = tmp_path / "sample_kernels"
    package.mkdir()
    (package / "__init__.py").touch()
    (package / "shared.py").write_text("from .constants import FACTOR")
    (package / "kernel.py").write_text(
        "from mogecash.learners.jit import compile_cached\n"
        "from sample_kernels import shared\n"
        "scale = compile_cached(lambda x: shared.FACTOR * x)"
    )
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def run_kernel(factor):
        (package / "constants.py").write_text(f"FACTOR = {factor}")
        _hash_dependencies.cache_clear()
        kernel = importlib.import_module("sample_kernels.kernel").scale
        result = kernel(10)
        for name in [name for name in sys.modules if name.startswith("sample_kernels")]:
            del sys.modules[name]
        return result, bool(kernel.stats.cache_hits)

    assert [run_kernel(factor) for factor in (2, 2, 3)] == [(20, False), (20, True), (30, False)]
