"""Measures time and memory as tables grow."""

import json
import time

import numpy as np
import pandas as pd
import pyarrow
from datasets.locations import find_table
from lightgbm import LGBMClassifier
from pyarrow.csv import write_csv

from benchmarks.check_stopping import measure_run
from benchmarks.speed.environment import HEART_FULL_FILE, BenchmarkEnvironment, ResultRows, format_fit_counts
from mogecash.storage.run_directory import FRONT_CSV_FILE, SPLIT_FILE

HEART_OPTIONS = ("--target", "HeartDiseaseorAttack", "--positive", 0)
HEART_PROTECTED_COLUMNS = "Sex,Age,Education"
HEART_ROW_COUNTS = (25_000, 250_000)
WIDE_SHAPE = (8000, 1500)
HUGE_SHAPES = ((2_500_000, 20), (10_000, 2_000))


def make_synthetic_table(row_count: int, feature_count: int) -> pd.DataFrame:
    """Return `row_count` rows of `feature_count` features, with "sex" and "label".

    Every fifth feature is categorical. A few determine the label, and a few correlate with sex.
    """
    rng = np.random.default_rng(0)
    is_male = rng.random(row_count) < 0.55
    numbers = rng.normal(size=(row_count, feature_count)).astype(np.float32)
    numbers[:, :4] += 0.5 * is_male[:, None]
    noise = 2 * rng.normal(size=row_count)
    latent_scores = numbers[:, 2:8].sum(axis=1) + numbers[:, 8] * numbers[:, 9] + is_male + noise
    categories = np.array(["low", "fair", "good", "high"])
    columns = {}
    for index, values in enumerate(numbers.T):
        is_categorical = index % 5 == 0
        columns[f"x{index}"] = (
            categories[np.digitize(values, [-1, 0, 1])] if is_categorical else values.round(3)
        )
    columns["sex"] = np.where(is_male, "male", "female")
    columns["label"] = (latent_scores > 2).astype(int)
    return pd.DataFrame(columns)


def measure_row_scaling(environment: BenchmarkEnvironment) -> ResultRows:
    """Yield the cost of the default run in `environment` on a sample of Heart, and on ten times as many rows."""
    heart = pd.read_csv(find_table(HEART_FULL_FILE))
    table_path = environment.working_directory / "heart.csv"
    seconds = []
    for row_count in HEART_ROW_COUNTS:
        heart.sample(row_count, random_state=0).to_csv(table_path, index=False)
        result, run = environment.run_search(f"run-{row_count}", table_path, *HEART_OPTIONS)
        seconds.append(result.seconds)
        yield f"{row_count:,} rows of Heart", f"{result}; {format_fit_counts(run)}"
    yield "Ten times the rows", f"{seconds[1] / seconds[0]:.1f} times as long"


def measure_many_groups(environment: BenchmarkEnvironment) -> ResultRows:
    """Yield the cost and the test hypervolume of the default run on all of Heart, for each release of `environment`."""
    options = (*HEART_OPTIONS, "--protected", HEART_PROTECTED_COLUMNS)
    for label, release in environment.prepare_releases().items():
        release.fill_caches()
        result, run = release.run_search("run", find_table(HEART_FULL_FILE), *options)
        _, test_hypervolume, generation_count, _ = measure_run(run.path)
        yield (
            f"All of Heart with three protected columns, {label}",
            f"{result}; {generation_count} generations; test hypervolume {test_hypervolume:.2f}",
        )


def measure_stock_lightgbm(
    table: pd.DataFrame, train_indices: list[int], test_indices: list[int]
) -> tuple[float, float]:
    """Return the seconds of one single-core fit to `train_indices` of `table`, and its accuracy on `test_indices`."""
    features = table.drop(columns=["sex", "label"])  # A default run does not read sex either.
    features = features.astype(dict.fromkeys(features.select_dtypes(exclude="number"), "category"))
    labels = table["label"]
    train_features = features.iloc[train_indices]
    model = LGBMClassifier(n_jobs=1, verbose=-1)
    start_time = time.perf_counter()
    model.fit(train_features, labels.iloc[train_indices])
    seconds = time.perf_counter() - start_time
    return seconds, model.score(features.iloc[test_indices], labels.iloc[test_indices])


def measure_wide_table(environment: BenchmarkEnvironment) -> ResultRows:
    """Yield the cost and accuracy on a wide table of one LightGBM fit, and of each release of `environment`."""
    table = make_synthetic_table(*WIDE_SHAPE)
    table_path = environment.working_directory / "table.csv"
    write_csv(pyarrow.Table.from_pandas(table), table_path)
    stock_seconds = None
    for label, release in environment.prepare_releases().items():
        release.fill_caches()
        result, run = release.run_search("run", table_path)
        if stock_seconds is None:  # Every release draws the same test rows.
            split = json.loads((run.path / SPLIT_FILE).read_text(encoding="utf-8"))
            stock_seconds, stock_accuracy = measure_stock_lightgbm(table, split["search"], split["test"])
            yield "One stock LightGBM fit", f"{stock_seconds:.1f} s; test accuracy {stock_accuracy:.4f}"
        front = pd.read_csv(run.path / FRONT_CSV_FILE)
        accuracy = front["test_accuracy"][front["val_accuracy"].idxmax()]
        yield (
            f"The default run, {label}",
            f"{result}: {result.seconds / stock_seconds:.1f} times that fit; test accuracy {accuracy:.4f}",
        )


def measure_huge_tables(environment: BenchmarkEnvironment) -> ResultRows:
    """Yield the cost of one generation in `environment` on a table of each of HUGE_SHAPES."""
    table_path = environment.working_directory / "table.csv"
    for row_count, feature_count in HUGE_SHAPES:
        write_csv(pyarrow.Table.from_pandas(make_synthetic_table(row_count, feature_count)), table_path)
        result, run = environment.run_search(f"run-{feature_count}", table_path, "--generations", 1)
        yield (
            f"{row_count:,} rows by {feature_count:,} features, 1 generation",
            f"{result}; {format_fit_counts(run)}",
        )
