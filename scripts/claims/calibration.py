"""Claim: probabilities match the outcomes of fresh rows, and in aware mode those of each group."""

from collections.abc import Iterator
from functools import partial
from itertools import pairwise

import numpy as np

from claims.metrics import Samples
from claims.results import ClaimResult
from claims.trial import Trial


def check_calibration(trial: Trial) -> Iterator[ClaimResult]:
    """Check that the mean of outcome minus probability is 0: overall, by tercile, and by group in aware mode."""
    model_id = trial.model_ids[0]
    fresh = trial.score_fresh_rows(model_id, with_probabilities=True)
    edges = np.unique([-1, *np.quantile(fresh.probabilities, [1 / 3, 2 / 3, 1], method="lower")])
    statistics = {"all rows": _compute_mean_residual}
    for low, high in pairwise(edges):
        name = f"probabilities from {max(low, 0):.4f} to {high:.4f}"
        statistics[name] = partial(_compute_bin_residual, low=low, high=high)
    for name, distribution in trial.compute_distributions(fresh, statistics).items():
        yield distribution.check_estimate("calibration", f"{model_id}, mean residual of {name}", 0)
    if trial.options.get("mode") != "aware":
        return
    statistics = {
        f"{group.column} = {group.name}": partial(_compute_group_residual, cell_mask=group.cell_mask)
        for group in trial.validation_group_index.groups
        if "selection" in group.rates and group.column in trial.options["protected"]
    }
    for name, distribution in trial.compute_distributions(fresh, statistics).items():
        yield distribution.check_estimate("calibration_by_group", f"{model_id}, mean residual of {name}", 0)


def _compute_mean_residual(samples: Samples, mask: np.ndarray | bool = True) -> np.ndarray:
    """Return the mean of outcome minus probability over the rows in `mask` that have an outcome."""
    return samples.compute_mean(samples.labels - samples.probabilities, mask & samples.has_outcome)


def _compute_bin_residual(samples: Samples, low: float, high: float) -> np.ndarray:
    return _compute_mean_residual(samples, (samples.probabilities > low) & (samples.probabilities <= high))


def _compute_group_residual(samples: Samples, cell_mask: np.ndarray) -> np.ndarray:
    return _compute_mean_residual(samples, cell_mask[samples.cell_indices])
