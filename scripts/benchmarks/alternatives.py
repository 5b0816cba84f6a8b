"""Score a search for less discriminatory alternatives from its scores alone.

    python scripts/benchmarks/alternatives.py --tasks census,claims --seeds 5 -- --mode neutral --time 30 --jobs 1

Arguments after `--` go to `mogecash run`. The score is the percentage of an incumbent's test gap that is closed,
averaged over losses of 0 to 10% of its Gini. scripts/datasets/fetch_tables.py gets the tables.
"""

import sys
from collections.abc import Sequence
from pathlib import Path

import click
import numpy as np
import pandas as pd
from lightgbm import LGBMClassifier
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import train_test_split

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from datasets.locations import find_table, require_tables
from datasets.tasks import Task

from benchmarks.options import list_option
from benchmarks.trials import format_mean_and_error, format_recorded_means, search_and_predict

TASKS = {
    name: Task(f"alternatives/{name}.csv.gz", target="label", positive="1", protected="group")
    for name in ("census", "claims", "crime", "mortgage")
}
ROLE_COLUMNS = ["label", "group"]
GINI_LOSS_CAPS = (0, 0.005, 0.01, 0.02, 0.03, 0.045, 0.06, 0.08, 0.1)
GINI_LOSS_BUDGETS = np.linspace(0, 0.1, 201)
TEST_FRACTION = 0.3
LARGE_TABLE_ROW_COUNT = 8000


def split_table(task: Task, seed: int) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the training rows of `task` for `seed`, and the test rows, whose labels and groups a tool never sees."""
    table = pd.read_csv(find_table(task.file_name))
    return train_test_split(table, test_size=TEST_FRACTION, stratify=table[ROLE_COLUMNS], random_state=seed)


def predict_incumbent_scores(train_table: pd.DataFrame, test_table: pd.DataFrame) -> np.ndarray:
    """Return the scores for `test_table` of an untuned LightGBM model that is fitted to `train_table`."""
    features = pd.concat([train_table, test_table]).drop(columns=ROLE_COLUMNS)
    features = features.astype(dict.fromkeys(features.select_dtypes(exclude="number"), "category"))
    train_count = len(train_table)
    if train_count < LARGE_TABLE_ROW_COUNT:
        size_params = {"num_leaves": 6, "n_estimators": 100}
    else:
        size_params = {"num_leaves": 16, "n_estimators": 150}
    model = LGBMClassifier(learning_rate=0.06, verbose=-1, n_jobs=1, **size_params)
    model.fit(features[:train_count], train_table["label"])
    return model.predict_proba(features[train_count:])[:, 1]


def compute_gini_and_gap(scores: np.ndarray, table: pd.DataFrame, rate: float) -> tuple[float, float]:
    """Return the Gini of `scores` on `table`, and the gap in selection rates when the top `rate` is selected.

    Rows that tie at the threshold are each selected in part.
    """
    _, tie_indices, tie_counts = np.unique(-scores, return_inverse=True, return_counts=True)
    remaining_counts = rate * len(scores) - tie_counts.cumsum() + tie_counts
    selected_fractions = np.clip(remaining_counts / tie_counts, 0, 1)[tie_indices]
    is_group_a = (table["group"] == "a").to_numpy()
    gap = abs(selected_fractions[is_group_a].mean() - selected_fractions[~is_group_a].mean())
    return 2 * roc_auc_score(table["label"], scores) - 1, gap


def select_models(ginis: np.ndarray, gaps: np.ndarray) -> list[int]:
    """Return the index of the fairest model within each of GINI_LOSS_CAPS, by estimated `ginis` and `gaps`."""
    feasible_masks = [ginis >= (1 - cap) * ginis.max() for cap in GINI_LOSS_CAPS]
    return sorted({int(np.where(mask, gaps, np.inf).argmin()) for mask in feasible_masks})


def compute_gap_closed(scores: np.ndarray, train_table: pd.DataFrame, test_table: pd.DataFrame) -> float:
    """Return the percentage of the incumbent's gap that is closed, averaged over GINI_LOSS_BUDGETS.

    `scores` is a (model, row) matrix for `test_table`. The incumbent is fitted to `train_table`.
    """
    rate = train_table["label"].mean()
    incumbent_scores = predict_incumbent_scores(train_table, test_table)
    incumbent_gini, incumbent_gap = compute_gini_and_gap(incumbent_scores, test_table, rate)
    ginis, gaps = np.array(
        [compute_gini_and_gap(model_scores, test_table, rate) for model_scores in scores]
    ).T
    closed_fractions = np.maximum(1 - gaps / incumbent_gap, 0)
    is_within_budget = ginis >= (1 - GINI_LOSS_BUDGETS[:, None]) * incumbent_gini
    return 100 * float(np.where(is_within_budget, closed_fractions, 0).max(1).mean())


def run_trial(
    task: Task, seed: int, run_options: Sequence[str], output_directory: Path | None = None
) -> float:
    """Search `task` once with `seed` and `run_options`, in `output_directory` if given, and return the score."""
    train_table, test_table = split_table(task, seed)
    front, predictions, _ = search_and_predict(
        task,
        train_table,
        test_table.drop(columns=ROLE_COLUMNS),
        seed,
        ["--objectives", "auc,spd", "--rate", f"{train_table['label'].mean():.4f}", *run_options],
        include_scores=True,
        output_directory=output_directory,
    )
    indices = select_models(2 * front["val_auc"].to_numpy() - 1, front["val_spd"].to_numpy())
    score_columns = [f"{model_id}_score" for model_id in front.index[indices]]
    return compute_gap_closed(predictions[score_columns].to_numpy().T, train_table, test_table)


@click.command(help=__doc__)
@list_option("--tasks", TASKS)
@click.option("--seeds", "seed_count", type=click.IntRange(1), default=5, show_default=True)
@click.option("--recorded", is_flag=True, help="Print the peers' recorded scores, and run nothing.")
@click.argument("options", nargs=-1)
def main(tasks: list[str], seed_count: int, recorded: bool, options: tuple[str, ...]) -> None:
    """Print the mean score over `seed_count` seeds for each of `tasks`."""
    if recorded:
        click.echo(format_recorded_means("alternative_scores.csv", seed_count, task=tasks))
        return
    require_tables(TASKS[task_name].file_name for task_name in tasks)
    for task_name in tasks:
        scores = np.array([run_trial(TASKS[task_name], seed, options) for seed in range(seed_count)])
        click.echo(f"{task_name}: {format_mean_and_error(scores, 1)}")


if __name__ == "__main__":
    main()
