"""The favourable decisions of many models, counted by label and cell, and the rates and gaps that follow."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from mogecash.metrics.contingency import LABELED, RATE_LABELS, ContingencyTable, Rate
from mogecash.metrics.estimators import Estimator
from mogecash.utils.typing import Bools, Floats

EligibleGroups = Mapping[tuple[int, Rate], Bools]
"""For each protected column's index and each rate, a mask of the groups that enter the gap in that rate."""

MIN_OUTCOME_BALANCE = 0.02  # Below this, the rows with an outcome have nearly all had the same decision.
_ZERO_TOLERANCE = 1e-9


@dataclass(frozen=True, eq=False)
class ConfusionCounts:
    """The favourable decisions of one or more models in each cell of a contingency table.

    Attributes
    ----------
    cells : ContingencyTable
        The rows that the models decide on.
    selected : array of shape (label, cell, model)
        The number of favourable decisions, or their total weight if the rows have weights.
    eligible_groups : EligibleGroups
        The groups that enter each gap, as from `ContingencyTable.find_eligible_groups`.
    resampled_sizes : array of shape (label, cell, model), optional
        Replaces `cells.sizes` where the sizes differ along the last axis, as they do between bootstrap samples.
    selected_comparisons : sequence of tuple, optional
        Replaces `cells.list_comparisons()`.
    """

    cells: ContingencyTable
    selected: Floats
    eligible_groups: EligibleGroups
    resampled_sizes: Floats | None = None
    selected_comparisons: Sequence[tuple[int, Estimator]] | None = None

    @property
    def totals(self) -> Floats:
        """The size of each (label, cell), in a shape that broadcasts against `selected`."""
        if self.resampled_sizes is None:
            return self.cells.sizes[..., None].astype(float)
        return self.resampled_sizes

    @cached_property
    def confusion_matrix(self) -> tuple[Floats, Floats, Floats, Floats]:
        """Each model's true positives, false positives, false negatives and true negatives."""
        false_positives, true_positives = self.selected[LABELED].sum(axis=1)
        negatives, positives = self.totals[LABELED].sum(axis=1)
        return true_positives, false_positives, positives - true_positives, negatives - false_positives

    @cached_property
    def outcome_balance(self) -> Floats:
        """For each model, the fraction of one decision's rows that have an outcome, over that of the other decision.

        It is near 1 if outcomes are missing regardless of the decision, and 0 if only one decision has any.
        """
        if not self.cells.has_unlabeled_rows:
            return np.ones(self.selected.shape[-1])
        selected = self.selected.sum(axis=1)
        sizes = np.array([selected, self.totals.sum(axis=1) - selected])  # By (decision, label, model).
        decision_sizes = sizes.sum(axis=1)
        has_rows = decision_sizes > _ZERO_TOLERANCE * decision_sizes.sum(axis=0)
        fractions = sizes[:, LABELED].sum(axis=1) / np.where(has_rows, decision_sizes, np.nan)
        return np.fmin.reduce(fractions) / np.maximum(np.fmax.reduce(fractions), _ZERO_TOLERANCE)

    @property
    def supports_error_rates(self) -> Bools:
        """For each model, whether outcomes are known under both decisions, as false negative rates need."""
        # A bootstrap sample inherits the support of the observed counts.
        return (self.outcome_balance >= MIN_OUTCOME_BALANCE) | (self.resampled_sizes is not None)

    def compute_unlabeled_shares(self) -> Floats:
        """Return the fraction of each model's favourable decisions that go to rows without an outcome."""
        selected = self.selected.sum(axis=(0, 1))
        return 1 - self.selected[LABELED].sum(axis=(0, 1)) / np.where(selected > 0, selected, np.nan)

    @property
    def comparisons(self) -> Sequence[tuple[int, Estimator]]:
        """The columns whose gaps count, each with an estimator. A gap is the largest among them."""
        return (
            self.cells.list_comparisons() if self.selected_comparisons is None else self.selected_comparisons
        )

    def select_estimator(self, estimator: Estimator) -> "ConfusionCounts":
        """Return these counts with gaps that compare only the estimated groups, by `estimator` alone."""
        return replace(self, selected_comparisons=[(index, estimator) for index in self.cells.probabilities])

    def compute_group_rates(
        self, column_index: int, rate: Rate, estimator: Estimator = "regression"
    ) -> Floats:
        """Return `rate` by (group, model) for the column at `column_index`. It is NaN for an ineligible group.

        `estimator` matters only if the groups are estimated.
        """
        indicators = self.cells.get_group_indicators(column_index, estimator)
        labels = RATE_LABELS[rate]
        group_sizes = sum(indicators @ totals for totals in self.totals[labels])
        selected = sum(indicators @ label_selected for label_selected in self.selected[labels])
        is_eligible = self.eligible_groups[column_index, rate][:, None]
        if column_index in self.cells.probabilities:
            # A regression is unbounded, so a rare group's rate, or even its size, can be out of range.
            is_defined = is_eligible & (self.cells.count_group_rows(column_index, rate)[:, None] > 0)
            rates = np.clip(selected / np.maximum(group_sizes, _ZERO_TOLERANCE), 0, 1)
            return np.where(is_defined, rates, np.nan)
        return selected / np.where(is_eligible & (group_sizes > 0), group_sizes, np.nan)

    def compute_contrasts(self, rate_names: Sequence[Rate]) -> list[Floats]:
        """Return (group, model) arrays whose largest range is the mean gap in the one or two `rate_names`."""
        contrasts: list[Floats] = []
        for column_index, estimator in self.comparisons:
            group_rates = [self.compute_group_rates(column_index, rate, estimator) for rate in rate_names]
            if len(group_rates) == 2:
                # |a| + |b| = max(|a + b|, |a - b|), which finds the worst pair without visiting pairs.
                first, second = group_rates
                group_rates = [(first + second) / 2, (first - second) / 2]
            reference = self.cells.columns[column_index].reference_level
            if reference is None:
                contrasts += group_rates
                continue
            for rates in group_rates:
                contrasts += [rates[[reference, level]] for level in range(len(rates)) if level != reference]
        return contrasts

    def compute_impact_ratios(self) -> Floats:
        """Return each model's impact ratio in its worst protected column.

        That is the lowest selection rate divided by the reference group's, or by the highest if there is none.
        """
        ratios = []
        for column_index, estimator in self.comparisons:
            rates = self.compute_group_rates(column_index, "selection", estimator)
            reference = self.cells.columns[column_index].reference_level
            minimum, maximum = compute_rate_range(rates)
            ratios.append(minimum / (maximum if reference is None else rates[reference]))
        return np.fmin.reduce(ratios)

    def compute_error_gaps(self) -> Floats:
        """Return, by (group, model), each eligible group's error rate minus the overall error rate."""
        indicators = np.vstack(
            [
                self.cells.get_group_indicators(index)[self.eligible_groups[index, "selection"]]
                for index in self.cells.protected_indices
            ]
        )
        indicators = indicators[indicators @ self.cells.sizes[LABELED].sum(axis=0) > 0]
        errors = self.selected[0] + self.totals[1] - self.selected[1]
        sizes = self.totals[LABELED].sum(axis=0)
        return indicators @ errors / (indicators @ sizes) - errors.sum(axis=0) / sizes.sum(axis=0)

    def compute_subgroup_deviation(self, label: int) -> Floats:
        """Return, by (conjunction, model), the favourable decisions within `label` in excess of its overall rate.

        The result is signed, and is a fraction of the rows that have an outcome.
        """
        selected = self.selected[label]
        totals = self.totals[label]
        label_size = totals.sum(axis=0)
        overall_rate = selected.sum(axis=0) / np.where(label_size > 0, label_size, np.nan)
        deviations = (selected - totals * overall_rate) / self.totals[LABELED].sum(axis=(0, 1))
        return self.cells.sum_by_conjunction(deviations)


def compute_rate_range(rates: Floats) -> tuple[Floats, Floats]:
    """Return the minimum and maximum of `rates` over groups. The minimum is NaN unless two groups have a rate."""
    is_comparable = np.isfinite(rates).sum(axis=0) >= 2
    minimum = np.fmin.reduce(rates, initial=np.inf)
    maximum = np.fmax.reduce(rates, initial=-np.inf)
    return np.where(is_comparable, minimum, np.nan), maximum
