"""Checks the groups that are too small to enter the gaps by which a model is compared with the incumbent."""

from collections.abc import Sequence
from functools import partial
from statistics import NormalDist

import numpy as np

from mogecash.metrics.counts import ConfusionCounts
from mogecash.metrics.registry import BUILTIN_METRICS
from mogecash.metrics.score_intervals import CONFIDENCE_LEVEL, compute_wilson_bounds
from mogecash.utils.typing import Bools, Floats


def find_small_group_regression(
    pair: ConfusionCounts, shared_counts: Floats, gap_names: Sequence[str]
) -> str:
    """Return a clause that names a small group for which a model is clearly worse than the incumbent, or "".

    `pair` holds the counts of the model and then of the incumbent, and `shared_counts` the rows that both select.
    A group is small if it is not eligible in `pair` for a rate that one of `gap_names` compares. It is worse off if
    that rate changes by more than chance and moves away from the other groups' range, to end over a standard error
    outside it or to leave a gap over all groups worse than the incumbent's.
    """
    cells = pair.cells
    all_groups = ConfusionCounts(cells, pair.selected, cells.find_eligible_groups(1))
    rate_names = {rate for name in gap_names for rate in BUILTIN_METRICS[name].rate_names}
    small_groups = {
        (column_index, rate): np.flatnonzero(has_rows & ~pair.eligible_groups[column_index, rate])
        for (column_index, rate), has_rows in all_groups.eligible_groups.items()
        if rate in rate_names
    }
    test_count = sum(map(len, small_groups.values()))
    if not test_count:
        return ""
    z_score = -NormalDist().inv_cdf((1 - CONFIDENCE_LEVEL) / test_count)
    worsened_rates = {
        rate for name in gap_names if _is_worse(name, all_groups) for rate in BUILTIN_METRICS[name].rate_names
    }
    for (column_index, rate), levels in small_groups.items():
        rates = all_groups.compute_group_rates(column_index, rate)
        indicators = cells.get_group_indicators(column_index)
        shared_rates, sample_sizes = cells.compute_rates(
            shared_counts, partial(np.matmul, indicators), partial(np.matmul, indicators**2)
        )
        for level in levels.tolist():
            peer_rates = _select_peer_rates(rates, pair.eligible_groups[column_index, rate], level)
            sample_size = sample_sizes[rate][level]
            if (
                len(peer_rates)
                and _has_changed(rates[level], shared_rates[rate][level], sample_size, z_score)
                and _has_diverged(rates[level], peer_rates, sample_size, rate in worsened_rates)
            ):
                column = cells.columns[column_index]
                model_rate, incumbent_rate = rates[level]
                return (
                    f"it moves the {rate.replace('_', ' ')} rate of {column.name} = {column.levels[level]} "
                    f"from {incumbent_rate:.1%} to {model_rate:.1%}, away from the other groups"
                )
    return ""


def _select_peer_rates(rates: Floats, is_eligible: Bools, level: int) -> Floats:
    """Return the `rates` of the eligible groups or, if there are none, of all groups other than `level`."""
    has_rate = np.isfinite(rates[:, 0])
    is_peer = is_eligible & has_rate
    if not is_peer.any():
        is_peer = has_rate & (np.arange(len(rates)) != level)
    return rates[is_peer]


def _is_worse(metric_name: str, pair: ConfusionCounts) -> bool:
    """Return whether the first model of `pair` has a worse gap than the second."""
    metric = BUILTIN_METRICS[metric_name]
    if metric.input_type != "counts" or not metric.rate_names:
        return False
    model_loss, incumbent_loss = metric.to_loss(metric.compute_from_counts(pair))
    return bool(model_loss > incumbent_loss)


def _has_changed(rates: Floats, shared_rate: float, sample_size: float, z_score: float) -> bool:
    """Return whether two `rates` on the same rows differ, by McNemar's test with a continuity correction."""
    gained_count, lost_count = (rates - shared_rate).clip(0) * sample_size
    return bool(abs(gained_count - lost_count) - 1 > z_score * np.sqrt(gained_count + lost_count))


def _has_diverged(rates: Floats, peer_rates: Floats, sample_size: float, is_gap_worse: bool) -> bool:
    """Return whether the first of a group's two `rates` is further outside the range of `peer_rates` than the second.

    Unless `is_gap_worse`, it must also be over a standard error outside that range.
    """
    model_rate, incumbent_rate = rates
    lower, upper = compute_wilson_bounds(np.clip(model_rate, 0, 1), np.array(sample_size), z_score=1)
    if model_rate < incumbent_rate:
        minimum = peer_rates.min(axis=0)
        distances = np.maximum(minimum - rates, 0)
        is_outside = upper < minimum[0]
    else:
        maximum = peer_rates.max(axis=0)
        distances = np.maximum(rates - maximum, 0)
        is_outside = lower > maximum[0]
    return bool(distances[0] > distances[1] and (is_outside or is_gap_worse))
