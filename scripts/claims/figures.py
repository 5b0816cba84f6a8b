"""Claim: each `val_` figure and the --rate hold on fresh rows, and each `test_` figure is that of the test rows."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from claims.metrics import ERROR_RATE_METRICS, GAP_RATES, METRICS
from claims.resampling import SamplingDistribution
from claims.results import ClaimResult, compare_arrays
from claims.trial import Trial

_FLOOR_IN_STANDARD_ERRORS = 0.5
_ROUNDING_TOLERANCE = 1e-5
_GROUP_METRIC_PREFIXES = (*GAP_RATES, "impact_ratio", "smd", "marginal")


def check_metric_values(trial: Trial) -> Iterator[ClaimResult]:
    """Check every `val_` figure of the sampled models of `trial`, and their selection rate against --rate."""
    for model_id in trial.model_ids:
        metric_values = read_metric_values(trial, model_id, "val").dropna()
        distributions = compute_metric_distributions(trial, model_id, list(metric_values.index))
        for name, distribution in distributions.items():
            yield distribution.check_estimate(f"val_{name}", model_id, metric_values[name])
        if "rate" in trial.options:
            yield distributions["selection_rate"].check_estimate("rate", model_id, trial.options["rate"])


def check_test_values(trial: Trial) -> Iterator[ClaimResult]:
    """Compute the `test_` figures of one model of `trial` again, and check that the same ones are undefined."""
    model_id = trial.model_ids[0]
    table = trial.test_table
    samples = trial.estimate_groups(trial.score_rows(model_id, table), table)
    samples = replace(samples, probabilities=trial.predict_probabilities(model_id, table)[None])
    for name, value in read_metric_values(trial, model_id, "test").items():
        # The run pools rows with similar probabilities, so its estimates are not those from single rows.
        if trial.population.has_estimated_groups and name.startswith(_GROUP_METRIC_PREFIXES):
            continue
        with np.errstate(divide="ignore", invalid="ignore"):
            expected = METRICS[name](samples)
            if name in ERROR_RATE_METRICS:
                expected = np.where(samples.supports_error_rates, expected, np.nan)
        yield compare_arrays(
            "test_figures", f"{model_id}, test_{name}", [value], expected, _ROUNDING_TOLERANCE
        )


def read_metric_values(trial: Trial, model_id: str, split_name: str) -> pd.Series:
    """Return the figures of `model_id` for `split_name` by metric, but for complexity, which no rows affect."""
    metric_values = trial.run.front.loc[model_id].filter(regex=f"^{split_name}_").astype(float)
    metric_values = metric_values.rename(lambda name: name.removeprefix(f"{split_name}_"))
    return metric_values.drop("complexity", errors="ignore")


def compute_metric_distributions(
    trial: Trial, model_id: str, metric_names: list[str]
) -> dict[str, SamplingDistribution]:
    """Return the distribution that the `val_` figure of `model_id` should have, for each of `metric_names`."""
    fresh = trial.score_fresh_rows(model_id, with_probabilities="log_loss" in metric_names)
    fresh = replace(fresh, group_index=trial.validation_group_index)
    distributions = trial.compute_distributions(fresh, {name: METRICS[name] for name in metric_names})
    if trial.population.has_estimated_groups:
        for name, distribution in distributions.items():
            # Weighting alone is documented to understate a gap, so it is checked against its own limit.
            if name.startswith(_GROUP_METRIC_PREFIXES) and not name.endswith("_weighting"):
                distributions[name] = distribution.recenter(float(METRICS[name](fresh)[0]))
    for name in distributions.keys() & GAP_RATES:
        # If nearly all rows get one decision the samples do not vary, yet one row still moves a group's rate.
        resolution = 1 / fresh.group_index.get_min_row_count(GAP_RATES[name])
        standard_error = max(distributions[name].standard_error, resolution)
        high = np.hypot(distributions[name].high, _FLOOR_IN_STANDARD_ERRORS * standard_error)
        distributions[name] = replace(distributions[name], high=high, standard_error=standard_error)
    if "smd" in distributions:
        high = np.hypot(
            distributions["smd"].high, _FLOOR_IN_STANDARD_ERRORS * distributions["smd"].standard_error
        )
        distributions["smd"] = replace(distributions["smd"], high=high)
    if "precision" in distributions and fresh.decisions.any():
        # Likewise, one selected row moves the precision even where every fresh selection is correct.
        resolution = 1 / (len(trial.validation_table) * fresh.decisions.mean())
        standard_error = max(distributions["precision"].standard_error, resolution)
        distributions["precision"] = replace(distributions["precision"], standard_error=standard_error)
    return distributions
