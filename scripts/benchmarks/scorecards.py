"""Compare binned scorecards with optbinning's, on the referee's splits.

    python scripts/benchmarks/scorecards.py --seeds 5 -- --jobs 1

Arguments after `--` go to `mogecash run`. For mogecash it prints the referee's front score, and the test AUC and the
bins of the card with the best validation accuracy. optbinning has no mitigation, and so no front score. It needs
`pip install optbinning`; without that, give `--methods mogecash`.
"""

import sys
from collections.abc import Sequence
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

import click
import pandas as pd
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from datasets.locations import require_tables
from datasets.tasks import TASKS, Task

from benchmarks import referee
from benchmarks.options import list_option
from benchmarks.trials import format_mean_and_error, search_and_predict
from mogecash.examples import GRAMMAR_DIRECTORY
from mogecash.storage.run_directory import RunDirectory

MAX_BINS = 40
MAX_BINS_PER_COLUMN = 5


def measure_mogecash(task: Task, gap_metric: str, seed: int, run_options: Sequence[str]) -> dict[str, float]:
    """Return the figures of one search of `task` for accuracy and `gap_metric`, with `seed` and `run_options`."""
    train_table, test_table = referee.split_table(task, seed)
    grammar = str(GRAMMAR_DIRECTORY / "scorecard.bnf")
    with TemporaryDirectory() as directory:
        front, predictions, _ = search_and_predict(
            task,
            train_table,
            test_table.drop(columns=[task.target, task.protected]),
            seed,
            ["--grammar", grammar, "--objectives", f"accuracy,{gap_metric}", *run_options],
            include_scores=True,
            output_directory=Path(directory),
        )
        best_id = front["val_accuracy"].idxmax()
        bin_count = (
            RunDirectory(Path(directory) / "run").front.get_model(best_id).get_value("val", "complexity")
        )
    labels, groups = referee.encode_labels_and_groups(task, test_table)
    decisions = predictions[referee.select_model_ids(front, gap_metric)].astype(str) == task.positive
    return {
        "front score": referee.compute_front_score(decisions.to_numpy().T, labels, groups, gap_metric),
        "auc": roc_auc_score(labels, predictions[f"{best_id}_score"]),
        "bins": bin_count,
    }


def measure_optbinning(task: Task, seed: int) -> dict[str, float]:
    """Return the figures of optbinning's card for `task` and `seed`: the most informative columns within MAX_BINS."""
    from optbinning import BinningProcess, Scorecard

    train_table, test_table = referee.split_table(task, seed)
    features = train_table.drop(columns=[task.target, task.protected])
    labels = (train_table[task.target] == task.positive).astype(int)

    def build_binning(names: list[str]) -> BinningProcess:
        categorical_names = list(features[names].select_dtypes(exclude="number"))
        return BinningProcess(names, categorical_variables=categorical_names, max_n_bins=MAX_BINS_PER_COLUMN)

    summary = build_binning(list(features)).fit(features, labels).summary()
    selected_names = []
    bin_count = 0
    for column in summary.sort_values("iv", ascending=False).itertuples():
        if 1 < column.n_bins <= MAX_BINS - bin_count:
            selected_names.append(column.name)
            bin_count += column.n_bins
    card = Scorecard(build_binning(selected_names), LogisticRegression()).fit(
        features[selected_names], labels
    )
    scores = card.predict_proba(test_table[selected_names])[:, 1]
    return {"auc": roc_auc_score(test_table[task.target] == task.positive, scores), "bins": bin_count}


@click.command(help=__doc__)
@list_option("--methods", ("mogecash", "optbinning"))
@list_option("--tasks", TASKS, "adult,heart,compas,german")
@list_option("--gaps", referee.GAP_METRICS)
@click.option("--seeds", "seed_count", type=click.IntRange(1), default=5, show_default=True)
@click.option("--first-seed", type=click.IntRange(0), default=0, show_default=True)
@click.argument("options", nargs=-1)
def main(
    methods: list[str],
    tasks: list[str],
    gaps: list[str],
    seed_count: int,
    first_seed: int,
    options: tuple[str, ...],
) -> None:
    """Print the mean figures of `methods` on each of `tasks`, and over all of them."""
    require_tables(TASKS[task_name].file_name for task_name in tasks)
    rows = []
    for seed, task_name, method in product(range(first_seed, first_seed + seed_count), tasks, methods):
        task = TASKS[task_name]
        if method == "mogecash":
            results = [measure_mogecash(task, gap_metric, seed, options) for gap_metric in gaps]
        else:
            results = [measure_optbinning(task, seed)]
        for result in results:
            rows.append({"method": method, "task": task_name, "seed": seed} | result)
            click.echo(rows[-1], err=True)
    table = pd.DataFrame(rows)
    click.echo(table.drop(columns="seed").groupby(["method", "task"]).mean().to_string(float_format="%.4f"))
    seed_means = table.drop(columns="task").groupby(["method", "seed"]).mean()
    for method, name in product(methods, seed_means):
        click.echo(f"{method} {name}: {format_mean_and_error(seed_means.loc[method, name].to_numpy(), 4)}")


if __name__ == "__main__":
    main()
