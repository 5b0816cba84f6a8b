"""Compares each group's rates under two models, to show whether a gap narrowed by a gain or by a loss."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from mogecash.metrics.contingency import Rate
from mogecash.metrics.counts import ConfusionCounts
from mogecash.metrics.intervals import draw_paired_samples
from mogecash.metrics.score_intervals import CONFIDENCE_LEVEL
from mogecash.storage.front import ModelResult, ParetoFront, SplitName
from mogecash.utils.typing import Floats

RATE_NAMES: dict[Rate, str] = {"selection": "selection rate", "true_positive": "true positive rate"}
_MIN_CELL_SIZE = 1e-300  # Avoids a division by zero in an empty cell.


@dataclass(frozen=True)
class GroupChange:
    """One group's rate under the baseline and under the model.

    `direction` is 1 for a significant rise, -1 for a significant fall, and otherwise 0. `is_eligible` says whether
    the group has enough rows to enter a gap.
    """

    name: str
    baseline_rate: float
    model_rate: float
    direction: int
    is_eligible: bool


@dataclass(frozen=True)
class RateChange:
    """The change in one rate for the `groups` of one protected `column`, and a `conclusion` about their gap."""

    column: str
    rate_name: str
    groups: list[GroupChange]
    conclusion: str
    is_significant: bool


def compute_rate_changes(
    front: ParetoFront, split_name: SplitName, baseline: ModelResult, model: ModelResult
) -> list[RateChange]:
    """Return the changes from `baseline` to `model` on `split_name`, for each protected column of `front`."""
    pair_counts = front.get_counts(split_name, (baseline, model))
    joint_counts = _estimate_joint_counts(front, split_name, baseline, model, pair_counts)
    cells = pair_counts.cells
    all_groups_counts = ConfusionCounts(cells, pair_counts.selected, cells.find_eligible_groups(1))
    samples = draw_paired_samples(all_groups_counts, joint_counts)
    # Where one model's decisions chose the rows with an outcome, its true positive rate is 1 by construction.
    rates: list[Rate] = list(RATE_NAMES) if pair_counts.supports_error_rates.all() else ["selection"]
    return [
        _compute_rate_change(pair_counts, all_groups_counts, samples, column_index, rate)
        for column_index in cells.protected_indices
        for rate in rates
    ]


def _estimate_joint_counts(
    front: ParetoFront,
    split_name: SplitName,
    baseline: ModelResult,
    model: ModelResult,
    pair_counts: ConfusionCounts,
) -> Floats:
    """Return, by (label, cell), the number of rows that both `baseline` and `model` select."""
    # Joint counts are stored only against the incumbent. Assuming independence makes intervals wider.
    independent_counts = pair_counts.selected.prod(axis=-1) / np.maximum(
        pair_counts.cells.sizes, _MIN_CELL_SIZE
    )
    paired = model.incumbent_pairing.get(split_name, {})
    if baseline is not front.incumbent or "both" not in paired:
        return independent_counts
    # The stored counts may be those of the model at the incumbent's selection rate. Subtract the rows that it
    # selects only at that rate.
    model_counts = pair_counts.selected[..., 1]
    extra_counts = np.maximum(paired.get("selected", model_counts) - model_counts, 0)
    return np.maximum(independent_counts, paired["both"] - extra_counts)


def _compute_rate_change(
    pair_counts: ConfusionCounts,
    all_groups_counts: ConfusionCounts,
    samples: Sequence[ConfusionCounts],
    column_index: int,
    rate: Rate,
) -> RateChange:
    """Return the change in `rate` for the column at `column_index`. `samples` holds each model's bootstrap draws."""
    column = pair_counts.cells.columns[column_index]
    baseline_rates, model_rates = all_groups_counts.compute_group_rates(column_index, rate).T
    baseline_draws, model_draws = (sample.compute_group_rates(column_index, rate) for sample in samples)
    is_present = np.isfinite(baseline_rates)
    is_eligible = is_present & pair_counts.eligible_groups[column_index, rate]
    directions = _compute_significant_signs(model_rates - baseline_rates, model_draws - baseline_draws)
    groups = [
        GroupChange(
            name=column.levels[level],
            baseline_rate=baseline_rates[level],
            model_rate=model_rates[level],
            direction=int(directions[level]),
            is_eligible=bool(is_eligible[level]),
        )
        for level in np.flatnonzero(is_present)
    ]
    if is_eligible.sum() < 2:
        conclusion = "Too few rows to measure the gap."
        return RateChange(column.name, RATE_NAMES[rate], groups, conclusion, is_significant=False)

    def compute_gap(rates: Floats) -> Floats:
        return np.ptp(rates[is_eligible], axis=0)

    gap_change = compute_gap(model_rates) - compute_gap(baseline_rates)
    gap_change_draws = compute_gap(model_draws) - compute_gap(baseline_draws)
    gap_direction = int(_compute_significant_signs(gap_change, gap_change_draws))
    conclusion = _describe_gap_change(groups, gap_direction)
    return RateChange(column.name, RATE_NAMES[rate], groups, conclusion, is_significant=gap_direction != 0)


def _compute_significant_signs(differences: Floats, draws: Floats) -> Floats:
    """Return the sign of each of `differences`, or zero where the interval of its `draws` contains zero."""
    signs = np.sign(np.nan_to_num(differences))
    agreeing_fraction = (np.sign(draws) == signs[..., None]).mean(axis=-1)
    return np.where(agreeing_fraction >= (1 + CONFIDENCE_LEVEL) / 2, signs, 0)


def _describe_gap_change(groups: list[GroupChange], gap_direction: int) -> str:
    """Return a sentence on how the gap between `groups` changed. `gap_direction` is 1 if it widened."""
    if gap_direction > 0:
        return "The gap widened."
    if gap_direction == 0:
        return "Any change in the gap may be chance."
    eligible_groups = [group for group in groups if group.is_eligible]
    lowest, *_, highest = sorted(eligible_groups, key=lambda group: group.baseline_rate)
    sentences_by_directions = {
        (-1, -1): f"Both lose: the gap narrowed because {highest.name} lost more than {lowest.name}.",
        (1, 1): f"Both gain: the gap narrowed because {lowest.name} gained more than {highest.name}.",
        (1, -1): f"The gap narrowed both by helping {lowest.name} and by harming {highest.name}.",
        (1, 0): f"The gap narrowed by helping {lowest.name}; any change for {highest.name} may be chance.",
        (0, -1): f"The gap narrowed by harming {highest.name}; any change for {lowest.name} may be chance.",
    }
    return sentences_by_directions.get((lowest.direction, highest.direction), "The gap narrowed.")
