"""Claim: scores never move against a direction that --monotone gave."""

from collections.abc import Iterator

import numpy as np

from claims.results import ClaimResult, make_result
from claims.trial import Trial

_ROW_COUNT = 150
_GRID_SIZE = 12
_TOLERANCE = 1e-9


def check_monotonicity(trial: Trial) -> Iterator[ClaimResult]:
    """Raise each monotone column over a grid of its quantiles, with the other columns of fresh rows fixed."""
    rows = trial.fresh_table.iloc[np.repeat(np.arange(_ROW_COUNT), _GRID_SIZE)]
    for column, direction in trial.options.get("monotone", {}).items():
        grid = trial.fresh_table[column].quantile(np.linspace(0.005, 0.995, _GRID_SIZE)).to_numpy()
        table = rows.assign(**{column: np.tile(grid, _ROW_COUNT)})
        for model_id in trial.model_ids:
            steps = np.diff(trial.predict_scores(model_id, table).reshape(_ROW_COUNT, _GRID_SIZE))
            reversals = (-steps if direction == "+" else steps).max(axis=1)
            violation_count = (reversals > _TOLERANCE).sum()
            detail = (
                f"{model_id}: scores of {violation_count} of {_ROW_COUNT} rows move against "
                f"{column}={direction}, by up to {reversals.max():.3g}"
            )
            yield make_result("monotonicity", violation_count == 0, detail)
