"""Measure what each step that carries figures over to a refit gains, against 20,000 fresh rows.

    python scripts/check_refit.py --seeds 10

Prints, for each learner and variant, the root mean square error of the stated selection rate and SPD, in standard
errors of both samples. Sampling alone gives 1. docs/method.md describes the steps.
"""

from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import click
import numpy as np
import pandas as pd
from scipy.special import expit

from mogecash import FairSearch, NoModelError

TRAIN_ROW_COUNT = 2_000
FRESH_ROW_COUNT = 20_000
GROUP_FRACTION = 0.35
LEARNERS = {
    "One tree": "DecisionTreeClassifier(max_depth=5, min_samples_leaf=20)",
    "Neural network": "MLPClassifier(hidden_layer_sizes=(16,), learning_rate_init=0.02, max_iter=10)",
    "Boosted trees": "LGBMClassifier(num_leaves=32, n_estimators=50, learning_rate=0.15)",
    "Nearest neighbours": "KNeighborsClassifier(n_neighbors=15, weights=distance)",
}
VARIANTS = ("as released", "out-of-fold scores only", "training scores only", "gaps not corrected")


def apply_variant(variant: str) -> AbstractContextManager[object]:
    """Return a context in which the product works as `variant` says. Workers inherit it when they fork."""
    measure_errors = "mogecash.evaluation.final_fit._measure_errors"
    if variant == "out-of-fold scores only":
        return patch(measure_errors, return_value=(1, 0))
    if variant == "training scores only":
        return patch(measure_errors, return_value=(0, 1))
    if variant == "gaps not corrected":
        return patch("mogecash.evaluation.final_rule._is_material_change", return_value=False)
    return nullcontext()


def generate_rows(row_count: int, rng: np.random.Generator) -> tuple[pd.DataFrame, np.ndarray, np.ndarray]:
    """Return the features, the labels and the group of `row_count` rows."""
    group = rng.random(row_count) < GROUP_FRACTION
    features = rng.normal(size=(row_count, 6)) + np.outer(group, [0.7, 1.2, 0, 0, 0, 0])
    logits = features @ [1.3, 0, 1, -0.8, 0, 0] + 0.6 * features[:, 2] * features[:, 4] + 0.5 * group - 1
    return pd.DataFrame(features).add_prefix("x"), rng.random(row_count) < expit(logits), group


def measure_errors(learner: str, seed: int) -> list[tuple[float, float]]:
    """Return the errors of the stated rate and SPD, in standard errors, for each model on one run's front."""
    rng = np.random.default_rng(seed)
    X, y, group = generate_rows(TRAIN_ROW_COUNT, rng)
    fresh_X, _, fresh_group = generate_rows(FRESH_ROW_COUNT, rng)
    with TemporaryDirectory() as directory:
        grammar_path = Path(directory, "one.bnf")
        grammar_path.write_text(f"<m> ::= {learner} >> Cutoff(rate=<r>)\n<r> ::= 0.1 | 0.2 | 0.4", "utf-8")
        search = FairSearch(
            grammar=grammar_path,
            objectives="accuracy,spd",
            positive=True,
            test_size=0,
            shrinkage=False,
            n_jobs=1,
        )
        try:
            search.fit(X, y, group)
        except NoModelError:
            return []
    errors = []
    for model_id, stated in search.front_.iterrows():
        decisions = search.predict(fresh_X, model=model_id)
        rate = stated["val_selection_rate"]
        rate_error = np.sqrt(rate * (1 - rate) * (1 / TRAIN_ROW_COUNT + 1 / FRESH_ROW_COUNT))
        gap_error = rate_error / np.sqrt(GROUP_FRACTION * (1 - GROUP_FRACTION))
        gap = abs(decisions[fresh_group].mean() - decisions[~fresh_group].mean())
        errors.append(((decisions.mean() - rate) / rate_error, (gap - stated["val_spd"]) / gap_error))
    return errors


@click.command(help=__doc__)
@click.option("--seeds", "seed_count", default=10, show_default=True)
def main(seed_count: int) -> None:
    """Print the table of errors."""
    click.echo("| Rate, SPD | " + " | ".join(VARIANTS) + " |\n" + "|---" * (len(VARIANTS) + 1) + "|")
    for name, learner in LEARNERS.items():
        cells = []
        for variant in VARIANTS:
            with apply_variant(variant):
                errors = [pair for seed in range(seed_count) for pair in measure_errors(learner, seed)]
            rate_error, gap_error = np.sqrt(np.mean(np.square(errors), axis=0))
            cells.append(f"{rate_error:.1f}, {gap_error:.1f}")
        click.echo(f"| {name} | " + " | ".join(cells) + " |")


if __name__ == "__main__":
    main()
