"""Measure how far the worst model of a front is from its stated selection rate, on fresh rows.

    python scripts/check_rates.py --seeds 3 --jobs 2

Each seed draws a population, and runs three searches at rates of 3%, 10% and 70%. Distances are in standard
errors of the validation rows and the fresh rows together. The exit code is 1 if one exceeds 3.5, or if a search
is refused.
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
from claims.commands import RefusalError
from claims.generator import get_person_indices, sample_population
from claims.scenarios import Learner, Scenario, get_role_options, read_grammar
from claims.trial import Trial
from joblib import Parallel, delayed
from threadpoolctl import threadpool_limits

MAX_DISTANCE = 3.5
RATES = ("0.03", "0.1", "0.7")
# The grammar and the options of each front.
FRONTS = {
    "default": ("cash", {}),
    "interpretable": ("interpretable", {"objectives": ["accuracy", "spd"]}),
    "complexity": ("interpretable", {"objectives": ["accuracy", "spd", "complexity"]}),
}


def compute_rate_distance(
    rate: float,
    decisions: np.ndarray,
    weights: np.ndarray,
    person_indices: np.ndarray,
    validation_row_count: int,
) -> float:
    """Return the signed distance of the fresh `decisions` from the stated `rate`, in standard errors.

    The variance is binomial at `rate`, times the design effect of `weights` and `person_indices`.
    """
    fresh_rate = np.average(decisions, weights=weights)
    design_effect = 1.0
    if decisions.any() and not decisions.all():
        person_errors = np.bincount(person_indices, weights * (decisions - fresh_rate)) / weights.sum()
        design_effect = (person_errors**2).sum() * len(decisions) / (fresh_rate * (1 - fresh_rate))
    variance = design_effect * rate * (1 - rate) * (1 / validation_row_count + 1 / len(decisions))
    return float((fresh_rate - rate) / np.sqrt(variance))


def measure_front(
    front_name: str, rate: float, seed: int, row_count: int, budget: dict[str, int]
) -> dict[str, Any]:
    """Search `row_count` rows of the population of `seed` within `budget`, and describe the worst model."""
    grammar_name, options = FRONTS[front_name]
    population = replace(sample_population(np.random.default_rng(seed)), incumbent_type=None)
    options = get_role_options(population) | options | budget | {"rate": rate, "random_state": seed}
    scenario = Scenario(population, row_count, Learner(grammar_name, read_grammar(grammar_name)), options)
    description = {"front": front_name, "rate": rate, "seed": seed}
    with TemporaryDirectory() as directory, threadpool_limits(1):
        trial = Trial(scenario, seed, Path(directory))
        try:
            learners = trial.run.front["learner"]
        except RefusalError as error:
            click.echo(f"{description}: {error}", err=True)
            return description | {"models": 0, "distance": np.nan}
        person_indices = get_person_indices(trial.fresh_table)
        models = []
        for model_id, learner in learners.items():
            fresh = trial.score_fresh_rows(model_id)
            distance = compute_rate_distance(
                rate, fresh.decisions[0], fresh.weights[0], person_indices, len(trial.validation_table)
            )
            fresh_rate = fresh.compute_mean(fresh.decisions)[0]
            models.append(
                {"worst": model_id, "learner": learner, "fresh_rate": fresh_rate, "distance": distance}
            )
    return description | {"models": len(models)} | max(models, key=lambda model: abs(model["distance"]))


@click.command(help=__doc__)
@click.option("--seeds", "seed_count", type=click.IntRange(1), default=1, show_default=True)
@list_option("--fronts", FRONTS)
@list_option("--rates", RATES)
@click.option("--rows", "row_count", default=3000, show_default=True, help="Rows in each table.")
@click.option("--population", type=int, help="As in `mogecash run`.")
@click.option("--generations", type=int, help="As in `mogecash run`.")
@click.option("--jobs", "job_count", type=click.IntRange(1), default=1, help="Searches to run in parallel.")
def main(
    seed_count: int,
    fronts: list[str],
    rates: list[str],
    row_count: int,
    job_count: int,
    **options: int | None,
) -> None:
    """Run each front at each rate, and print its worst model."""
    budget = {name: value for name, value in options.items() if value is not None}
    rows = Parallel(job_count, batch_size=1)(
        delayed(measure_front)(front_name, float(rate), seed, row_count, budget)
        for front_name, rate, seed in product(fronts, rates, range(seed_count))
    )
    table = pd.DataFrame(rows)
    click.echo(table.round({"fresh_rate": 4, "distance": 2}).to_string(index=False))
    distances = table["distance"].abs()
    click.echo(f"The worst distance is {distances.max():.2f} standard errors; the limit is {MAX_DISTANCE}.")
    sys.exit(0 if (distances <= MAX_DISTANCE).all() else 1)


if __name__ == "__main__":
    main()
