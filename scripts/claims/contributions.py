"""Claim: the baseline and the contributions of a row add up to its score."""

from collections.abc import Iterator

from claims.results import ClaimResult, compare_arrays
from claims.trial import Trial

_ROW_COUNT = 100
_TOLERANCE = 1e-6


def check_contributions(trial: Trial) -> Iterator[ClaimResult]:
    """Check the sum of the contributions on a subset of the fresh rows of `trial`."""
    model_id = trial.model_ids[0]
    table = trial.fresh_table.head(_ROW_COUNT)
    totals = trial.predictor.contributions(table, model=model_id).sum(axis=1, skipna=False)
    yield compare_arrays("contributions", model_id, totals, trial.predict_scores(model_id, table), _TOLERANCE)
