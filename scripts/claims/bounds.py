"""Claim: a bound that `pick` certifies holds on fresh rows, for every group, with the stated confidence."""

import re
from collections.abc import Iterator

from claims import commands
from claims.generator import choose_item
from claims.metrics import METRICS
from claims.results import ClaimResult, make_result
from claims.trial import Trial

_CONFIDENCE = 0.9
_NO_MODEL_EXIT_CODE = 3
_PICK_COUNT = 2
# The option of each limit, and the bounds to try, from the strictest.
_CAPS = (0.02, 0.05, 0.1, 0.15, 0.2, 0.3, 0.5)
_FLOORS = (0.9, 0.8, 0.7, 0.6, 0.45, 0.25, 0.08, 0.02)
_LIMITS = (
    ("--max", "spd", _CAPS),
    ("--max", "aod", _CAPS),
    ("--max", "eod", _CAPS),
    ("--min", "impact_ratio", _FLOORS),
    ("--min", "selection_rate", _FLOORS),
    ("--min", "accuracy", _FLOORS),
)


def check_bounds(trial: Trial) -> Iterator[ClaimResult]:
    """Check the bound that `pick` states for the strictest limit that it certifies, on random metrics."""
    rng = trial.create_rng("limits")
    for flag, metric_name, limits in {choose_item(_LIMITS, rng): None for _ in range(_PICK_COUNT)}:
        for limit in limits:
            if choice := pick_model(trial, flag, metric_name, limit):
                model_id, bound = choice
                yield _check_bound(trial, model_id, flag, metric_name, bound)
                break


def pick_model(trial: Trial, flag: str, metric_name: str, limit: float) -> tuple[str, float] | None:
    """Return the model that `pick` certifies for `limit` on `metric_name`, with its stated bound; or None."""
    arguments = [trial.run.directory, flag, f"{metric_name}={limit}", "--confidence", _CONFIDENCE]
    result = commands.invoke_command("pick", *arguments, result_exit_codes=(0, _NO_MODEL_EXIT_CODE))
    if result.exit_code == _NO_MODEL_EXIT_CODE:
        return None
    # The message omits the bound if it equals the estimate.
    stated = re.search(rf"{metric_name} is estimated at \S+ at (?:most|least) (\d+\.\d+)", result.stderr)
    return result.stdout.strip(), float(stated[1]) if stated else limit


def _check_bound(trial: Trial, model_id: str, flag: str, metric_name: str, bound: float) -> ClaimResult:
    fresh = trial.score_fresh_rows(model_id)
    distribution = trial.compute_distributions(fresh, {metric_name: METRICS[metric_name]})[metric_name]
    [true_value] = METRICS[metric_name](fresh)  # It is over the true groups, even if the run estimates them.
    violation = true_value - bound if flag == "--max" else bound - true_value
    detail = f"{model_id}: certified {flag} {metric_name}={bound}, fresh {true_value:.4f}"
    excess = violation / distribution.standard_error if violation > 0 else 0
    return make_result("pick_bound", violation <= 0, detail, round(1 - _CONFIDENCE, 6), excess)
