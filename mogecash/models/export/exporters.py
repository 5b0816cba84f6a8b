"""The table of exporters, which translate a fitted learner's score into nodes. To add one, add an entry."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from sklearn.ensemble import (
    ExtraTreesClassifier,
    ExtraTreesRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
)
from sklearn.neighbors import KNeighborsClassifier
from sklearn.svm import SVC
from sklearn.tree import BaseDecisionTree

from mogecash.learners.additive import AdditiveRegressor
from mogecash.learners.binned_scorecard import BinnedScorecard
from mogecash.learners.gerryfair import GerryFairClassifier
from mogecash.learners.scorecard import Scorecard
from mogecash.learners.specs import get_class_spec
from mogecash.models import trees
from mogecash.models.export.nodes import Node, NodeFactory
from mogecash.models.linear import read_linear_form

_TREE_CLASSES = (
    BaseDecisionTree,
    ExtraTreesClassifier,
    ExtraTreesRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
)


class Exporter(NamedTuple):
    """How to export the fitted learners for which `supports` is true.

    `build_score` takes a node factory, the learner and a node for each feature, and mirrors `predict_scores`.
    `is_exact` says that it reproduces the score to the last bit, so that ties are decided alike.
    """

    supports: Callable[[Any], bool]
    build_score: Callable[[NodeFactory, Any, list[Node]], Node]
    is_exact: bool = False


def _build_scorecard(nodes: NodeFactory, learner: Scorecard, features: list[Node]) -> Node:
    points = nodes.add_weighted(features, learner.points_)
    return nodes.parse_formula("x0 + x1 * x2", [learner.intercept_, points, learner.unit_])


def _build_binned_scorecard(nodes: NodeFactory, learner: BinnedScorecard, features: list[Node]) -> Node:
    terms = []
    for table in learner.tables_:
        *range_points, blank_points = table.level_points
        last_levels = np.flatnonzero(np.diff(range_points))
        # A tree goes right above its threshold, and a bin begins at its edge.
        thresholds = np.nextafter(table.edges[last_levels], np.float32(-np.inf))
        tree = trees.build_step_tree(0, thresholds, np.take(range_points, [*last_levels, -1]))
        value = features[table.column_index]
        points = nodes.make_node("trees", value, data=[tree])
        terms.append(nodes.parse_formula("where(blank(x0), x1, x2)", [value, blank_points, points]))
    total = nodes.add_weighted(terms, np.ones(len(terms)), learner.base_points_)
    return nodes.parse_formula("x0 + x1 * x2", [learner.intercept, total, learner.unit])


def _build_forest(nodes: NodeFactory, learner: Any, features: list[Node]) -> Node:
    forest = [trees.read_decision_tree(tree) for tree in getattr(learner, "estimators_", [learner])]
    # scikit-learn's trees read single precision, which a transformer's outputs exceed.
    rounded = [
        nodes.make_node("single", feature) if feature.op == "output" else feature for feature in features
    ]
    return nodes.parse_formula("x0 / x1", [nodes.make_node("forest", *rounded, data=forest), len(forest)])


def _build_gerryfair(nodes: NodeFactory, learner: GerryFairClassifier, features: list[Node]) -> Node:
    votes = [
        nodes.parse_formula("x0 < 0", [_build_voter(nodes, voter, features)]) for voter in learner.voters_
    ]
    return nodes.parse_formula("x0 / x1", [nodes.add_weighted(votes, np.ones(len(votes))), len(votes)])


def _build_voter(nodes: NodeFactory, voter: Any, features: list[Node]) -> Node:
    """Return the cost that `voter` predicts. It is a vector of coefficients and an intercept, or some trees."""
    if voter.ndim == 1:
        return nodes.add_weighted(features, voter[:-1], voter[-1])
    return nodes.make_node("trees", *features, data=list(map(trees.read_heap_tree, voter)))


def _build_linear(nodes: NodeFactory, learner: Any, features: list[Node]) -> Node:
    linear_form = read_linear_form(learner)
    assert linear_form is not None
    total = nodes.add_weighted(features, linear_form.weights, linear_form.intercept)
    return nodes.make_node("sigmoid", total) if linear_form.is_logistic else total


def _build_lightgbm(nodes: NodeFactory, learner: Any, features: list[Node]) -> Node:
    booster = trees.read_booster(learner.booster_)
    return nodes.parse_formula(booster.link, [nodes.make_node("trees", *features, data=booster.trees)])


def _build_additive(nodes: NodeFactory, learner: AdditiveRegressor, features: list[Node]) -> Node:
    return nodes.make_node(
        "trees", *features, data=[*trees.build_additive_trees(learner), learner.intercept_]
    )


def _build_symbolic(nodes: NodeFactory, learner: Any, features: list[Node]) -> Node:
    """Return the logit of `learner`. The logistic function is applied after the folds are averaged."""
    weights_by_term = learner.get_selected_formula()
    terms = [nodes.parse_formula(text, features) for text in weights_by_term]
    return nodes.add_weighted(terms, list(weights_by_term.values()))


def _build_opaque_learner(nodes: NodeFactory, learner: Any, features: list[Node]) -> Node:
    """Return one node for all of `learner`. SQL rejects it, and `onnx_steps.add_step` converts it."""
    return nodes.make_node("learner", *features, data=learner)


def _build_svc(nodes: NodeFactory, learner: SVC, features: list[Node]) -> Node:
    return nodes.parse_formula("sigmoid(2 * x0)", [_build_opaque_learner(nodes, learner, features)])


def _is_neighbor_vote(learner: Any) -> bool:
    return type(learner) is KNeighborsClassifier and learner.weights == "uniform"


# The first entry that supports a learner is used.
EXPORTERS = (
    Exporter(lambda learner: isinstance(learner, Scorecard), _build_scorecard, is_exact=True),
    Exporter(lambda learner: isinstance(learner, BinnedScorecard), _build_binned_scorecard, is_exact=True),
    Exporter(lambda learner: isinstance(learner, _TREE_CLASSES), _build_forest, is_exact=True),
    Exporter(lambda learner: isinstance(learner, GerryFairClassifier), _build_gerryfair, is_exact=True),
    Exporter(_is_neighbor_vote, _build_opaque_learner, is_exact=True),
    Exporter(lambda learner: read_linear_form(learner) is not None, _build_linear),
    Exporter(lambda learner: hasattr(learner, "booster_"), _build_lightgbm),
    Exporter(lambda learner: isinstance(learner, AdditiveRegressor), _build_additive),
    Exporter(lambda learner: get_class_spec(learner).is_symbolic, _build_symbolic),
    Exporter(lambda learner: type(learner) is SVC, _build_svc),
    Exporter(lambda learner: True, _build_opaque_learner),
)


def find_exporter(learner: Any) -> Exporter:
    """Return the entry of `EXPORTERS` for the fitted `learner`."""
    return next(exporter for exporter in EXPORTERS if exporter.supports(learner))
