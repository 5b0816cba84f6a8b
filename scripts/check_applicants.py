"""Measure what runs state about all applicants, when outcomes are missing or groups are estimated.

    python scripts/check_applicants.py --seeds 20 --jobs 2

Each seed draws a lender's table, searches it for an impact ratio of at least 0.8, and applies the models to fresh
applicants whose true groups are known. The exit code is 1 if a target is missed. docs/claims.md gives the method.
"""

import sys
from dataclasses import replace
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import click
import numpy as np
import pandas as pd
from benchmarks.options import list_option
from claims.bounds import pick_model
from claims.generator import ESTIMATED_COLUMN, PROBABILITY_PREFIX, Population
from claims.metrics import METRICS
from claims.report import read_test_intervals
from claims.scenarios import Learner, Scenario, get_role_options
from claims.trial import Trial
from joblib import Parallel, delayed
from threadpoolctl import threadpool_limits

MIN_COVERAGE = 0.9
MAX_MEAN_ERROR = 0.03
MIN_IMPACT_RATIO = 0.8
FRESH_ROWS_PER_ROW = 5
_LENDER = Population(
    approximate_base_rate=0.7, incumbent_type="score", has_declined_rows=True, income_gap=0.8
)
POPULATIONS = {
    "known": _LENDER,
    "estimated": replace(_LENDER, has_estimated_groups=True),
    # A third of the income gap comes from the tract. That breaks the regression's assumption, so it has no target.
    "tract": replace(_LENDER, has_estimated_groups=True, income_gap=0.53, tract_effect=0.8),
}
_GRAMMAR = """
<model> ::= <tilt> >> Ridge() >> <rule> | Ridge() >> <rule>
<tilt> ::= Tilt(toward=spd, strength=<real 0.1..2 step 0.1>)
<rule> ::= Cutoff(rate=<real 0.001..0.999 step 0.001>)
"""
_OPTIONS = {
    "protected": [ESTIMATED_COLUMN],
    "objectives": ["auc", "impact_ratio"],
    "rate": 0.65,
    "min": {"impact_ratio": MIN_IMPACT_RATIO},
    "population": 8,
    "generations": 1,
    "front_size": 10,
}


def measure_run(population_name: str, seed: int, row_count: int) -> list[dict[str, Any]]:
    """Search `row_count` rows of `population_name`. Describe the model with the best AUC, and any certified one."""
    population = POPULATIONS[population_name]
    reference = PROBABILITY_PREFIX + "white" if population.has_estimated_groups else "white"
    options = get_role_options(population) | _OPTIONS
    options |= {"reference": {ESTIMATED_COLUMN: reference}, "random_state": seed}
    scenario = Scenario(population, row_count, Learner("ridge", _GRAMMAR), options)
    with TemporaryDirectory() as directory, threadpool_limits(1):
        trial = Trial(scenario, seed, Path(directory), FRESH_ROWS_PER_ROW * row_count)
        description = {"population": population_name, "seed": seed}
        rows = [
            description | {"model": "best auc"} | _measure_model(trial, trial.run.front["val_auc"].idxmax())
        ]
        if choice := pick_model(trial, "--min", "impact_ratio", MIN_IMPACT_RATIO):
            model_id, bound = choice
            rows.append(
                description | {"model": "certified", "bound": bound} | _measure_model(trial, model_id)
            )
    return rows


def _measure_model(trial: Trial, model_id: str) -> dict[str, Any]:
    """Compare the figures and intervals that `trial` states for `model_id` with their values on fresh rows."""
    fresh = trial.score_fresh_rows(model_id)
    [true_rate] = METRICS["selection_rate"](fresh)
    [true_ratio] = METRICS["impact_ratio"](fresh)
    intervals = read_test_intervals(trial.run, model_id)
    stated = trial.run.front.loc[model_id]
    return {
        "true_ratio": true_ratio,
        "rate_covered": intervals["selection_rate"][0] <= true_rate <= intervals["selection_rate"][1],
        "ratio_covered": intervals["impact_ratio"][0] <= true_ratio <= intervals["impact_ratio"][1],
        "val_error": stated["val_impact_ratio"] - true_ratio,
        "test_error": stated["test_impact_ratio"] - true_ratio,
    }


def summarize_runs(rows: pd.DataFrame) -> pd.DataFrame:
    """Return the counts and the mean errors of `rows`, by population and model. `meets_targets` is the verdict."""
    rows = rows.assign(
        val_abs_error=rows["val_error"].abs(),
        test_abs_error=rows["test_error"].abs(),
        limit_holds=rows["true_ratio"] >= MIN_IMPACT_RATIO,
        bound_holds=rows["true_ratio"] >= rows.get("bound", np.nan),
    )
    by_model = rows.groupby(["population", "model"], sort=False)
    counts = by_model[["rate_covered", "ratio_covered", "limit_holds", "bound_holds"]].sum()
    means = by_model[["true_ratio", "val_error", "val_abs_error", "test_error", "test_abs_error"]].mean()
    summary = pd.concat([by_model.size().rename("runs"), counts, means], axis=1)
    is_frequent = counts.div(summary["runs"], axis=0) >= MIN_COVERAGE
    is_certified = summary.index.get_level_values("model") == "certified"
    summary["meets_targets"] = (
        is_frequent["rate_covered"]
        & is_frequent["ratio_covered"]
        & (is_frequent["limit_holds"] | ~is_certified)
        & (means[["val_abs_error", "test_abs_error"]] <= MAX_MEAN_ERROR).all(axis=1)
    )
    return summary


@click.command(help=__doc__)
@click.option("--seeds", "seed_count", type=click.IntRange(1), default=20, show_default=True)
@list_option("--populations", POPULATIONS)
@click.option("--rows", "row_count", default=20_000, show_default=True, help="Applicants in each table.")
@click.option("--jobs", "job_count", type=click.IntRange(1), default=1, help="Searches to run in parallel.")
def main(seed_count: int, populations: list[str], row_count: int, job_count: int) -> None:
    """Run each population with each seed, and print a line for each run and then the summary."""
    results = Parallel(job_count, batch_size=1)(
        delayed(measure_run)(name, seed, row_count) for name, seed in product(populations, range(seed_count))
    )
    rows = pd.DataFrame([row for result in results for row in result])
    summary = summarize_runs(rows)
    click.echo(rows.round(3).to_string(index=False))
    click.echo(f"\n{summary.round(3).to_string()}")
    sys.exit(0 if summary["meets_targets"].drop("tract", errors="ignore").all() else 1)


if __name__ == "__main__":
    main()
