"""Measure how often a run names a perverse effect, on generated tables with and without a cause for one.

    python scripts/benchmarks/check_effects.py
    python scripts/benchmarks/check_effects.py --rows 20000 --seeds 2 --generations 1

Each table has four predictors, three columns of noise and two groups. The groups do not differ ("alike"), differ in
the predictors ("predictors"), or also differ in a column that has no effect on the outcome ("proxy").
An effect is false unless fresh rows confirm it, and the generator's odds do not rise with the rewarded value.
docs/perverse-effects.md gives the result.
"""

import warnings
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import click
import numpy as np
import pandas as pd
from scipy.special import expit

import mogecash
from mogecash.config.builder import build_config
from mogecash.data.table import Table
from mogecash.predictor import Predictor
from mogecash.report.perverse_effects import find_leading_effect
from mogecash.search.clock import Clock
from mogecash.selection.model_selection import pick
from mogecash.storage.front import PerverseEffect
from mogecash.workflows.run import RunRequest, run_search

SCENARIOS = ("alike", "predictors", "proxy")
PROXY_COLUMN = "distance"
FRESH_ROW_COUNT = 3000
MIN_CONFIRMED_RISE = 0.02
DEGREES = ("school", "bachelor", "master")
TRUE_EFFECTS: dict[str, Callable[[Any], float]] = {
    "skill": lambda skill: 0.09 * (skill - 60),
    "experience": lambda years: 0.2 * (years - 5),
    "tenure": lambda years: -(((years - 22) / 20) ** 2),
    "degree": lambda degree: 0.5 * DEGREES.index(degree) - 0.3,
}


def make_table(scenario: str, row_count: int, seed: int) -> pd.DataFrame:
    """Return `row_count` rows of `scenario`, drawn with `seed`."""
    rng = np.random.default_rng([seed, row_count, SCENARIOS.index(scenario)])
    is_minority = rng.random(row_count) < 0.35
    deficit = is_minority * (scenario != "alike")
    skill = rng.normal(size=row_count) - 0.6 * deficit
    experience = rng.poisson(np.where(deficit, 4, 5))
    tenure = rng.uniform(0, 45, row_count)
    degree = np.digitize(rng.normal(size=row_count) - 0.3 * deficit, [-0.5, 0.7])
    distance = np.exp(rng.normal(2.3, 0.5, row_count) + 0.6 * is_minority * (scenario == "proxy"))
    table = pd.DataFrame(
        {
            "group": np.where(is_minority, "b", "a"),
            "skill": (60 + 10 * skill).round(),
            "experience": experience,
            "tenure": tenure.round(),
            "degree": np.array(DEGREES)[degree],
            PROXY_COLUMN: distance.round(1),
            "noise": rng.normal(size=row_count).round(2),
            "channel": rng.choice(["web", "fair", "agency", "post"], row_count),
        }
    )
    logits = sum(table[column].map(compute_log_odds) for column, compute_log_odds in TRUE_EFFECTS.items())
    return table.assign(hired=np.where(rng.random(row_count) < expit(logits), "yes", "no"))


def is_real_effect(effect: PerverseEffect, predictor: Predictor, model_id: str, rows: pd.DataFrame) -> bool:
    """Return whether `model_id` shows `effect` on fresh `rows`, for a change that does not raise the true odds."""
    compute_log_odds = TRUE_EFFECTS.get(effect.column)
    if compute_log_odds and compute_log_odds(effect.to_value) > compute_log_odds(effect.from_value):
        return False

    def measure_rate(value: float | str | None) -> float:
        changed_rows = rows.assign(**{effect.column: value})
        return float(np.mean(predictor.predict(changed_rows, model=model_id, allow_changes=True) == "yes"))

    with warnings.catch_warnings(action="ignore"):  # A constant column is reported as drift.
        return measure_rate(effect.to_value) - measure_rate(effect.from_value) >= MIN_CONFIRMED_RISE


def run_trial(scenario: str, row_count: int, seed: int, generations: int) -> dict[str, Any]:
    """Search one table with the default grammar, and return which of its models have a perverse effect.

    An even `seed` takes the default objectives, and an odd one accuracy and the impact ratio at a fixed rate.
    """
    options = {"objectives": "accuracy,impact_ratio", "rate": 0.35} if seed % 2 else {}
    config = build_config(
        target="hired",
        positive="yes",
        protected="group",
        generations=generations,
        seed=seed,
        jobs=1,
        **options,
    )
    request = RunRequest(Table.from_frame(make_table(scenario, row_count, seed)), scenario, None, config)
    with TemporaryDirectory() as directory:
        run = run_search(request, Path(directory), False, Clock())
        front = run.front
        proxies = run.metadata.roles.proxies
        predictor = mogecash.load(directory)
        fresh_rows = make_table(scenario, FRESH_ROW_COUNT, seed + 1)
        effects = [(model.id, effect) for model in front.models for effect in model.perverse_effects or ()]
        false_count = sum(
            not is_real_effect(effect, predictor, model_id, fresh_rows) for model_id, effect in effects
        )
    choice = pick(front)
    named_effects = list(choice.model.perverse_effects or ())
    if lead := find_leading_effect(front.models, choice.model, proxies):
        named_effects.append(lead[1])
    return {
        "scenario": scenario,
        "rows": row_count,
        "runs": 1,
        "suggestion has one": bool(choice.model.perverse_effects),
        "summary names one": bool(named_effects),
        "summary names the proxy": any(effect.column == PROXY_COLUMN for effect in named_effects),
        "some model has one": bool(effects),
        "names a false one": bool(false_count),
        "effects": len(effects),
        "false effects": false_count,
    }


@click.command(help=__doc__)
@click.option("--rows", "row_counts", multiple=True, default=(500, 2000), help="A table size; repeatable.")
@click.option("--seeds", "seed_count", default=6, help="How many seeds for each scenario and size.")
@click.option("--first-seed", default=0)
@click.option("--scenario", "scenarios", multiple=True, default=SCENARIOS, type=click.Choice(SCENARIOS))
@click.option("--generations", default=2)
def main(
    row_counts: tuple[int, ...],
    seed_count: int,
    first_seed: int,
    scenarios: tuple[str, ...],
    generations: int,
) -> None:
    """Print how many runs name a perverse effect, by scenario and table size."""
    results = [
        run_trial(scenario, row_count, seed, generations)
        for scenario in scenarios
        for row_count in row_counts
        for seed in range(first_seed, first_seed + seed_count)
    ]
    click.echo(pd.DataFrame(results).groupby(["scenario", "rows"]).sum().to_string())


if __name__ == "__main__":
    main()
