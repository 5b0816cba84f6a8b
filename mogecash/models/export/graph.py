"""One model as a graph of simple operations, from raw columns to its outputs. Each format writes this graph."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from sklearn.feature_selection import SelectorMixin

from mogecash.data.schema import MAX_MAGNITUDE
from mogecash.learners import DEFAULT_THRESHOLD
from mogecash.models import trees
from mogecash.models.calibration import Calibration
from mogecash.models.encoding import MAX_Z_SCORE, Encoder
from mogecash.models.export.exporters import find_exporter
from mogecash.models.export.inputs import InputReader
from mogecash.models.export.nodes import Node, NodeFactory
from mogecash.models.fit import FoldEnsemble, FoldModel
from mogecash.models.membership import build_known_membership
from mogecash.models.saved import ModelBundle
from mogecash.utils.typing import Floats

# Bounds on the rounding error of a score whose operations are not exactly those of `predict`.
DOUBLE_TOLERANCE = 1e-11
SINGLE_TOLERANCE = 1e-5
_BOOLEAN_OPERATIONS = ("and", "or", "not", "blank", "<", "<=", ">", ">=", "==", "!=")


@dataclass(frozen=True)
class Outputs:
    """The nodes of a model's outputs. All are NaN in a row that gets no decision."""

    score: Node
    probability: Node
    is_favorable: Node


