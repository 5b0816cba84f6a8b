"""Measure how often the report's 95% intervals cover the true value of a metric.

    python scripts/benchmarks/check_intervals.py RUN OTHER_ROWS.csv

RUN is a search on some rows of a table. The file holds the other rows, which stand for the population:
a model's metrics on them are its true values, and test sets are drawn from them.
"""

from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

import click
import numpy as np

from mogecash.data.groups import group_columns
from mogecash.data.reading import read_table
from mogecash.data.table import Table
from mogecash.evaluation.sensitive_features import build_sensitive_features, read_sensitive_features
from mogecash.metrics.intervals import compute_intervals
from mogecash.metrics.labels import GroupedLabels
from mogecash.metrics.registry import BUILTIN_METRICS
from mogecash.models.saved import ModelBundle
from mogecash.selection.model_selection import pick
from mogecash.storage.model_files import load_models
from mogecash.storage.run_directory import RunDirectory

METRICS = BUILTIN_METRICS.filter_by_input("counts")


def read_population(run: RunDirectory, models: ModelBundle, table: Table) -> GroupedLabels:
    """Return the labels and groups of `table`, by the roles of `run` and the target of its `models`."""
    roles = run.metadata.roles
    groupings = group_columns(table, (*roles.protected, *roles.audit), roles.binned_columns)
    columns = build_sensitive_features(table, groupings, len(roles.protected), ())
    return GroupedLabels(
        models.target.encode_labels(table), read_sensitive_features(table, groupings, columns)
    )


def select_models(
    true_values: Mapping[str, np.ndarray], base_rate: float, suggested_index: int
) -> dict[str, int]:
    """Return the indices of the models to check, by their column headings, from their `true_values`."""
    accuracies = true_values["accuracy"]
    selected_indices = {"most accurate": int(accuracies.argmax()), "suggested": suggested_index}
    # The smallest gaps are the hard cases. Models that barely beat a constant are excluded.
    is_nontrivial = accuracies >= (accuracies.max() + max(base_rate, 1 - base_rate)) / 2
    for gap_metric in ("spd", "aod"):
        gaps = np.where(is_nontrivial, true_values[gap_metric], np.inf)
        selected_indices[f"least {gap_metric}"] = int(gaps.argmin())
    return selected_indices


def measure_coverage(
    population: GroupedLabels,
    decisions: np.ndarray,
    true_values: Mapping[str, np.ndarray],
    set_count: int,
    row_count: int,
) -> dict[str, np.ndarray]:
    """Return, by metric and model, the fraction of test sets whose interval covers the value in `true_values`.

    Each of the `set_count` sets has `row_count` rows of `population`. `decisions` is a (model, row) matrix.
    A set counts only for the metrics that have an interval on it.
    """
    covered_counts = defaultdict(lambda: np.zeros(len(decisions)))
    interval_counts = defaultdict(lambda: np.zeros(len(decisions)))
    rng = np.random.default_rng(0)
    for _ in range(set_count):
        row_indices = rng.integers(len(population), size=row_count)
        labels = population.take_rows(row_indices)
        metric_values = labels.compute_metrics(decisions[:, row_indices], METRICS)
        counts = labels.count_decisions(decisions[:, row_indices])
        for model_index in range(len(decisions)):
            estimates = {name: values[model_index] for name, values in metric_values.items()}
            for name, (low, high) in compute_intervals(counts, model_index, estimates).items():
                interval_counts[name][model_index] += 1
                if low <= true_values[name][model_index] <= high:
                    covered_counts[name][model_index] += 1
    return {name: covered_counts[name] / interval_counts[name] for name in interval_counts}


@click.command(help=__doc__)
@click.argument("run_directory", metavar="RUN", type=click.Path(path_type=Path))
@click.argument("population_path", metavar="OTHERS", type=click.Path(path_type=Path))
@click.option("--sets", "set_count", default=1000, show_default=True, help="Test sets to draw.")
@click.option("--rows", "row_count", default=1200, show_default=True, help="Rows in each test set.")
def main(run_directory: Path, population_path: Path, set_count: int, row_count: int) -> None:
    """Print the coverage of each metric's interval for four models of `run_directory`."""
    run = RunDirectory(run_directory)
    models = load_models(run_directory)
    table = read_table(population_path, None)
    population = read_population(run, models, table)
    margins, _ = models.decision_function(table, models.model_ids)
    decisions = margins > 0
    true_values = population.compute_metrics(decisions, METRICS)

    suggested_index = models.model_ids.index(pick(run.front).model.id)
    selected_models = select_models(true_values, population.y.mean(), suggested_index)
    model_indices = list(selected_models.values())
    true_values = {name: values[model_indices] for name, values in true_values.items()}
    coverage = measure_coverage(population, decisions[model_indices], true_values, set_count, row_count)

    click.echo(f"{'coverage (true figure)':22}" + "".join(f"{heading:>18}" for heading in selected_models))
    for name, fractions in coverage.items():
        cells = zip(fractions, true_values[name], strict=True)
        click.echo(f"{name:22}" + "".join(f"{fraction:9.1%} ({value:.4f})" for fraction, value in cells))


if __name__ == "__main__":
    main()
