"""The labels, weights and groups of a set of rows, on which decisions and scores are measured."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from mogecash.metrics.contingency import (
    RATE_LABELS,
    UNLABELED,
    ContingencyTable,
    Rate,
    SensitiveFeature,
    check_column_count,
    encode_combinations,
)
from mogecash.metrics.counts import ConfusionCounts, EligibleGroups
from mogecash.metrics.estimators import Estimator
from mogecash.metrics.linear_auditor import LinearAuditor
from mogecash.metrics.metric import Metric
from mogecash.utils.typing import Bools, Floats, Ints


@dataclass(frozen=True, eq=False)
class SensitiveFeatureValues:
    """The group `codes` of each row in one sensitive `column`, and its `raw_values` if the groups are numeric bins.

    If the groups are estimated, `probabilities` is by (row, group), and `clusters` numbers the rows with similar ones.
    """

    column: SensitiveFeature
    codes: Ints
    raw_values: Floats | None = None
    probabilities: Floats | None = None
    clusters: Ints | None = None

    def take_rows(self, row_indices: Ints) -> "SensitiveFeatureValues":
        """Return the values of the rows at `row_indices`."""
        return replace(
            self,
            codes=self.codes[row_indices],
            raw_values=None if self.raw_values is None else self.raw_values[row_indices],
            probabilities=None if self.probabilities is None else self.probabilities[row_indices],
            clusters=None if self.clusters is None else self.clusters[row_indices],
        )

    def encode_for_auditor(self) -> Floats:
        """Return the linear auditor's inputs: the standardised `raw_values`, or else one indicator for each group."""
        if self.raw_values is None:
            return (self.codes[:, None] == np.arange(len(self.column.levels))).astype(float)
        is_finite = np.isfinite(self.raw_values)
        values = self.raw_values[is_finite]
        standardized = np.zeros((len(is_finite), 1))
        if len(values):
            standardized[is_finite, 0] = (values - values.mean()) / (values.std() or 1)
        return standardized


