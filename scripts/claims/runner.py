"""Runs every check of a trial, and records the results as JSON-compatible data."""

import os
import traceback
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from dataclasses import asdict
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from threadpoolctl import threadpool_limits

from claims import (
    bounds,
    calibration,
    capacity,
    commands,
    contributions,
    drift,
    equivalences,
    exports,
    figures,
    limits,
    monotonicity,
    reasons,
    report,
)
from claims.results import ClaimResult, make_result
from claims.scenarios import sample_scenario
from claims.trial import FRESH_ROW_COUNT, Trial

Check = Callable[[Trial], Iterator[ClaimResult]]

CHECKS: dict[str, Check] = {
    "figures": figures.check_metric_values,
    "test_figures": figures.check_test_values,
    "report": report.check_report,
    "bounds": bounds.check_bounds,
    "calibration": calibration.check_calibration,
    "drift": drift.check_drift,
    "limits": limits.check_limits,
    "monotonicity": monotonicity.check_monotonicity,
    "contributions": contributions.check_contributions,
    "capacity": capacity.check_capacity,
    "reasons": reasons.check_reasons,
    "onnx": exports.check_onnx,
    "sql": exports.check_sql,
    "equivalence": equivalences.check_equivalence,
}
_NO_CRASH = "no_crash"


def run_trial(
    seed: int,
    output_directory: Path | None = None,
    has_applicants: bool = False,
    fresh_row_count: int = FRESH_ROW_COUNT,
) -> dict[str, Any]:
    """Run the trial of `seed` and `has_applicants` against `fresh_row_count` rows, and return its record.

    Its files are kept in `output_directory`, if one is given.
    """
    start_seconds = _get_cpu_seconds()
    scenario = sample_scenario(seed, has_applicants)
    with (
        nullcontext(output_directory) if output_directory else TemporaryDirectory() as directory,
        threadpool_limits(1),
    ):
        Path(directory).mkdir(parents=True, exist_ok=True)
        trial = Trial(scenario, seed, Path(directory), fresh_row_count)
        results = run_check("run", _check_front, trial)
        if all(result.status == "passed" for result in results):
            for name, check in CHECKS.items():
                results += run_check(name, check, trial)
    return {
        "seed": seed,
        "has_applicants": has_applicants,
        "scenario": scenario.describe() | {"options": trial.options},
        "cpu_seconds": round(_get_cpu_seconds() - start_seconds, 2),
        "results": list(map(asdict, results)),
    }


def run_check(name: str, check: Check, trial: Trial) -> list[ClaimResult]:
    """Return the results of `check` on `trial`. A refusal is recorded under `name`, and a crash is a failed claim."""
    results = []
    try:
        results.extend(check(trial))
    except commands.REFUSALS as error:
        results.append(ClaimResult(name, "refused", str(error).replace(str(trial.directory), ".")))
    except Exception:
        results.append(make_result(_NO_CRASH, False, f"{name}: {traceback.format_exc(limit=-4)}"))
    else:
        results.append(make_result(_NO_CRASH, True, name))
    return results


def _check_front(trial: Trial) -> Iterator[ClaimResult]:
    yield make_result("front", not trial.run.front.empty, f"the front has {len(trial.run.front)} models")


def _get_cpu_seconds() -> float:
    times = os.times()
    return times.user + times.system + times.children_user + times.children_system
