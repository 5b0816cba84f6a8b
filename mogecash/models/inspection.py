"""Describes an interpretable fit as plain data for the report: its tree, its effects or its coefficients."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn.feature_selection import SelectorMixin
from sklearn.tree import BaseDecisionTree

from mogecash.learners.additive import AdditiveRegressor
from mogecash.learners.proxies import Decorrelate
from mogecash.learners.scorecard import Scorecard
from mogecash.models.encoding import Encoder
from mogecash.models.fit import FoldEnsemble, FoldModel
from mogecash.models.linear import read_linear_form
from mogecash.models.trees import SplitNode, Tree, count_leaves, read_decision_tree
from mogecash.utils.typing import Floats

_MAX_TABLE_ROWS = 150
_MAX_LEAVES = 64


def describe_fit(fit: FoldEnsemble) -> dict[str, Any] | None:
    """Return the "kind" of a saved `fit`, with the "rows" of a table or the "texts" of its tree; or None.

    `fit` holds one model. Formats 1 to 3 stored a tree for each fold, and each coefficient's range after its mean.
    """
    (model,) = fit.folds
    return _describe_tree(model) or _describe_effects(model) or _describe_coefficients(model)


def _describe_tree(model: FoldModel) -> dict[str, Any] | None:
    *transformers, learner = model.steps
    has_only_selectors = all(isinstance(step, SelectorMixin) for step in transformers)
    if not (isinstance(learner, BaseDecisionTree) and has_only_selectors and model.encoder.style == "plain"):
        return None
    tree = read_decision_tree(learner)
    if count_leaves(tree) > _MAX_LEAVES:
        return None
    return {"kind": "tree", "texts": ["\n".join(_format_tree(tree, model.get_feature_names()))]}


def _describe_effects(model: FoldModel) -> dict[str, Any] | None:
    """Return the range of each column's effect in an additive `model`, the widest first."""
    *transformers, learner = model.steps
    if transformers or not isinstance(learner, AdditiveRegressor):
        return None
    rows = [
        [name, effects.min(), effects.max()]
        for name, (_, effects) in zip(model.get_feature_names(), learner.get_step_functions(), strict=True)
    ]
    return _build_table("effects", sorted(rows, key=lambda row: row[1] - row[2]))


def _describe_coefficients(model: FoldModel) -> dict[str, Any] | None:
    """Return the intercept and non-zero coefficients of a linear `model`, by their size on the encoded scale."""
    *transformers, learner = model.steps
    if isinstance(learner, Scorecard):  # The report shows its lines and points instead.
        return None
    linear_form = read_linear_form(learner)
    if linear_form is None or not all(isinstance(step, SelectorMixin | Decorrelate) for step in transformers):
        return None
    weights = _map_weights_to_inputs(linear_form.weights, transformers)
    coefficients, intercept = _convert_to_column_units(weights, linear_form.intercept, model.encoder)
    names = model.encoder.get_feature_names()
    rows: list[list[Any]] = [["(intercept)", intercept]]
    for index in np.argsort(-np.abs(weights), kind="stable"):
        if weights[index]:
            rows.append([names[index], coefficients[index]])
    return _build_table("log-odds" if linear_form.is_logistic else "linear", rows)


def _map_weights_to_inputs(weights: Floats, transformers: Sequence[Any]) -> Floats:
    """Return the weights on the inputs of the linear `transformers` that equal `weights` on their outputs."""
    row = weights[None]
    for step in reversed(transformers):  # Decorrelate's matrix is its own transpose.
        row = step.inverse_transform(row) if isinstance(step, SelectorMixin) else step.transform(row)
    return row[0]


def _convert_to_column_units(weights: Floats, intercept: float, encoder: Encoder) -> tuple[Floats, float]:
    """Return `weights` and `intercept` with the standardization of `encoder` undone."""
    coefficients = weights.copy()
    if encoder.style == "scaled":
        for index, (_, _, mean, std) in enumerate(encoder.list_numeric_statistics()):
            coefficients[index] /= std
            intercept -= coefficients[index] * mean
    return coefficients, intercept


def _build_table(kind: str, rows: list[list[Any]]) -> dict[str, Any]:
    rounded_rows = [
        [name, *(float(f"{number:.6g}") for number in numbers)] for name, *numbers in rows[:_MAX_TABLE_ROWS]
    ]
    return {"kind": kind, "rows": rounded_rows, "more": len(rows) - len(rounded_rows)}


def _format_tree(tree: Tree, names: Sequence[str], indent: str = "") -> list[str]:
    """Return `tree` as lines of nested if and else. A leaf shares the line of its branch."""
    if not isinstance(tree, SplitNode):
        return [f"{indent}{tree:.4f}"]
    threshold = np.asarray(tree.condition, np.float32)
    branches = {f"if {names[tree.feature]} <= {threshold!s}:": tree.left, "else:": tree.right}
    lines = []
    for header, subtree in branches.items():
        if isinstance(subtree, SplitNode):
            lines += [indent + header, *_format_tree(subtree, names, indent + "  ")]
        else:
            lines.append(f"{indent}{header} {subtree:.4f}")
    return lines
