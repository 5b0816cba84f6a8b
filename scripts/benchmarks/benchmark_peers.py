"""Score mogecash beside Fairlearn and OxonFair, on the same splits and one core each.

    python scripts/benchmarks/benchmark_peers.py --methods blind,fairlearn-grid --out scores.csv

referee.py supplies the tables, their splits and the front score. The peers need the `benchmark` extra,
and mogecash's modes run the `mogecash` on PATH. Each result is appended to --out as it comes, so the
command can be repeated to continue. Prints Markdown. docs/benchmarks.md gives the method.
"""

import sys
import time
from collections.abc import Callable, Sequence
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import click
import numpy as np
import pandas as pd
from sklearn.model_selection import train_test_split
from threadpoolctl import threadpool_limits

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from datasets.locations import require_tables
from datasets.tasks import TASKS, Task

from benchmarks import referee
from benchmarks.options import list_option

MODES = ("blind", "inferred", "aware")
PEERS = ("fairlearn-grid", "fairlearn-eg", "oxon-inferred", "oxon-aware")
KEY_COLUMNS = ["task", "method", "gap", "seed"]
VALIDATION_FRACTION = 0.25
LARGE_TABLE_ROW_COUNT = 8000
DIFFERENCE_BOUNDS = (0.005, 0.01, 0.02, 0.04, 0.08)


class PeerData(NamedTuple):
    """The one-hot `features` of some rows, and their `labels` and `groups` as 0 or 1."""

    features: np.ndarray
    labels: np.ndarray
    groups: np.ndarray


# Maps rows to a Boolean (model, row) matrix of decisions.
PredictFunction = Callable[[PeerData], np.ndarray]


def build_booster(row_count: int) -> Any:
    """Return an untuned LightGBM classifier for a table of `row_count` rows."""
    from lightgbm import LGBMClassifier

    if row_count < LARGE_TABLE_ROW_COUNT:
        return LGBMClassifier(num_leaves=6, learning_rate=0.05, n_jobs=1, verbose=-1)
    return LGBMClassifier(num_leaves=20, n_estimators=150, n_jobs=1, verbose=-1)


def fit_fairlearn_models(method: str, gap_metric: str, train: PeerData) -> PredictFunction:
    """Fit Fairlearn's `method` to `train`, with constraints of several strengths on `gap_metric`."""
    from fairlearn import reductions

    constraint_class = reductions.DemographicParity if gap_metric == "spd" else reductions.EqualizedOdds
    row_count = len(train.labels)
    if method == "fairlearn-grid":
        grid = reductions.GridSearch(build_booster(row_count), constraint_class(), grid_size=40)
        grid.fit(train.features, train.labels, sensitive_features=train.groups)
        return lambda data: np.array([model.predict(data.features) for model in grid.predictors_]) > 0
    models = [
        reductions.ExponentiatedGradient(build_booster(row_count), constraint_class(difference_bound=bound))
        for bound in DIFFERENCE_BOUNDS
    ]
    for model in models:
        model.fit(train.features, train.labels, sensitive_features=train.groups)
    return lambda data: np.array([model.predict(data.features, random_state=0) for model in models]) > 0


def fit_oxonfair_models(
    method: str, gap_metric: str, train: PeerData, validation: PeerData, caps: Sequence[float]
) -> PredictFunction:
    """Fit OxonFair's `method` to `train`, with one model for each of `caps` on `gap_metric` in `validation`."""
    import oxonfair
    from oxonfair import group_metrics

    is_aware = method == "oxon-aware"

    def build_inputs(data: PeerData) -> np.ndarray:
        return np.column_stack([data.features, data.groups]) if is_aware else data.features

    row_count = len(train.labels)
    model = build_booster(row_count).fit(build_inputs(train), train.labels)
    options = {}
    if not is_aware:
        group_model = build_booster(row_count).fit(train.features, train.groups)
        options = {"inferred_groups": group_model, "use_fast": False}
    validation_data = oxonfair.DataDict(validation.labels, build_inputs(validation), validation.groups)
    predictor = oxonfair.FairPredictor(model, validation_data, **options)
    constraint = group_metrics.demographic_parity if gap_metric == "spd" else group_metrics.equalized_odds

    def predict_decisions(data: PeerData) -> np.ndarray:
        unlabeled_data = oxonfair.DataDict(np.zeros(len(data.features)), build_inputs(data), data.groups)
        decisions = []
        for cap in caps:
            predictor.fit(group_metrics.accuracy, constraint, cap, recompute=predictor.frontier is None)
            decisions.append(np.asarray(predictor.predict(unlabeled_data)))
        return np.array(decisions) > 0

    return predict_decisions


