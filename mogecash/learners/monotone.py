"""Constrains a pipeline's score to rise or fall with chosen features, and verifies that it does."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import is_classifier
from sklearn.feature_selection import SelectorMixin

from mogecash.learners.boosters import parse_lightgbm_trees
from mogecash.learners.mitigation import TargetTransformer
from mogecash.learners.specs import get_class_spec
from mogecash.utils.errors import InputError
from mogecash.utils.typing import Floats, Ints

_LEAF_TOLERANCE = 1e-12
_PROBE_TOLERANCE = 1e-6  # A plugin may compute its scores in single precision.
_PROBE_ROW_COUNT = 64
_PROBE_VALUE_COUNT = 32


class _Tree(NamedTuple):
    """Arrays indexed by node, with the root first. A leaf has -1 for its children."""

    left: Ints
    right: Ints
    feature: Ints
    value: Floats


def find_non_monotone_step(steps: Sequence[Any]) -> str | None:
    """Return the class name of the first of `steps` that could break a monotone score, or None."""
    *preprocessors, learner = steps
    for step in preprocessors:
        if not isinstance(step, TargetTransformer | SelectorMixin):
            return type(step).__name__
    return None if _supports_monotone(learner) else type(learner).__name__


def fit_monotone(
    learner: Any, features: Floats, y: Any, directions: Ints, fit_params: dict[str, Any]
) -> None:
    """Fit `learner` on `features` and `y` with `fit_params`, under `directions` (1, -1 or 0 for each feature)."""
    spec = get_class_spec(learner)
    method = spec.monotone_method
    if method == "coefficients":
        _fit_signed_coefficients(learner, features, y, directions, fit_params)
        return
    if method == "lightgbm":
        if directions.any() and learner.get_params().get("path_smooth"):
            learner.set_params(path_smooth=0)  # LightGBM's smoothing moves leaf values past their bounds.
        learner.set_params(monotone_constraints=directions.tolist())
    elif not spec.takes_fit_context:
        learner.set_params(monotonic_cst=directions.tolist())
    learner.fit(features, y, **fit_params)


def check_monotone(
    learner: Any, features: Floats, directions: Ints, score_function: Callable[[Floats], Floats]
) -> None:
    """Raise an InputError unless the fitted `learner` follows `directions` (1, -1 or 0 for each feature).

    Coefficients and trees are inspected, which proves it for every input. Any other learner is probed by
    calling `score_function` on variations of its training `features`.
    """
    if not directions.any():
        return
    if get_class_spec(learner).monotone_method == "coefficients":
        is_monotone = bool((np.ravel(learner.coef_) * directions >= 0).all())
    elif trees := list(_iter_trees(learner)):
        is_monotone = _has_monotone_splits(trees, directions)
    else:
        is_monotone = _has_monotone_probes(score_function, features, directions)
    if not is_monotone:
        raise InputError(
            f"{type(learner).__name__} did not keep the directions of --monotone with these parameters. "
            "Use its default loss, or another learner."
        )


def _supports_monotone(learner: Any) -> bool:
    spec = get_class_spec(learner)
    method = spec.monotone_method
    params = learner.get_params(deep=False)
    if method == "lightgbm":
        return not params.get("linear_tree")
    return spec.takes_fit_context or method == "coefficients" or "monotonic_cst" in params


def _fit_signed_coefficients(
    learner: Any, features: Floats, y: Any, directions: Ints, fit_params: dict[str, Any]
) -> None:
    """Refit `learner`, each time zeroing the feature whose coefficient most opposes `directions`, until none does.

    This needs a learner whose coefficient is exactly zero for a feature of zeros.
    """
    features = features.copy()
    for _ in range(np.count_nonzero(directions) + 1):
        learner.fit(features, y, **fit_params)
        signed_coefficients = np.ravel(learner.coef_) * directions
        if signed_coefficients.min() >= 0:
            return
        features[:, signed_coefficients.argmin()] = 0
    raise InputError(f"{type(learner).__name__} could not keep the directions of --monotone.")


def _iter_trees(learner: Any) -> Iterator[_Tree]:
    """Yield the trees of `learner`, if its score is known to be an increasing function of their sum."""
    tree_format = get_class_spec(learner).tree_format
    if tree_format == "lightgbm" and not learner.get_params().get("linear_tree"):
        yield from map(_convert_lightgbm_tree, parse_lightgbm_trees(learner.booster_))
    elif tree_format == "sklearn":
        for estimator in getattr(learner, "estimators_", [learner]):
            tree = estimator.tree_
            values = tree.value[:, 0]
            scores = values[:, -1] / values.sum(axis=1) if is_classifier(learner) else values[:, 0]
            yield _Tree(tree.children_left, tree.children_right, tree.feature, scores)
    # With categorical features, histogram boosting reorders the columns.
    elif tree_format == "histogram" and getattr(learner, "is_categorical_", None) is None:
        for [predictor] in getattr(learner, "_predictors", ()):
            nodes = predictor.nodes
            left = np.where(nodes["is_leaf"], -1, nodes["left"].astype(int))
            right = np.where(nodes["is_leaf"], -1, nodes["right"].astype(int))
            yield _Tree(left, right, nodes["feature_idx"].astype(int), nodes["value"])


def _convert_lightgbm_tree(fields: dict[str, list[str]]) -> _Tree:
    """Return the tree in `fields`. LightGBM numbers leaves as ~index; here they follow the internal nodes."""
    leaf_values = np.array(fields["leaf_value"], float)
    split_count = len(leaf_values) - 1
    padding = np.full(len(leaf_values), -1)

    def read_children(side: str) -> Ints:
        children = np.array(fields[side], int)
        return np.concatenate([np.where(children < 0, split_count + ~children, children), padding])

    return _Tree(
        read_children("left_child"),
        read_children("right_child"),
        np.concatenate([np.array(fields["split_feature"], int), padding]),
        np.concatenate([np.zeros(split_count), leaf_values]),
    )


def _has_monotone_splits(trees: Sequence[_Tree], directions: Ints) -> bool:
    """Return whether each split on a constrained feature has all leaves of one side below those of the other.

    That is sufficient for monotonicity, and it is the invariant that both libraries intend to keep.
    """
    node_counts = [len(tree.value) for tree in trees]
    roots = np.cumsum(node_counts) - node_counts
    left, right, feature, value = map(np.concatenate, zip(*trees, strict=True))
    is_split = left >= 0
    left += np.repeat(roots, node_counts)
    right += np.repeat(roots, node_counts)

    levels = []
    nodes = roots[is_split[roots]]
    while len(nodes):
        levels.append(nodes)
        children = np.concatenate([left[nodes], right[nodes]])
        nodes = children[is_split[children]]
    minimum = value.copy()
    maximum = value.copy()
    for nodes in reversed(levels):
        minimum[nodes] = np.minimum(minimum[left[nodes]], minimum[right[nodes]])
        maximum[nodes] = np.maximum(maximum[left[nodes]], maximum[right[nodes]])

    signs = directions[feature[is_split]]
    lower = np.where(signs > 0, left[is_split], right[is_split])
    upper = np.where(signs > 0, right[is_split], left[is_split])
    return bool((maximum[lower] <= minimum[upper] + _LEAF_TOLERANCE)[signs != 0].all())


def _has_monotone_probes(
    score_function: Callable[[Floats], Floats], features: Floats, directions: Ints
) -> bool:
    """Return whether `score_function` follows `directions` as each feature of some rows runs through its range."""
    rows = features[np.linspace(0, len(features) - 1, _PROBE_ROW_COUNT).astype(int)]
    for index in np.flatnonzero(directions):
        values = np.nanquantile(features[:, index], np.linspace(0, 1, _PROBE_VALUE_COUNT))
        probes = np.tile(rows, (len(values), 1))
        probes[:, index] = np.repeat(values, len(rows))
        scores = score_function(probes).reshape(len(values), len(rows))
        if (directions[index] * np.diff(scores, axis=0) < -_PROBE_TOLERANCE).any():
            return False
    return True
