"""Greedy selection of a portfolio: a list of indices into the pool."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.stats import sem

from benchmarks.warm_start.fronts import PickTable, compute_hypervolume, merge_picks
from benchmarks.warm_start.pool import GAPS

MIN_LEAD = 3  # In standard errors.
# Of the baseline's cost, by the size of table. Below these, the score on left-out tables falls.
COST_FRACTIONS = {"small": 0.7, "large": 0.5}
MIN_LINE_COUNTS = Counter({None: 3} | dict.fromkeys(GAPS, 1))  # By the gap of the tilt.


@dataclass(frozen=True)
class Scenario:
    """A run whose objectives have `gaps`, and which fits the untilted lines and those tilted toward `tilt_gaps`.

    With a `max_line_count`, it may fit that many lines, within `COST_FRACTIONS` of the baseline's cost.
    """

    gaps: tuple[str, ...]
    tilt_gaps: tuple[str, ...]
    weight: float
    max_line_count: int | None = None

    def compute_mask(self, tilt_gaps: Sequence[str | None]) -> np.ndarray:
        """Return whether this run fits each of the lines that have `tilt_gaps`."""
        return np.array([gap is None or gap in self.tilt_gaps for gap in tilt_gaps])

    def select_gaps(self, picks: np.ndarray) -> np.ndarray:
        """Return `picks` for the gaps of this run alone."""
        return picks[..., [GAPS.index(gap) for gap in self.gaps], :]


SCENARIOS = {
    "spd": Scenario(("spd",), ("spd",), 1, max_line_count=11),
    "aod": Scenario(("aod",), ("aod", "eod", "fpr_gap"), 1, max_line_count=14),
    "default": Scenario(("aod", "spd", "subgroup"), GAPS, 1, max_line_count=18),
    "neutral": Scenario(("aod", "spd"), (), 0.25),
    **{gap: Scenario((gap,), (gap,), 0.1) for gap in ("eod", "fpr_gap", "subgroup")},
}
BUDGETED_SCENARIOS = {name: scenario for name, scenario in SCENARIOS.items() if scenario.max_line_count}


@dataclass(frozen=True, eq=False)
class TableResult:
    """The pool's `picks` and estimated `costs` on one table, and the `baseline` portfolio for its `size`."""

    size: str
    picks: PickTable
    costs: np.ndarray
    baseline: list[int]


def filter_portfolio(
    portfolio: Sequence[int], scenario: Scenario, tilt_gaps: Sequence[str | None]
) -> list[int]:
    """Return the lines of `portfolio` that `scenario` fits. `tilt_gaps` has the gap of each line of the pool."""
    is_fitted = scenario.compute_mask(tilt_gaps)
    return [index for index in portfolio if is_fitted[index]]


def score_portfolio(lines: Sequence[int], scenario: Scenario, table: TableResult) -> float:
    """Return the normalised hypervolume of `lines` on `table`, for the gaps of `scenario`."""
    return float(compute_hypervolume(scenario.select_gaps(table.picks.get_portfolio_picks(lines))))


class GainTracker:
    """Tracks what each line of the pool would add to a growing portfolio, on `table` in `scenario`."""

    def __init__(self, table: TableResult, scenario: Scenario, tilt_gaps: Sequence[str | None]) -> None:
        self._table = table
        self._scenario = scenario
        self._is_fitted = scenario.compute_mask(tilt_gaps)
        # For each line, the picks of the portfolio with that line added.
        self._extended_picks = scenario.select_gaps(table.picks.single_picks)
        self._hypervolumes = compute_hypervolume(self._extended_picks)
        self._current_hypervolume = 0.0

    @property
    def gains(self) -> np.ndarray:
        """The hypervolume that each line would add, times the scenario's weight."""
        return self._scenario.weight * self._is_fitted * (self._hypervolumes - self._current_hypervolume)

    def add_line(self, index: int) -> None:
        """Add the line at `index` to the portfolio."""
        if not self._is_fitted[index]:
            return
        self._current_hypervolume = self._hypervolumes[index]
        pair_picks = self._scenario.select_gaps(self._table.picks.get_pair_picks(index))
        portfolio_picks = self._extended_picks[index]
        self._extended_picks = merge_picks(merge_picks(portfolio_picks, self._extended_picks), pair_picks)
        self._hypervolumes = compute_hypervolume(self._extended_picks)