def prepare_peer_data(
    task: Task, train_table: pd.DataFrame, test_table: pd.DataFrame, seed: int
) -> list[PeerData]:
    """Return the training, validation and test data of `task`. `seed` splits `train_table` into the first two."""
    features = pd.get_dummies(
        pd.concat([train_table, test_table]).drop(columns=[task.target, task.protected])
    )
    strata = train_table[task.target] + train_table[task.protected].astype(str)
    train_parts = train_test_split(
        train_table, test_size=VALIDATION_FRACTION, stratify=strata, random_state=seed
    )

    def encode_rows(table: pd.DataFrame) -> PeerData:
        labels, groups = referee.encode_labels_and_groups(task, table)
        return PeerData(
            features.loc[table.index].to_numpy(np.float32), labels.astype(int), groups.astype(int)
        )

    return [encode_rows(table) for table in (*train_parts, test_table)]


def run_peer_trial(task: Task, method: str, gap_metric: str, seed: int) -> referee.TrialResult:
    """Fit the peer `method` to the split of `task` for `seed`, and score its front for `gap_metric`."""
    train, validation, test = prepare_peer_data(task, *referee.split_table(task, seed), seed)
    start_time = time.process_time()
    if method.startswith("fairlearn"):
        predict_decisions = fit_fairlearn_models(method, gap_metric, train)
    else:
        predict_decisions = fit_oxonfair_models(method, gap_metric, train, validation, referee.GAP_CAPS)
    estimates = referee.compute_metrics(
        predict_decisions(validation), validation.labels > 0, validation.groups > 0
    )
    seconds = time.process_time() - start_time

    decisions = predict_decisions(test)
    test_labels = test.labels > 0
    selected_indices = referee.select_models(estimates["accuracy"], estimates[gap_metric])
    score = referee.compute_front_score(decisions[selected_indices], test_labels, test.groups > 0, gap_metric)
    optimism = 100 * (estimates["accuracy"] - (decisions == test_labels).mean(axis=1)).mean()
    return referee.TrialResult(score, seconds, optimism)


def print_tables(results: pd.DataFrame) -> None:
    """Print a Markdown table of the means in `results` for each field of a TrialResult."""
    results = results.assign(cell=results["task"] + " " + results["gap"].str.upper())
    for field_name in referee.TrialResult._fields:
        table = results.pivot_table(field_name, "method", "cell", sort=False)
        table["mean"] = table.mean(axis=1)
        click.echo(f"\n| {field_name} | {' | '.join(table.columns)} |\n|{'---|' * (len(table.columns) + 1)}")
        for method, row in table.iterrows():
            click.echo(f"| {method} | {' | '.join(f'{value:.2f}' for value in row)} |")


@click.command(help=__doc__)
@list_option("--methods", MODES + PEERS)
@list_option("--tasks", TASKS, "adult,heart,compas,german")
@list_option("--gaps", referee.GAP_METRICS)
@click.option("--seeds", "seed_count", default=10, help="How many seeds.")
@click.option("--first-seed", default=0)
@click.option("--time", "time_limit", default=30.0, help="mogecash's --time.")
@click.option(
    "--out",
    "output_path",
    type=click.Path(path_type=Path),
    required=True,
    help="One CSV file for each --time.",
)
def main(
    methods: list[str],
    tasks: list[str],
    gaps: list[str],
    seed_count: int,
    first_seed: int,
    time_limit: float,
    output_path: Path,
) -> None:
    """Run each trial that `output_path` lacks, append its result, and print the means."""
    require_tables(TASKS[task_name].file_name for task_name in tasks)
    if not output_path.exists():
        output_path.write_text(
            ",".join([*KEY_COLUMNS, *referee.TrialResult._fields]) + "\n", encoding="utf-8"
        )
    seeds = range(first_seed, first_seed + seed_count)
    for seed, task_name, method, gap_metric in product(seeds, tasks, methods, gaps):
        key = (task_name, method, gap_metric, seed)
        completed_keys = set(pd.read_csv(output_path)[KEY_COLUMNS].itertuples(index=False, name=None))
        if key in completed_keys:
            continue
        with threadpool_limits(1):
            if method in MODES:
                run_options = ["--time", str(time_limit), "--jobs", "1", "--mode", method]
                result = referee.run_trial(TASKS[task_name], gap_metric, seed, run_options)
            else:
                result = run_peer_trial(TASKS[task_name], method, gap_metric, seed)
        fields = [*map(str, key), *(f"{value:.3f}" for value in result)]
        with output_path.open("a", encoding="utf-8") as file:
            file.write(",".join(fields) + "\n")
    print_tables(pd.read_csv(output_path))


if __name__ == "__main__":
    main()
