"""Score a fairness-aware search from its predictions alone.

    python scripts/benchmarks/referee.py --tasks adult,compas --gaps spd,aod --seeds 10 -- --time 30 --jobs 1

Arguments after `--` go to `mogecash run`. The score is the test accuracy above the majority class, in points,
averaged over gap budgets from 0 to 0.1. scripts/datasets/fetch_tables.py gets the tables.
"""

import sys
from collections.abc import Sequence
from itertools import product
from pathlib import Path
from typing import NamedTuple

import click
import numpy as np
import pandas as pd
from sklearn.model_selection import train_test_split

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from datasets.locations import require_tables
from datasets.tasks import TASKS, Task

from benchmarks.options import list_option
from benchmarks.trials import format_mean_and_error, format_recorded_means, search_and_predict

GAP_METRICS = ("spd", "aod")
GAP_CAPS = (0.005, 0.01, 0.02, 0.03, 0.04, 0.05, 0.06, 0.07, 0.08, 0.1)
GAP_BUDGETS = np.linspace(0, 0.1, 401)
TEST_FRACTION = 0.2


class TrialResult(NamedTuple):
    """A front's `score`, the `seconds` of its search, and its `optimism`.

    `optimism` is the points by which the front's mean validation accuracy exceeds its test accuracy.
    """

    score: float
    seconds: float
    optimism: float


def split_table(task: Task, seed: int) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the training rows of `task` for `seed`, and the test rows, whose labels a tool never sees."""
    table = task.read_table()
    strata = table[task.target] + "|" + table[task.protected].astype(str)
    return train_test_split(table, test_size=TEST_FRACTION, stratify=strata, random_state=seed)


def split_sample(task: Task, row_count: int, seed: int) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return `row_count` rows of `task`, drawn with `seed`, and all the others, which stand for the population."""
    table = task.read_table().sample(frac=1, random_state=seed)
    return table[:row_count], table[row_count:]


def encode_labels_and_groups(task: Task, table: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    """Return whether each row of `table` has the positive label of `task`, and whether it is in the first group."""
    labels = table[task.target] == task.positive
    groups = table[task.protected] == table[task.protected].min()
    return labels.to_numpy(), groups.to_numpy()


def compute_metrics(decisions: np.ndarray, labels: np.ndarray, groups: np.ndarray) -> dict[str, np.ndarray]:
    """Return each model's accuracy, SPD and AOD. `decisions` is a (model, row) matrix; all arrays are Boolean."""

    def compute_gap(row_mask: np.ndarray) -> np.ndarray:
        return abs(decisions[:, row_mask & groups].mean(1) - decisions[:, row_mask & ~groups].mean(1))

    return {
        "accuracy": (decisions == labels).mean(1),
        "spd": compute_gap(np.ones_like(labels)),
        "aod": (compute_gap(labels) + compute_gap(~labels)) / 2,
    }


def select_models(accuracies: np.ndarray, gaps: np.ndarray) -> list[int]:
    """Return the index of the best model within each of GAP_CAPS, by a tool's estimated `accuracies` and `gaps`."""
    feasible_masks = [gaps <= cap for cap in GAP_CAPS]
    return sorted({int(np.where(mask, accuracies, -1).argmax()) for mask in feasible_masks if mask.any()})


def select_model_ids(front: pd.DataFrame, gap_metric: str) -> list[str]:
    """Return the ids that `select_models` chooses for `gap_metric` from a mogecash `front`, indexed by id."""
    indices = select_models(front["val_accuracy"].to_numpy(), front[f"val_{gap_metric}"].to_numpy())
    return list(front.index[indices])


def compute_front_score(
    decisions: np.ndarray, labels: np.ndarray, groups: np.ndarray, gap_metric: str
) -> float:
    """Return the accuracy of `decisions` above the majority class, in points.

    It is that of the best model whose `gap_metric` is within a budget, averaged over GAP_BUDGETS.
    """
    if len(decisions) == 0:
        return 0.0
    metric_values = compute_metrics(decisions, labels, groups)
    majority_accuracy = max(labels.mean(), 1 - labels.mean())
    gains = np.maximum(metric_values["accuracy"] - majority_accuracy, 0)
    is_within_budget = metric_values[gap_metric] <= GAP_BUDGETS[:, None]
    return 100 * float(np.where(is_within_budget, gains, 0).max(1).mean())


def run_trial(
    task: Task, gap_metric: str, seed: int, run_options: Sequence[str], output_directory: Path | None = None
) -> TrialResult:
    """Search `task` once with `seed` and `run_options`, in `output_directory` if given, and score `gap_metric`."""
    train_table, test_table = split_table(task, seed)
    hidden_columns = [task.target] if "aware" in run_options else [task.target, task.protected]
    front, predictions, seconds = search_and_predict(
        task,
        train_table,
        test_table.drop(columns=hidden_columns),
        seed,
        ["--objectives", f"accuracy,{gap_metric}", *run_options],
        output_directory=output_directory,
    )
    decisions = (predictions[select_model_ids(front, gap_metric)] == task.positive).to_numpy().T
    score = compute_front_score(decisions, *encode_labels_and_groups(task, test_table), gap_metric)
    test_accuracy = (predictions.to_numpy() == test_table[[task.target]].to_numpy()).mean()
    return TrialResult(score, seconds, optimism=100 * (front["val_accuracy"].mean() - test_accuracy))


@click.command(help=__doc__)
@list_option("--tasks", TASKS)
@list_option("--gaps", GAP_METRICS)
@click.option("--seeds", "seed_count", type=click.IntRange(1), default=10, show_default=True)
@click.option("--recorded", is_flag=True, help="Print the peers' recorded scores, and run nothing.")
@click.argument("options", nargs=-1)
def main(
    tasks: list[str], gaps: list[str], seed_count: int, recorded: bool, options: tuple[str, ...]
) -> None:
    """Print the mean front score over `seed_count` seeds, for each of `tasks` and `gaps`."""
    if recorded:
        click.echo(format_recorded_means("peer_scores.csv", seed_count, task=tasks, gap=gaps))
        return
    require_tables(TASKS[task_name].file_name for task_name in tasks)
    for task_name, gap_metric in product(tasks, gaps):
        results = [run_trial(TASKS[task_name], gap_metric, seed, options) for seed in range(seed_count)]
        scores, seconds, _ = np.array(results).T
        click.echo(f"{task_name} {gap_metric}: {format_mean_and_error(scores, 2)} in {seconds.mean():.0f} s")


if __name__ == "__main__":
    main()
