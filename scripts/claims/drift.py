"""Claim: `audit` finds no drift in rows from the training population, in large or small batches."""

import re
from collections.abc import Iterator
from typing import NamedTuple

import pandas as pd
from scipy.stats import chi2

from claims import commands
from claims.generator import TARGET, get_person_indices
from claims.resampling import LEVEL
from claims.results import ClaimResult, make_result
from claims.trial import Trial

_LARGE_BATCH_SIZE = 4000
_SMALL_BATCH_SIZE = 50
_STABLE_PSI = 0.1
_SCORE_BIN_COUNT = 10
_ALARM_LEVEL = 0.05


class DriftReport(NamedTuple):
    """The PSI of the score, and the lines of the drift table that raise an alarm."""

    score_psi: float
    alarms: list[str]


def check_drift(trial: Trial) -> Iterator[ClaimResult]:
    """Check the score's PSI in a large batch of fresh rows, and that neither large nor small batches raise alarms."""
    model_id = trial.model_ids[0]
    # One row for each person makes the rows of a batch independent.
    table = trial.fresh_table.groupby(get_person_indices(trial.fresh_table)).head(1).drop(columns=TARGET)
    report = _audit_batch(trial, model_id, table.tail(_LARGE_BATCH_SIZE))
    # Without drift, the PSI is about chi-squared, times the sum of the reciprocal sample sizes.
    person_count = get_person_indices(trial.validation_table).max() + 1
    chance_psi = chi2.isf(LEVEL, _SCORE_BIN_COUNT - 1) * (1 / person_count + 1 / _LARGE_BATCH_SIZE)
    max_psi = max(_STABLE_PSI, chance_psi)
    detail = f"{model_id}: the score's PSI is {report.score_psi}, expected under {max_psi:.3f}"
    yield make_result("drift_score_psi", report.score_psi < max_psi, detail, LEVEL)
    yield _check_alarms("drift_large_batch", model_id, report)
    report = _audit_batch(trial, model_id, table.head(_SMALL_BATCH_SIZE))
    yield _check_alarms("drift_small_batch", model_id, report)


def _check_alarms(kind: str, model_id: str, report: DriftReport) -> ClaimResult:
    return make_result(kind, not report.alarms, f"{model_id}: alarms {report.alarms}", _ALARM_LEVEL)


def _audit_batch(trial: Trial, model_id: str, batch: pd.DataFrame) -> DriftReport:
    options = {
        "data": trial.write_table("batch", batch),
        **{
            name: trial.options[name]
            for name in ("protected", "group_probabilities")
            if name in trial.options
        },
        "model": trial.run.directory,
        "model_id": model_id,
    }
    output = commands.invoke_command("audit", *commands.format_arguments(options)).stdout
    lines = re.findall(r"(?m)^(?:score|column \S+) +\d+\.\d+.*", output)
    [score_line] = [line for line in lines if line.startswith("score")]
    alarms = [" ".join(line.split()) for line in lines if re.search(r"\b(large|moderate)\b", line)]
    return DriftReport(float(score_line.split()[1]), alarms)
