"""Decodes a stored fit as a PlainFit, if its only step is one of the usual learners with its usual settings."""

from collections.abc import Callable
from functools import partial

import msgspec
import numpy as np

from mogecash.learners.quickscorer import MAX_LEAF_COUNT
from mogecash.models.lightgbm_text import BoosterText, has_consistent_lengths, has_standard_nodes
from mogecash.models.plain_fit import PlainFit, PlainFold
from mogecash.models.plain_learners import (
    DecisionTree,
    LinearForm,
    NeuralNetwork,
    Scorer,
    StepFunctions,
    TreeSum,
)
from mogecash.storage.skops_archive import ObjectState, SkopsValue
from mogecash.storage.step_schema import STEP_NAME_KEY, State, StoredAdditiveRegressor, decode_encoder

_IS_LOGISTIC_BY_OBJECTIVE = {"binary sigmoid:1": True, "regression": False}


def decode_plain_fit(stored: SkopsValue) -> PlainFit | None:
    """Return the fit that `stored` holds, or None if it needs its estimators."""
    folds = []
    for fold in stored.decode_data()["folds"]:
        *transformers, step = fold["steps"]
        class_name, state = step if isinstance(step, ObjectState) else (step.get(STEP_NAME_KEY), step)
        decode_learner = _DECODERS.get(class_name)
        if transformers or not decode_learner:
            return None
        learner = decode_learner(state)
        if learner is None:
            return None
        folds.append(PlainFold(decode_encoder(fold["encoder"]), learner))
    return PlainFit(folds, stored)


def _decode_lightgbm(state: State) -> TreeSum | None:
    booster = BoosterText(state["_Booster"].attributes["_handle"])
    header = booster.read_header()
    is_logistic = _IS_LOGISTIC_BY_OBJECTIVE.get(header["objective"])
    if is_logistic is None or "average_output" in header:
        return None
    trees = booster.read_trees()
    leaf_count = max(len(tree["leaf_value"]) for tree in trees)
    if not (2 <= leaf_count <= MAX_LEAF_COUNT and has_standard_nodes(trees)):
        return None
    if not all(map(has_consistent_lengths, trees)):  # The compiled explainer checks no bounds.
        return None
    return TreeSum(trees, is_logistic)


def _decode_additive(state: State) -> StepFunctions:
    stored = msgspec.convert(state, StoredAdditiveRegressor)
    # One more bin lies above the last edge, and one is for missing values.
    edge_counts = stored.bin_counts - 2
    edges = np.split(stored.edges, edge_counts.cumsum()[:-1])
    effects = np.split(stored.effects, stored.bin_counts.cumsum()[:-1])
    return StepFunctions(stored.intercept, edges, effects)


def _decode_linear(state: State, is_logistic: bool, scale: float = 1) -> LinearForm:
    weights = np.ravel(state["coef_"]).astype(float)
    [intercept] = np.ravel(state["intercept_"]).tolist()
    return LinearForm(scale * weights, scale * intercept, is_logistic)


def _decode_decision_tree(state: State) -> DecisionTree:
    tree = state["tree_"].attributes
    nodes = tree["nodes"]
    scores = tree["values"][:, 0, -1]
    return DecisionTree(
        nodes["feature"], nodes["threshold"], nodes["left_child"], nodes["right_child"], scores
    )


def _decode_perceptron(state: State) -> NeuralNetwork | None:
    if (state["activation"], state["out_activation_"]) != ("relu", "logistic"):
        return None
    return NeuralNetwork(state["coefs_"], state["intercepts_"])


# By class name. Each takes the learner's attributes, and returns None for settings that it does not cover.
_DECODERS: dict[str, Callable[[State], Scorer | None]] = {
    "AdditiveRegressor": _decode_additive,
    "DecisionTreeClassifier": _decode_decision_tree,
    "LGBMClassifier": _decode_lightgbm,
    "LGBMRegressor": _decode_lightgbm,
    "LinearSVC": partial(_decode_linear, is_logistic=True, scale=2),  # `predict_scores` doubles its margins.
    "LogisticRegression": partial(_decode_linear, is_logistic=True),
    "MLPClassifier": _decode_perceptron,
    "Ridge": partial(_decode_linear, is_logistic=False),
}
