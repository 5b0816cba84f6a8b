import pickle

import numpy as np
import pytest

from mogecash.metrics.constraints import build_constraints
from mogecash.metrics.contingency import SensitiveFeature
from mogecash.metrics.labels import GroupedLabels, SensitiveFeatureValues
from mogecash.metrics.plugins import load_metric_plugins
from mogecash.metrics.registry import BUILTIN_METRICS, MetricRegistry
from mogecash.utils.errors import InputError

PLUGIN_SOURCE = """
def agreement(y_true, y_pred):
    return (y_true {operator} y_pred).mean()

agreement.greater_is_better = {greater_is_better}
"""


@pytest.fixture
def make_registry(tmp_path, monkeypatch):
    """Return a function that builds a registry whose plugin, `agreement`, is the accuracy or the error rate."""

    def build_registry(greater_is_better):
        module_name = "maximized_plugin" if greater_is_better else "minimized_plugin"
        operator = "==" if greater_is_better else "!="
        source = PLUGIN_SOURCE.format(operator=operator, greater_is_better=greater_is_better)
        (tmp_path / f"{module_name}.py").write_text(source)
        monkeypatch.syspath_prepend(tmp_path)
        return MetricRegistry(load_metric_plugins([f"{module_name}:agreement"]))

    return build_registry


def compute_value(registry: MetricRegistry, metric_name):
    """Return the metric of a model that decides three of four rows correctly."""
    feature = SensitiveFeatureValues(SensitiveFeature("g", ("a", "b")), np.array([0, 0, 1, 1]))
    labels = GroupedLabels(np.array([True, False, True, False]), [feature])
    [value] = registry[metric_name].compute_from_counts(
        labels.count_decisions(np.array([[True, False, True, True]]))
    )
    return value


def test_registries_with_same_named_plugins_are_independent(make_registry):
    maximized: MetricRegistry = make_registry(greater_is_better=True)
    assert maximized["agreement"].greater_is_better
    minimized: MetricRegistry = make_registry(greater_is_better=False)
    assert not minimized["agreement"].greater_is_better
    assert maximized["agreement"].greater_is_better
    assert compute_value(maximized, "agreement") == 0.75
    assert compute_value(minimized, "agreement") == 0.25
    assert maximized["agreement"].to_loss(0.5) == -0.5
    assert minimized["agreement"].to_loss(0.5) == 0.5
    assert "agreement" not in BUILTIN_METRICS
    assert "agreement" not in MetricRegistry()


def test_constraints_take_plugin_direction_from_their_registry(make_registry):
    maximized = make_registry(greater_is_better=True)
    minimized = make_registry(greater_is_better=False)
    bounds = [("agreement", 0.5)]
    assert str(*build_constraints([], bounds, maximized)) == "agreement >= 0.5"
    assert str(*build_constraints(bounds, [], minimized)) == "agreement <= 0.5"
    with pytest.raises(InputError, match="--min"):
        build_constraints(bounds, [], maximized)
    with pytest.raises(InputError, match="--max"):
        build_constraints([], bounds, minimized)


@pytest.mark.parametrize("greater_is_better", [True, False])
def test_registry_survives_pickling(make_registry, greater_is_better):
    registry = make_registry(greater_is_better)
    # Using the registry first caches its metrics, whose closures cannot be pickled.
    expected = {name: compute_value(registry, name) for name in ("agreement", "spd")}
    restored: MetricRegistry = pickle.loads(pickle.dumps(registry))
    assert restored == registry
    assert list(restored) == list(registry)
    assert restored["agreement"].greater_is_better == greater_is_better
    assert {name: compute_value(restored, name) for name in expected} == expected