class Graph:
    """The model `model_id` of `models`, for a format that receives numbers as `input_type`.

    Votes and averages use the operations of `predict` in the same order, so that a tie is decided alike.
    `tolerance` bounds the rounding error of the other operations.
    """

    def __init__(self, models: ModelBundle, model_id: str, input_type: type[np.floating]) -> None:
        self.features = models.schema.features
        self.labels = models.target.labels
        self.tolerance = 0.0
        self._models = models
        self._model_id = model_id
        self._nodes = NodeFactory()
        self._inputs = InputReader(self._nodes, input_type)
        self._columns = [self._inputs.read_feature(feature) for feature in self.features]
        self.margin = self._build_margin()

    def build_outputs(self, tolerance: float) -> Outputs:
        """Return the outputs. A row gets no decision if its margin is nearer to 0 than `tolerance`."""
        probability = self._build_probability()
        margin = self.margin
        unreadable_count = self._inputs.count_unreadable([margin, probability])
        margin = self._nodes.parse_formula("where(x0 == 0, x1, x2)", [unreadable_count, margin, np.nan])
        if tolerance:
            margin = self._nodes.parse_formula("where(abs(x0) >= x1, x0, x2)", [margin, tolerance, np.nan])
        return Outputs(
            score=self._nodes.parse_formula("x0 + x1", [margin, DEFAULT_THRESHOLD]),
            probability=self._nodes.parse_formula("where(blank(x0), x0, x1)", [margin, probability]),
            is_favorable=self._nodes.parse_formula("where(blank(x0), x0, x0 > 0)", [margin]),
        )

    @cached_property
    def _group_codes(self) -> list[Node]:
        return [self._inputs.read_group(grouping) for grouping in self._models.groupings]

    def _build_margin(self) -> Node:
        """Mirror `ModelBundle.decision_function`."""
        nodes = self._nodes
        rule = self._models.get_rule(self._model_id)
        members = self._models.metadata.models[self._model_id].members
        weighted_scores = [
            nodes.parse_formula("x0 * x1", [self._build_fit(self._models.get_estimator(name)), weight])
            for name, weight in members
        ]
        score = nodes.add_in_order(weighted_scores)
        for group_index, offset in enumerate(rule.offsets):
            score = nodes.parse_formula("x0 - x1 * x2", [score, self._build_membership(group_index), offset])
        return nodes.parse_formula("x0 - x1", [score, rule.threshold])

    def _build_membership(self, group_index: int) -> Node:
        """Return the estimated or known membership of the group at `group_index`, as models/membership.py does."""
        if self._models.mode != "aware":
            fit_names = self._models.metadata.membership_fit_names[group_index]
            estimates = [self._build_fit(self._models.get_estimator(name)) for name in fit_names]
            return self._nodes.make_node("single", self._nodes.average_values(estimates))
        group = self._models.groups[group_index]
        codes = np.arange(len(self._models.groupings[group.column_index].levels))
        membership = build_known_membership(
            self._models.groups, [codes] * len(self._models.groupings), len(codes)
        )
        return self._build_lookup(self._group_codes[group.column_index], membership[:, group_index].tolist())

    def _build_lookup(self, code: Node, values: Sequence[float]) -> Node:
        """Return the element of `values` at `code`, and 0 for the code -1."""
        return self._build_step_function(code, np.arange(len(values)) - 0.5, np.array([0.0, *values]))

    def _build_probability(self) -> Node:
        """Return the calibrated probability as `Calibration` computes it, or NaN if none was stored."""
        nodes = self._nodes
        calibration = find_calibration(self._models, self._model_id)
        if calibration is None:
            return nodes.make_constant(np.nan)
        margin = self.margin
        for column, shifts in enumerate(calibration.group_shifts):
            if any(shifts):
                margin = nodes.make_node("+", margin, self._build_lookup(self._group_codes[column], shifts))
        isotonic = self._build_interpolation(
            margin, np.array(calibration.scores), np.array(calibration.levels)
        )
        sigmoid = nodes.parse_formula(
            "sigmoid(x0 * x1 + x2)", [margin, calibration.slope, calibration.intercept]
        )
        isotonic_weight = calibration.isotonic_share
        return nodes.add_weighted([sigmoid, isotonic], [1 - isotonic_weight, isotonic_weight])

    def _build_interpolation(self, value: Node, knots: Floats, levels: Floats) -> Node:
        """Mirror `np.interp(value, knots, levels)`."""
        widths = np.diff(knots)
        slopes = np.divide(np.diff(levels), widths, out=np.zeros(len(widths)), where=widths > 0)
        intercepts = np.r_[levels[0], levels[:-1] - slopes * knots[:-1], levels[-1]]
        intercept = self._build_step_function(value, knots, intercepts)
        slope = self._build_step_function(value, knots, np.r_[0, slopes, 0])
        return self._nodes.parse_formula("x0 + x1 * x2", [intercept, slope, value])

    def _build_step_function(self, value: Node, edges: Floats, levels: Floats) -> Node:
        """Return `levels[i]` where `value` exceeds exactly i of the sorted `edges`."""
        return self._nodes.make_node("forest", value, data=[trees.build_step_tree(0, edges, levels)])

    def _build_fit(self, fit: FoldEnsemble) -> Node:
        mean = self._nodes.average_values([self._build_fold(fold) for fold in fit.folds])
        return self._nodes.make_node("sigmoid", mean) if fit.is_symbolic else mean

    def _build_fold(self, fold: FoldModel) -> Node:
        *transformers, learner = fold.steps
        values = self._encode_features(fold.encoder)
        for step in transformers:
            if isinstance(step, SelectorMixin):
                values = [values[index] for index in step.get_support(indices=True)]
            else:
                matrix = self._nodes.make_node("transform", *values, data=step)
                width = step.transform(np.zeros((1, len(values)))).shape[1]
                values = [self._nodes.make_node("output", matrix, data=index) for index in range(width)]
        exporter = find_exporter(learner)
        if not exporter.is_exact:
            self.tolerance = DOUBLE_TOLERANCE
        return exporter.build_score(self._nodes, learner, values)

    def _gather_source(self, source: int | str) -> Node:
        """Return the value of `source`, a column index or a formula, as `Encoder` reads it."""
        if isinstance(source, int):
            return self._columns[source]
        value = self._nodes.parse_formula(source, self._columns)
        if value.op in _BOOLEAN_OPERATIONS:
            return value
        return self._nodes.parse_formula(
            "single(where(abs(x0) <= x1, x0, x2))", [value, MAX_MAGNITUDE, np.nan]
        )

    def _encode_features(self, encoder: Encoder) -> list[Node]:
        """Mirror `Encoder.transform`."""
        nodes = self._nodes
        values = [self._gather_source(source) for source in encoder.sources or range(len(self._columns))]
        if encoder.style == "native":
            return values
        encoded = []
        for index, median, mean, std in encoder.list_numeric_statistics():
            number = nodes.parse_formula("fill(x0, x1)", [values[index], median])
            if encoder.style == "scaled":
                number = nodes.parse_formula("single(single(x0 - x1) / x2)", [number, mean, std])
                number = nodes.parse_formula("clip(x0, x1, x2)", [number, -MAX_Z_SCORE, MAX_Z_SCORE])
            encoded.append(number)
        for index, code in encoder.list_indicators():
            if code is None:
                encoded.append(nodes.make_node("blank", values[index]))
            else:
                encoded.append(nodes.parse_formula("x0 == x1", [values[index], code]))
        return encoded


def find_calibration(models: ModelBundle, model_id: str) -> Calibration | None:
    """Return the calibration of `model_id` in `models`, or None if it is from a release that stored none."""
    if models.metadata.background is None:
        return None
    return models.get_calibration(model_id)
