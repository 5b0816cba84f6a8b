"""Claim: the report's test intervals hold the true values, and its deciles and swap sets are those of the test rows."""

import html
import re
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from claims.metrics import METRICS, Samples
from claims.results import ClaimResult, compare_arrays, make_result
from claims.trial import Run, Trial

_INTERVAL_LEVEL = 0.05
_METRIC_TITLES = {
    "selection_rate": "Selection rate",
    "impact_ratio": "Impact ratio",
    "spd": "Selection rate gap",
    "accuracy": "Accuracy",
    "auc": "AUC",
}
_DECILE_COUNT = 10
# The report rounds rates to three decimals, and counts to whole numbers.
_RATE_TOLERANCE = 0.00051
_COUNT_TOLERANCE = 0.51
_MIN_RATE_ROWS = 5


def check_report(trial: Trial) -> Iterator[ClaimResult]:
    """Check the intervals, the deciles and the swap sets that the report of `trial` gives for one model."""
    model_id = trial.model_ids[0]
    fresh = trial.score_fresh_rows(model_id)
    for name, (low, high) in read_test_intervals(trial.run, model_id).items():
        with np.errstate(divide="ignore", invalid="ignore"):
            [true_value] = METRICS[name](fresh)
        detail = f"{model_id}: {name} has the interval {low} to {high}, and the fresh value {true_value:.4f}"
        is_covered = low - _RATE_TOLERANCE <= true_value <= high + _RATE_TOLERANCE
        yield make_result("test_interval", is_covered, detail, _INTERVAL_LEVEL)
    samples = trial.score_rows(model_id, trial.test_table)
    yield from _check_deciles(
        model_id, read_table(trial.run, model_id, "Outcomes by decile of score"), samples
    )
    if samples.incumbent_decisions is not None:
        yield from _check_swap_sets(model_id, read_table(trial.run, model_id, "Swap sets"), samples)


def read_table(run: Run, model_id: str, heading: str) -> pd.DataFrame:
    """Return the HTML of the cells under `heading`, for `model_id` in the report of `run`, by each row's title."""
    page = (run.directory / "report.html").read_text(encoding="utf-8")
    article = page.partition(f'<article id="{model_id}"')[2].partition("</article>")[0]
    table = article.partition(f"<h4>{heading}</h4>")[2].partition("</table>")[0]
    rows = [re.findall(r"<td[^>]*>(.*?)</td>", row, re.DOTALL) for row in table.split("</tr>")]
    cells_by_title = {
        html.unescape(re.search(r"(?:^|>)([^<]+)", row[0])[1]).strip(): row[1:] for row in rows if row
    }
    return pd.DataFrame.from_dict(cells_by_title, orient="index")


def read_test_intervals(run: Run, model_id: str) -> dict[str, tuple[float, float]]:
    """Return the 95% interval that the report of `run` gives `model_id`, for each main metric that has one."""
    test_cells = read_table(run, model_id, "Every metric").iloc[:, -1]
    matches = {
        name: re.search(r"\(([\d.]+)\D+([\d.]+)\)", test_cells.get(title, ""))
        for name, title in _METRIC_TITLES.items()
    }
    return {name: (float(match[1]), float(match[2])) for name, match in matches.items() if match}


def _parse_numbers(cells: pd.Series) -> np.ndarray:
    """Return the number that each of the HTML `cells` starts with, or NaN for a dash."""
    return cells.str.extract(r"^([\d,.]+)")[0].str.replace(",", "").to_numpy(float)


def _check_deciles(model_id: str, table: pd.DataFrame, samples: Samples) -> Iterator[ClaimResult]:
    """Compare the `table` of deciles with the test rows in `samples`."""
    scores, weights = samples.scores[0], samples.weights[0]
    # A tie goes to the decile of its middle rank.
    ranks = (scores > scores[:, None]) @ weights + (scores == scores[:, None]) @ weights / 2
    decile_indices = np.floor(_DECILE_COUNT * ranks / weights.sum())
    masks = decile_indices == np.unique(decile_indices)[:, None]
    with np.errstate(invalid="ignore"):
        outcome_rates = samples.compute_mean(samples.labels, masks & samples.has_outcome)
    expected_columns = {
        "rows": masks.sum(axis=1),
        "selection rates": samples.compute_mean(samples.decisions, masks),
        "rows with an outcome": (masks & samples.has_outcome).sum(axis=1),
        "outcome rates": outcome_rates,
    }
    for position, (name, expected) in enumerate(expected_columns.items(), 1):
        stated = _parse_numbers(table[position])
        yield compare_arrays("deciles", f"{model_id}, {name}", stated, expected, _RATE_TOLERANCE)


def _check_swap_sets(model_id: str, table: pd.DataFrame, samples: Samples) -> Iterator[ClaimResult]:
    """Compare the `table` of swap sets with the test rows in `samples`, for everyone and each known group."""
    scores, weights, incumbent_decisions = (
        samples.scores[0],
        samples.weights[0],
        samples.incumbent_decisions[0],
    )
    # The model selects as much weight as the incumbent, with the rows that tie at its cutoff in part.
    remaining_weights = weights @ incumbent_decisions - (scores > scores[:, None]) @ weights
    decisions = (remaining_weights / ((scores == scores[:, None]) @ weights)).clip(0, 1)
    masks = {
        f"{group.column} = {group.name}": group.cell_mask[samples.cell_indices[0]]
        for group in samples.group_index.groups
        if not group.probability_column and " and " not in group.column
    }
    masks = {name: mask for name, mask in masks.items() if mask.any()} | {
        "Everyone": np.ones(len(scores), bool)
    }
    table = table.reindex(masks).fillna("")
    swap_sets = {"in": decisions * (1 - incumbent_decisions), "out": incumbent_decisions * (1 - decisions)}
    row_weight = weights.mean()  # The run matches the incumbent's volume to within one row.
    for index, (direction, fractions) in enumerate(swap_sets.items()):
        subject = f"{model_id}, swapped {direction}"
        sizes, labeled_sizes, rates = (_parse_numbers(table[3 * index + offset]) for offset in range(3))
        swapped = replace(samples, weights=np.array(list(masks.values())) * weights * fractions)
        expected_sizes = [swapped.weights.sum(axis=1), (swapped.weights * swapped.has_outcome).sum(axis=1)]
        yield compare_arrays(
            "swap_sets", subject, [sizes, labeled_sizes], expected_sizes, row_weight + _COUNT_TOLERANCE
        )
        with np.errstate(invalid="ignore"):
            expected_rates = swapped.compute_mean(swapped.labels, swapped.has_outcome)
        # Between these sizes the rows may be one person's, or that one row, and the report may give no rate.
        is_checked = (labeled_sizes + expected_sizes[1] == 0) | (
            expected_sizes[1] >= _MIN_RATE_ROWS * row_weight
        )
        tolerances = _RATE_TOLERANCE + row_weight / expected_sizes[1][is_checked].clip(row_weight)
        yield compare_arrays(
            "swap_sets",
            f"{subject}, outcome rates",
            rates[is_checked],
            expected_rates[is_checked],
            tolerances,
        )
