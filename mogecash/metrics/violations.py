"""Finds the intersections of sensitive columns whose rates break a constraint by more than sampling error."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from mogecash.metrics.constraints import MetricConstraint
from mogecash.metrics.contingency import UNKNOWN, ContingencyTable, Rate
from mogecash.metrics.registry import BUILTIN_METRICS
from mogecash.metrics.score_intervals import compute_wilson_bounds
from mogecash.utils.typing import Bools, Floats, Ints

# The metrics that compare the rates of two groups, and so have a value for each pair of intersections.
PAIRWISE_METRICS = ("spd", "impact_ratio", "aod", "eod", "fpr_gap")
_MAX_COMPARATOR_COUNT = 50  # Keeps the number of pairs linear in the number of intersections.


@dataclass(frozen=True)
class Violation:
    """An intersection, `group`, whose metric against `comparator` has a `value` that clearly breaks `constraint`."""

    constraint: MetricConstraint
    group: str
    comparator: str
    value: float
    rates: dict[Rate, tuple[float, float]]  # Of `group` and of `comparator`.

    def format_sentence(self) -> str:
        """Return the violation as one sentence."""
        rates = "; ".join(
            f"{rate.replace('_', ' ')} rate {group_rate:.1%} against {comparator_rate:.1%}"
            for rate, (group_rate, comparator_rate) in self.rates.items()
        )
        return (
            f"The intersection {self.group} clearly breaks {self.constraint} on validation rows: "
            f"its {self.constraint.metric_name} is {self.value:.2f} against {self.comparator} ({rates})."
        )


@dataclass(frozen=True, eq=False)
class _Intersections:
    """The intersections of one set of columns: their `codes`, and their rates and effective sample sizes."""

    codes: Ints
    rates: dict[Rate, Floats]
    sample_sizes: dict[Rate, Floats]
    comparator_indices: Ints
    has_reference: bool


def find_violations(
    cells: ContingencyTable, selected: Floats, constraints: Sequence[MetricConstraint], confidence: float
) -> list[Violation]:
    """Return at most one violation for each intersection in `cells`, the largest first.

    `selected` counts one model's favourable decisions by (label, cell). If every intersection meets `constraints` in
    the population, the result is empty with a probability of at least `confidence` (Bonferroni's correction).
    """
    pairwise_constraints = [
        constraint for constraint in constraints if constraint.metric_name in PAIRWISE_METRICS
    ]
    if not pairwise_constraints:
        return []
    tables = list(_iter_intersections(cells, selected))
    pair_count = sum(len(table.codes) * len(table.comparator_indices) for table in tables)
    if not pair_count:
        return []
    # There is one test for each combination of signs of the differences in rates.
    test_count = pair_count * sum(
        2 ** len(BUILTIN_METRICS[constraint.metric_name].rate_names) for constraint in pairwise_constraints
    )
    z_score = -NormalDist().inv_cdf((1 - confidence) / test_count)
    violations = [
        violation
        for table in tables
        for constraint in pairwise_constraints
        for violation in _iter_violations(cells, table, constraint, z_score)
    ]
    violations.sort(
        key=lambda violation: -violation.constraint.compute_excess(np.array(violation.value)).item()
    )
    largest_by_group: dict[str, Violation] = {}
    for violation in violations:
        largest_by_group.setdefault(violation.group, violation)
    return list(largest_by_group.values())


def _iter_intersections(cells: ContingencyTable, selected: Floats) -> Iterator[_Intersections]:
    """Yield the intersections of each set of two or more columns that the subgroup scan visits."""
    if len(cells.base_indices) < 2:
        return
    rates, sample_sizes = cells.compute_rates(selected, cells.sum_by_conjunction)
    is_joined = cells.conjunctions != UNKNOWN
    # The scan lists the conjunctions of one set of columns together.
    starts = np.flatnonzero((is_joined[1:] != is_joined[:-1]).any(axis=1)) + 1
    for indices in np.split(np.arange(len(is_joined)), starts):
        column_indices = np.flatnonzero(is_joined[indices].any(axis=0))
        if len(column_indices) < 2:
            continue
        codes = cells.conjunctions[indices]
        is_comparator = np.ones(len(indices), bool)
        has_reference = False
        for column_index in column_indices:
            reference = cells.columns[column_index].reference_level
            if reference is not None:
                is_comparator &= codes[:, column_index] == reference
                has_reference = True
        largest_first = np.argsort(-sample_sizes["selection"][indices], kind="stable")
        yield _Intersections(
            codes,
            {rate: values[indices] for rate, values in rates.items()},
            {rate: values[indices] for rate, values in sample_sizes.items()},
            largest_first[is_comparator[largest_first]][:_MAX_COMPARATOR_COUNT],
            has_reference,
        )


def _iter_violations(
    cells: ContingencyTable, table: _Intersections, constraint: MetricConstraint, z_score: float
) -> Iterator[Violation]:
    """Yield the worst violation of `constraint` for each intersection in `table` that has one."""
    compare = _compare_ratios if constraint.is_lower_bound else _compare_gaps
    with np.errstate(divide="ignore", invalid="ignore"):
        values, is_violated = compare(table, constraint, z_score)
    for group_index in np.flatnonzero(is_violated.any(axis=1)):
        worst_index = np.where(
            is_violated[group_index], constraint.compute_excess(values[group_index]), -np.inf
        ).argmax()
        comparator_index = table.comparator_indices[worst_index]
        yield Violation(
            constraint,
            cells.describe_codes(table.codes[group_index]),
            cells.describe_codes(table.codes[comparator_index]),
            float(values[group_index, worst_index]),
            {
                rate: (table.rates[rate][group_index], table.rates[rate][comparator_index])
                for rate in BUILTIN_METRICS[constraint.metric_name].rate_names
            },
        )


def _compute_bounds(rates: Floats, sample_sizes: Floats, z_score: float) -> tuple[Floats, Floats]:
    """Return Wilson bounds with a continuity correction, without which tiny groups raise false alarms."""
    corrections = 0.5 / sample_sizes
    lower = compute_wilson_bounds(np.maximum(rates - corrections, 0), sample_sizes, z_score)[0]
    upper = compute_wilson_bounds(np.minimum(rates + corrections, 1), sample_sizes, z_score)[1]
    return lower, upper


def _compare_ratios(
    table: _Intersections, constraint: MetricConstraint, z_score: float
) -> tuple[Floats, Bools]:
    """Return, by (group, comparator), the impact ratio and whether it is clearly below `constraint`."""
    rates = table.rates["selection"]
    lower, upper = _compute_bounds(rates, table.sample_sizes["selection"], z_score)
    comparator_rates = rates[table.comparator_indices]
    # Zou and Donner's MOVER bound on: the group's rate less `constraint.bound` times the comparator's.
    shortfalls = constraint.bound * comparator_rates - rates[:, None]
    margins = np.hypot((upper - rates)[:, None], constraint.bound * (rates - lower)[table.comparator_indices])
    return rates[:, None] / comparator_rates, shortfalls > margins


def _compare_gaps(
    table: _Intersections, constraint: MetricConstraint, z_score: float
) -> tuple[Floats, Bools]:
    """Return, by (group, comparator), the gap and whether it is clearly above `constraint`."""
    differences = []
    squared_margins = []
    for rate in BUILTIN_METRICS[constraint.metric_name].rate_names:
        rates = table.rates[rate]
        lower, upper = _compute_bounds(rates, table.sample_sizes[rate], z_score)
        difference = rates[table.comparator_indices] - rates[:, None]
        margin_if_below = np.hypot((upper - rates)[:, None], (rates - lower)[table.comparator_indices])
        margin_if_above = np.hypot((rates - lower)[:, None], (upper - rates)[table.comparator_indices])
        differences.append(difference)
        squared_margins.append(np.where(difference > 0, margin_if_below, margin_if_above) ** 2)
    gaps = np.abs(differences).mean(axis=0)
    margins = np.sqrt(np.sum(squared_margins, axis=0)) / len(differences)
    is_violated = gaps - margins > constraint.bound
    if not table.has_reference:
        # Each pair is visited in both orders, so only the group with the lower rates is reported.
        is_violated &= np.sum(differences, axis=0) >= 0
    return gaps, is_violated
