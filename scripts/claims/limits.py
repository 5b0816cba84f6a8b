"""Claim: `audit --max` and `--min` exit with 3 if a limit is clearly broken, and seldom if it holds."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from claims import commands
from claims.generator import choose_item
from claims.metrics import METRICS
from claims.results import ClaimResult, make_result
from claims.trial import Trial

_BATCH_SIZE = 2000
_BROKEN_EXIT_CODE = 3
_INTERVAL_LEVEL = 0.05
_MAX_PSI = 0.1
# The option that limits each metric.
_LIMIT_OPTIONS = {"selection_rate": "min", "impact_ratio": "min", "accuracy": "min", "spd": "max"}


def check_limits(trial: Trial) -> Iterator[ClaimResult]:
    """Audit a batch of fresh rows with each limit at the true value, and then with one far beyond it."""
    model_id = trial.model_ids[0]
    options = trial.build_audit_options("monitored", trial.fresh_table.tail(_BATCH_SIZE))
    options |= {"model": trial.run.directory, "model_id": model_id}
    with np.errstate(divide="ignore", invalid="ignore"):
        fresh = trial.score_fresh_rows(model_id)
        true_values = {name: round(float(METRICS[name](fresh)[0]), 6) for name in _LIMIT_OPTIONS}
    true_values = {name: value for name, value in true_values.items() if np.isfinite(value)}
    report, exit_code_result = _audit_limits(options, true_values | {"psi": _MAX_PSI})
    yield exit_code_result
    for limit in report["limits"]:
        detail = f"{model_id}: a limit that holds has the status {limit}"
        yield make_result("audit_false_alarm", limit["status"] != "broken", detail, _INTERVAL_LEVEL)
    for name, true_value in true_values.items():
        low, high = report["intervals"][name]
        detail = f"{model_id}: {name} has the interval {low:.4f} to {high:.4f}, and the fresh value {true_value:.4f}"
        yield make_result("audit_interval", low <= true_value <= high, detail, _INTERVAL_LEVEL)

    # The width of a 95% interval is about 4 standard errors, so no sample should meet these limits.
    distant_limits = {}
    for name, true_value in true_values.items():
        distance = 2 * np.ptp(report["intervals"][name])
        limit = true_value + (distance if _LIMIT_OPTIONS[name] == "min" else -distance)
        if 0 < limit < 1:
            distant_limits[name] = round(limit, 6)
    if distant_limits:
        name, limit = choose_item(list(distant_limits.items()), trial.create_rng("audit limit"))
        report, exit_code_result = _audit_limits(options, {name: limit})
        yield exit_code_result
        detail = f"{model_id}: a limit far beyond {true_values[name]:.4f} has the status {report['limits']}"
        yield make_result("audit_alarm", report["limits"][0]["status"] == "broken", detail)


def _audit_limits(
    options: Mapping[str, Any], limits: Mapping[str, float]
) -> tuple[dict[str, Any], ClaimResult]:
    """Audit with `options` and `limits`. Return the JSON report, and whether the exit code agrees with it."""
    limit_arguments = [
        f"--{_LIMIT_OPTIONS.get(name, 'max')}={name}={limit}" for name, limit in limits.items()
    ]
    result = commands.invoke_command(
        "audit",
        "--json",
        *commands.format_arguments(options),
        *limit_arguments,
        result_exit_codes=(0, _BROKEN_EXIT_CODE),
    )
    report = json.loads(result.stdout)
    statuses = [limit["status"] for limit in report["limits"]]
    expected_code = _BROKEN_EXIT_CODE if "broken" in statuses else 0
    detail = f"the statuses {statuses} give the exit code {result.exit_code}, expected {expected_code}"
    return report, make_result("audit_exit_code", result.exit_code == expected_code, detail)