def select_portfolio(tables: Sequence[TableResult], tilt_gaps: Sequence[str | None]) -> list[int]:
    """Return lines in the order of their gain on `tables` for their cost, until no other fits in the budgets.

    `tables` are all of one size. `tilt_gaps` has the gap of each line of the pool.
    """
    trackers = [
        [GainTracker(table, scenario, tilt_gaps) for scenario in SCENARIOS.values()] for table in tables
    ]
    usage = _compute_budget_usage(tables, tilt_gaps)
    # A line's price is its fraction of the default run's lines, plus its fraction of that run's cost.
    line_fractions, *cost_fractions = usage[:, list(BUDGETED_SCENARIOS).index("default")]
    prices = line_fractions + np.mean(cost_fractions, axis=0)
    portfolio: list[int] = []
    while candidates := _list_affordable_lines(portfolio, usage, tilt_gaps):
        gains = np.array([sum(tracker.gains for tracker in table_trackers) for table_trackers in trackers])
        portfolio.append(select_line(gains / prices, candidates, tables[0].baseline))
        for table_trackers in trackers:
            for tracker in table_trackers:
                tracker.add_line(portfolio[-1])
    return portfolio


def select_line(gains: np.ndarray, candidates: Sequence[int], baseline: Sequence[int]) -> int:
    """Return the best of `candidates` by `gains`, a (table, line) matrix.

    Of a hundred lines on a few tables, one leads by chance. So the best line of `baseline` is displaced only by
    one that leads it by MIN_LEAD standard errors. With no such line left, the lower confidence bound decides.
    """
    baseline_candidates = [index for index in candidates if index in baseline]
    if not baseline_candidates:
        return max(candidates, key=(gains.mean(axis=0) - sem(gains)).__getitem__)
    default_line = max(baseline_candidates, key=gains.mean(axis=0).__getitem__)
    leads = gains - gains[:, [default_line]]
    lower_bounds = leads.mean(axis=0) - MIN_LEAD * sem(leads)
    return max([default_line, *candidates], key=lower_bounds.__getitem__)


def select_learner_lines(
    tables: Sequence[TableResult], tilt_gaps: Sequence[str | None], lines: Sequence[int]
) -> list[int]:
    """Return the best untilted one of `lines` on `tables`, then for each gap the tilted one that adds most to it."""

    def select_best_line(scenario: Scenario, gap: str | None, partners: list[int]) -> int:
        candidates = [index for index in lines if tilt_gaps[index] == gap]
        return max(
            candidates,
            key=lambda index: sum(score_portfolio([*partners, index], scenario, table) for table in tables),
        )

    untilted_line = select_best_line(SCENARIOS["neutral"], None, [])
    return [untilted_line, *(select_best_line(SCENARIOS[gap], gap, [untilted_line]) for gap in GAPS)]


def _compute_budget_usage(tables: Sequence[TableResult], tilt_gaps: Sequence[str | None]) -> np.ndarray:
    """Return the fraction of each budget that a line uses, by (resource, scenario, line).

    The first resource is the number of lines, and the others are the cost on each of `tables`.
    """
    usage = []
    for scenario in BUDGETED_SCENARIOS.values():
        line_fractions = np.full(len(tilt_gaps), 1 / scenario.max_line_count)
        cost_fractions = [
            table.costs
            / COST_FRACTIONS[table.size]
            / table.costs[filter_portfolio(table.baseline, scenario, tilt_gaps)].sum()
            for table in tables
        ]
        usage.append(scenario.compute_mask(tilt_gaps) * np.array([line_fractions, *cost_fractions]))
    return np.stack(usage, axis=1)


def _list_affordable_lines(
    portfolio: Sequence[int], usage: np.ndarray, tilt_gaps: Sequence[str | None]
) -> list[int]:
    """Return the lines that `portfolio` can add, and still meet MIN_LINE_COUNTS within the budgets of `usage`."""
    unused_lines = [index for index in range(len(tilt_gaps)) if index not in portfolio]
    cheapest_first = sorted(unused_lines, key=usage.sum(axis=(0, 1)).__getitem__)
    affordable_lines = []
    for candidate in unused_lines:
        lines = [*portfolio, candidate]
        missing_counts = MIN_LINE_COUNTS - Counter(tilt_gaps[index] for index in lines)
        for gap, count in missing_counts.items():
            lines += [index for index in cheapest_first if tilt_gaps[index] == gap and index != candidate][
                :count
            ]
        if usage[..., lines].sum(axis=-1).max() <= 1 + 1e-9:
            affordable_lines.append(candidate)
    return affordable_lines
