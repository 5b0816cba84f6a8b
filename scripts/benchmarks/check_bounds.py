"""Measure how often `pick` certifies a cap on SPD that a model just breaks.

    python scripts/benchmarks/check_bounds.py --seeds 40

The group depends on a product of features. x1, x2 and x3 are normal. A row is female with probability 0.6 where
x1·x2 > 0, else 0.4, and its label is x3 + 0.6·x1·x2 + noise > 0. Each search fits LightGBM to 6,000 rows; the true
gaps come from 200,000 more.
"""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import click
import numpy as np
import pandas as pd

from mogecash import FairSearch, NoModelError
from mogecash.metrics.constraints import MetricConstraint
from mogecash.selection.model_selection import pick
from mogecash.storage.front import ModelResult, ParetoFront
from mogecash.storage.run_directory import RunDirectory

GRAMMAR = """<m> ::= <l> | Tilt(toward=spd, strength=<real 0.5..2 step 0.5>) >> <l>
<l> ::= LGBMClassifier(num_leaves=<int 4..12>, n_estimators=60) >> Cutoff(rate=<real 0.01..0.99 step 0.01>)"""
TRAIN_ROW_COUNT = 6000
POPULATION_ROW_COUNT = 200_000
CAP_MARGIN = 1e-6  # The cap is this far below a model's true gap.


def draw_rows(row_count: int, rng: np.random.Generator) -> tuple[pd.DataFrame, np.ndarray, np.ndarray]:
    """Return the features of `row_count` rows from `rng`, their labels, and their probabilities of being female."""
    x1, x2, x3, noise = rng.normal(size=(4, row_count))
    features = pd.DataFrame({"x1": x1, "x2": x2, "x3": x3})
    labels = x3 + 0.6 * x1 * x2 + noise > 0
    return features, labels, np.where(x1 * x2 > 0, 0.6, 0.4)


def is_certified(front: ParetoFront, model: ModelResult, cap: float) -> bool:
    """Return whether `pick` accepts `model`, as the only model of `front`, under the `cap` on SPD."""
    try:
        pick(replace(front, models=(model,)), [MetricConstraint("spd", cap)])
    except NoModelError:
        return False
    return True


def run_trial(seed: int) -> Iterator[tuple[float, float, bool]]:
    """Search once with `seed`. Yield each model's validation SPD, its true SPD, and whether it is certified."""
    rng = np.random.default_rng(seed)
    features, labels, female_probabilities = draw_rows(TRAIN_ROW_COUNT, rng)
    population, _, female_weights = draw_rows(POPULATION_ROW_COUNT, rng)
    is_female = rng.random(TRAIN_ROW_COUNT) < female_probabilities
    with TemporaryDirectory() as directory:
        grammar_path = Path(directory, "boosted.bnf")
        grammar_path.write_text(GRAMMAR, encoding="utf-8")
        run_directory = Path(directory, "run")
        search = FairSearch(
            grammar=grammar_path,
            objectives="accuracy,spd",
            positive=True,
            population=4,
            generations=1,
            front_size=8,
            random_state=seed,
            n_jobs=1,
            out=run_directory,
        )
        search.fit(features, labels, is_female)
        front = RunDirectory(run_directory).front
    for model in front.models:
        decisions = search.predict(population, model=model.id)
        female_rate = np.average(decisions, weights=female_weights)
        male_rate = np.average(decisions, weights=1 - female_weights)
        true_gap = abs(female_rate - male_rate)
        yield model.get_value("val", "spd"), true_gap, is_certified(front, model, true_gap - CAP_MARGIN)


@click.command(help=__doc__)
@click.option("--seeds", "seed_count", default=40, show_default=True)
def main(seed_count: int) -> None:
    """Print the fraction of models that are wrongly certified in `seed_count` searches."""
    results = [result for seed in range(seed_count) for result in run_trial(seed)]
    estimated_gap, true_gap, certified_fraction = np.mean(results, axis=0)
    click.echo(
        f"{len(results)} models: mean val_spd {estimated_gap:.3f}, true {true_gap:.3f}; "
        f"certified {certified_fraction:.1%}"
    )


if __name__ == "__main__":
    main()
