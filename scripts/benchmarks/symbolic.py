"""Compare the test AUC of `SymbolicClassifier()` with that of a logistic regression.

    python scripts/benchmarks/symbolic.py --seeds 5

Both get at most 6,000 of the referee's training rows, one-hot encoded and without the protected column.
scripts/datasets/fetch_tables.py gets the tables.
"""

import sys
import time
from pathlib import Path

import click
import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_limits

from mogecash.learners.symbolic import SymbolicClassifier

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from datasets.locations import require_tables
from datasets.tasks import TASKS, Task

from benchmarks.options import list_option
from benchmarks.referee import split_table
from benchmarks.trials import format_mean_and_error

MAX_TRAIN_ROW_COUNT = 6000


def run_trial(task: Task, seed: int) -> tuple[float, float, float]:
    """Return the logistic regression's test AUC on `task`, the symbolic learner's, and the latter's CPU seconds."""
    train_table, test_table = split_table(task, seed)
    train_count = min(len(train_table), MAX_TRAIN_ROW_COUNT)
    table = pd.concat([train_table[:train_count], test_table])
    encoded = pd.get_dummies(table.drop(columns=[task.target, task.protected])).astype(float)
    features = encoded.fillna(encoded[:train_count].median()).to_numpy()
    train_features, test_features = np.split(features, [train_count])
    train_labels, test_labels = np.split((table[task.target] == task.positive).to_numpy(), [train_count])

    linear = make_pipeline(StandardScaler(), LogisticRegression(max_iter=300)).fit(
        train_features, train_labels
    )
    start_time = time.process_time()
    symbolic = SymbolicClassifier(random_state=seed).fit(train_features, train_labels)
    seconds = time.process_time() - start_time
    linear_auc = roc_auc_score(test_labels, linear.decision_function(test_features))
    symbolic_auc = roc_auc_score(test_labels, symbolic.decision_function(test_features))
    return linear_auc, symbolic_auc, seconds


def format_results(name: str, results: np.ndarray) -> str:
    """Return one line, headed by `name`, for `results`, which has a row from `run_trial` for each seed."""
    linear_aucs, symbolic_aucs, seconds = results.T
    gains = symbolic_aucs - linear_aucs
    return (
        f"{name}: logistic {linear_aucs.mean():.3f}, symbolic {symbolic_aucs.mean():.3f} in {seconds.mean():.1f} s; "
        f"gain {format_mean_and_error(gains, 3)}, by seed {' '.join(f'{gain:+.3f}' for gain in gains)}"
    )


@click.command(help=__doc__)
@list_option("--tasks", TASKS, default="german,compas,credit,adult")
@click.option("--seeds", "seed_count", type=click.IntRange(1), default=5, show_default=True)
def main(tasks: list[str], seed_count: int) -> None:
    """Print the mean results over `seed_count` seeds for each of `tasks`, then their mean over `tasks`."""
    require_tables(TASKS[task_name].file_name for task_name in tasks)
    # This loads or compiles the kernels, so that no trial is timed with that cost.
    SymbolicClassifier(population=4, generations=1).fit(np.eye(4), [0, 0, 1, 1])
    task_results = []
    with threadpool_limits(1):
        for task_name in tasks:
            results = np.array([run_trial(TASKS[task_name], seed) for seed in range(seed_count)])
            click.echo(format_results(task_name, results))
            task_results.append(results)
    click.echo(format_results("mean", np.mean(task_results, axis=0)))


if __name__ == "__main__":
    main()
