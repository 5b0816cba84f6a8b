"""Returns LightGBM's TreeSHAP values by the faster of two methods: its own, or that of `tree_shap`."""

from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from mogecash.learners.boosters import parse_lightgbm_trees
from mogecash.models.lightgbm_text import has_standard_nodes
from mogecash.utils.typing import Floats

_MIN_ROW_TREE_PAIRS = 100_000  # From here on, the faster method repays loading numba.
_SAMPLE_ROW_COUNT = 16
_AGREEMENT_TOLERANCE = 1e-10
# By booster, its TreeExplainer or None. A batch comes in many chunks, and reading the trees costs more than one.
_explainers: WeakKeyDictionary[Any, Any] = WeakKeyDictionary()


def compute_booster_values(booster: Any, features: Floats) -> Floats:
    """Return what `booster.predict` does for `features` with `pred_contrib`. The last column is the baseline."""
    is_large = len(features) * booster.num_trees() >= _MIN_ROW_TREE_PAIRS
    if is_large and booster not in _explainers:
        _explainers[booster] = _build_explainer(booster)
    explainer = _explainers.get(booster)
    if explainer is not None:
        expected = booster.predict(features[:_SAMPLE_ROW_COUNT], pred_contrib=True, num_threads=1)
        values = explainer.compute_values(features)
        if np.allclose(values[:_SAMPLE_ROW_COUNT], expected[:, :-1], rtol=0, atol=_AGREEMENT_TOLERANCE):
            return np.column_stack([values, np.full(len(values), expected[0, -1])])
    return booster.predict(features, pred_contrib=True, num_threads=1)


def _build_explainer(booster: Any) -> Any:
    """Return a TreeExplainer for `booster`, or None if it does not support those trees."""
    from mogecash.models.tree_shap import MAX_PATH_FEATURE_COUNT, TreeExplainer

    trees = parse_lightgbm_trees(booster)
    if not has_standard_nodes(trees):
        return None
    try:
        explainer = TreeExplainer(trees)
    except ZeroDivisionError:  # A node has no training rows.
        return None
    return explainer if explainer.max_path_feature_count <= MAX_PATH_FEATURE_COUNT else None
