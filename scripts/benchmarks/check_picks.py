"""Measure how often a picked model keeps its cap on new rows, beside OxonFair's choice.

    python scripts/benchmarks/check_picks.py

Each trial searches 6,000 rows of a table, and takes the true gap from all its other rows.
"""

import sys
from pathlib import Path
from typing import Any

import click
import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from datasets.locations import require_tables
from datasets.tasks import TASKS

from benchmarks import referee
from benchmarks.benchmark_peers import fit_oxonfair_models, prepare_peer_data
from mogecash import FairSearch

TASK_NAMES = ("adult", "heart")
TRAIN_ROW_COUNT = 6000
SPD_CAP = 0.05
CONFIDENCE_LEVELS = (0.9, 0.5)


def run_trial(task_name: str, seed: int, population: int, generations: int) -> list[dict[str, Any]]:
    """Search a sample of `task_name`, drawn with `seed`. Return the true metrics of each method's chosen model."""
    task = TASKS[task_name]
    train_table, test_table = referee.split_sample(task, TRAIN_ROW_COUNT, seed)
    search = FairSearch(
        objectives="accuracy,spd",
        positive=task.positive,
        audit=(),
        test_size=0,
        population=population,
        generations=generations,
        random_state=seed,
        n_jobs=1,
    )
    search.fit(
        train_table.drop(columns=task.target), train_table[task.target], sensitive_features=task.protected
    )
    decisions = {}
    for confidence in CONFIDENCE_LEVELS:
        search.pick(max={"spd": SPD_CAP}, confidence=confidence)
        decisions[f"pick at {confidence}"] = search.predict(test_table) == task.positive

    train, validation, test = prepare_peer_data(task, train_table, test_table, seed)
    predict_decisions = fit_oxonfair_models("oxon-aware", "spd", train, validation, [SPD_CAP])
    decisions["OxonFair"] = predict_decisions(test)[0]

    labels, groups = referee.encode_labels_and_groups(task, test_table)
    true_values = referee.compute_metrics(np.array(list(decisions.values())), labels, groups)
    return [
        {"task": task_name, "chooser": method, "kept": gap <= SPD_CAP, "spd": gap, "accuracy": accuracy}
        for method, gap, accuracy in zip(decisions, true_values["spd"], true_values["accuracy"], strict=True)
    ]


@click.command(help=__doc__)
@click.option("--seeds", "seed_count", default=30, help="How many seeds for each table.")
@click.option("--population", default=12)
@click.option("--generations", default=1)
def main(seed_count: int, population: int, generations: int) -> None:
    """Print how many of `seed_count` chosen models meet the cap, by method and task."""
    require_tables(TASKS[task_name].file_name for task_name in TASK_NAMES)
    rows = []
    with threadpool_limits(1):
        for task_name in TASK_NAMES:
            for seed in range(seed_count):
                rows += run_trial(task_name, seed, population, generations)
    for keys in (["chooser", "task"], ["chooser"]):
        summary = pd.DataFrame(rows).groupby(keys).agg({"kept": "sum", "spd": "mean", "accuracy": "mean"})
        click.echo(summary.round(4).to_string())


if __name__ == "__main__":
    main()