class GroupedLabels:
    """The true labels of some rows, with their groups.

    Parameters
    ----------
    y : array of bool
        Whether each row has the favourable label.
    sensitive_features : sequence of SensitiveFeatureValues
        The groups of each row.
    eligible_groups : EligibleGroups, optional
        The groups that enter the gaps; by default, all that have rows.
    weights : array of float, optional
        The sample weight of each row.
    subject_ids : array of int, optional
        The index of each row's subject, if one subject can have several rows.
    costs : tuple of float, optional
        The cost of a false positive and that of a false negative.
    is_labeled : array of bool, optional
        Whether each row has an outcome; by default, all do. `y` is ignored for the others.

    Attributes
    ----------
    cells : ContingencyTable
        The contingency table of the rows.
    label_index : array of int
        The index of each row on the label axis: 0, 1 or UNLABELED.
    cell_index : array of int
        The index of each row's cell.
    flat_cell_index : array of int
        The index of each row in a flattened (label, cell) array.
    row_weights : array of float
        `weights`, or ones if there are none.
    base_features : tuple of SensitiveFeatureValues
        The `sensitive_features` that are columns of the table, which excludes their intersection.
    """

    def __init__(
        self,
        y: Bools,
        sensitive_features: Sequence[SensitiveFeatureValues],
        eligible_groups: EligibleGroups | None = None,
        weights: Floats | None = None,
        subject_ids: Ints | None = None,
        costs: tuple[float, float] | None = None,
        is_labeled: Bools | None = None,
    ) -> None:
        self.sensitive_features = tuple(sensitive_features)
        self.base_features = tuple(
            feature for feature in sensitive_features if not feature.column.component_indices
        )
        check_column_count(len(self.base_features))
        self.y = y
        self.is_labeled = np.ones(len(y), bool) if is_labeled is None else is_labeled
        self.label_index = np.where(self.is_labeled, y, UNLABELED)
        self._label_count = 2 if self.is_labeled.all() else 3
        self.weights = weights
        self.row_weights = np.ones(len(y)) if weights is None else weights
        self.subject_ids = subject_ids
        self.cell_index = encode_combinations(
            (
                feature.codes if feature.clusters is None else feature.clusters
                for feature in sensitive_features
            ),
            len(y),
        )
        self._cell_count = int(self.cell_index.max()) + 1
        self.flat_cell_index: Ints = self.label_index * self._cell_count + self.cell_index
        self.cells = self._build_contingency_table(costs)
        self.eligible_groups = (
            self.cells.find_eligible_groups(1) if eligible_groups is None else eligible_groups
        )

    def __len__(self) -> int:
        return len(self.y)

    @property
    def base_rate(self) -> float:
        """The weighted fraction of the rows with an outcome that have the favourable label."""
        weights = self.labeled_weights if self.cells.has_unlabeled_rows else self.weights
        return float(np.average(self.y, weights=weights)) if self.labeled_weights.any() else np.nan

    @cached_property
    def labeled_weights(self) -> Floats:
        """`row_weights`, with zero for each row without an outcome."""
        return self.row_weights * self.is_labeled

    @property
    def labeled(self) -> "GroupedLabels":
        """The rows that have an outcome. There must be some."""
        return self._labeled_subset if self.cells.has_unlabeled_rows else self

    @cached_property
    def _labeled_subset(self) -> "GroupedLabels":
        return self.take_rows(np.flatnonzero(self.is_labeled))

    @cached_property
    def auditors(self) -> list[LinearAuditor]:
        """The linear auditors of false positives and of false negatives, indexed by the label that each audits."""
        inputs = np.hstack([feature.encode_for_auditor() for feature in self.base_features])
        weights = self.labeled_weights if self.cells.has_unlabeled_rows else self.weights
        return [LinearAuditor(inputs, self.label_index == label, weights) for label in (0, 1)]

    def get_membership(self, column_index: int, level: int, estimator: Estimator = "regression") -> Floats:
        """Return each row's coefficient in a total of the group `level` of the column at `column_index`.

        It is 0 or 1 for a known group, and is given by `estimator` for an estimated one.
        """
        return self.cells.get_group_indicators(column_index, estimator)[level][self.cell_index]

    def get_rate_mask(self, rate: Rate) -> Bools:
        """Return a mask of the rows that `rate` is taken over."""
        return np.isin(self.label_index, np.arange(self._label_count)[RATE_LABELS[rate]])

    def take_rows(self, row_indices: Ints) -> "GroupedLabels":
        """Return the rows at `row_indices`, with the same eligible groups."""
        weights = None if self.weights is None else self.weights[row_indices]
        subject_ids = None if self.subject_ids is None else self.subject_ids[row_indices]
        features = [feature.take_rows(row_indices) for feature in self.sensitive_features]
        return GroupedLabels(
            self.y[row_indices],
            features,
            self.eligible_groups,
            weights,
            subject_ids,
            self.cells.costs,
            self.is_labeled[row_indices],
        )

    def count_decisions(self, decisions: Bools | Floats) -> ConfusionCounts:
        """Return the counts of `decisions`, a (model, row) matrix."""
        flat_size = self.cells.sizes.size
        selected = np.column_stack(
            [
                np.bincount(self.flat_cell_index, model_decisions * self.row_weights, flat_size)
                for model_decisions in decisions
            ]
        )
        return ConfusionCounts(
            self.cells, selected.reshape(*self.cells.sizes.shape, -1).astype(float), self.eligible_groups
        )

    def compute_metrics(self, decisions: Bools | Floats, metrics: Sequence[Metric]) -> dict[str, Floats]:
        """Return each of `metrics` for each model in `decisions`, a (model, row) matrix.

        A subgroup metric is the worse result of the conjunction scan and the linear auditor.
        """
        counts = self.count_decisions(decisions)
        values = {}
        for metric in metrics:
            linear_violations = [
                self.auditors[label].compute_violations(decisions) for label in metric.audited_labels
            ]
            values[metric.name] = np.maximum.reduce([metric.compute_from_counts(counts), *linear_violations])
        return values

    def compute_metrics_with_errors(
        self,
        decisions: Bools | Floats,
        scores: Floats | None,
        metrics: Sequence[Metric],
        probabilities: Floats | None = None,
    ) -> tuple[dict[str, float], dict[str, float]]:
        """Return the values of `metrics` for one model's `decisions` and `scores`, and the score metrics' errors.

        The errors are standard errors. Score metrics are omitted if `scores` is None, and those that use
        probabilities take `probabilities` if it is given.
        """
        decision_metrics = [metric for metric in metrics if metric.input_type in ("counts", "decisions")]
        decision_values = self.compute_metrics(decisions[None], decision_metrics)
        values = {name: float(model_values[0]) for name, model_values in decision_values.items()}
        standard_errors: dict[str, float] = {}
        if scores is None:
            return values, standard_errors
        if probabilities is None:
            probabilities = scores
        for metric in metrics:
            if metric.input_type == "scores":
                inputs = probabilities if metric.uses_probabilities else scores
                value, compute_influence = metric.compute(inputs, self)
                values[metric.name] = value
                standard_errors[metric.name] = self.compute_standard_error(compute_influence())
        return values, standard_errors

    def compute_standard_error(self, influence: Floats) -> float:
        """Return the standard error of an estimate, given each row's `influence` on it."""
        return float(np.linalg.norm(self.sum_by_subject(influence)))

    def sum_by_subject(self, influence: Floats) -> Floats:
        """Return each subject's contribution to the error of an estimate, given each row's `influence` on it."""
        contributions = influence * self.row_weights / self.row_weights.sum()
        if self.subject_ids is None:
            return contributions
        return np.bincount(self.subject_ids, contributions).astype(float)

    def _build_contingency_table(self, costs: tuple[float, float] | None) -> ContingencyTable:
        columns = tuple(feature.column for feature in self.sensitive_features)
        codes = np.empty((self._cell_count, len(columns)), dtype=int)
        codes[self.cell_index] = np.column_stack([feature.codes for feature in self.sensitive_features])
        sizes = self._sum_by_cell(self.weights)
        unweighted_counts = None if self.weights is None else self._sum_by_cell(None)
        probabilities = {
            index: self._average_by_cell(feature.probabilities)
            for index, feature in enumerate(self.sensitive_features)
            if feature.probabilities is not None
        }
        return ContingencyTable(
            columns,
            codes,
            sizes,
            unweighted_counts,
            self._compute_effective_sample_ratio(),
            costs,
            probabilities,
        )

    def _average_by_cell(self, values: Floats) -> Floats:
        """Return the weighted mean of each column of `values`, by (cell, column)."""
        sums = np.column_stack(
            [np.bincount(self.cell_index, column * self.row_weights) for column in values.T]
        )
        totals = np.bincount(self.cell_index, self.row_weights)[:, None]
        return sums / np.where(totals > 0, totals, 1)

    def _sum_by_cell(self, values: Floats | None) -> np.ndarray:
        """Return the sum of `values` by (label, cell), or the number of rows if `values` is None."""
        sums = np.bincount(self.flat_cell_index, values, self._label_count * self._cell_count)
        return sums.reshape(self._label_count, self._cell_count)

    def _compute_effective_sample_ratio(self) -> Floats | None:
        """Return the ratio of Kish's effective sample size to the total weight, with a subject's rows as one unit.

        Each row adds its weight times its subject's total weight to the sum of squares. The variance of a rate is
        then never understated, however weights vary with the label, and however a subject's rows are spread over cells.
        """
        if self.weights is None and self.subject_ids is None:
            return None
        subject_weights = self.row_weights
        if self.subject_ids is not None:
            subject_weights = np.bincount(self.subject_ids, self.row_weights).astype(float)[self.subject_ids]
        totals = self._sum_by_cell(self.row_weights)
        squares = self._sum_by_cell(self.row_weights * subject_weights)
        return np.divide(totals, squares, out=np.ones(totals.shape), where=squares > 0)
