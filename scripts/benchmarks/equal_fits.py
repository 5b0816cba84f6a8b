"""Compare optimizers on paper.bnf by the test hypervolume that they reach with the same number of full fits.

    python scripts/benchmarks/equal_fits.py --tasks adult --rows 1500 --fits 120,360 --methods ours,random,tpe

All else is as in `--preset paper`. `moge` is that preset's evolution, and `ours` is the default evolution with its
surrogate. `tpe` needs Optuna. Repeat the command to continue after a stop.
"""

import json
import sys
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from itertools import product
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

import click
import numpy as np

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from datasets.locations import require_tables
from datasets.tasks import TASKS

from benchmarks.options import list_option
from benchmarks.trials import format_mean_and_error
from mogecash.config.builder import build_config
from mogecash.data.reading import read_table
from mogecash.search.assembly import SearchBuilder
from mogecash.search.clock import Clock
from mogecash.storage.run_directory import RunDirectory
from mogecash.workflows.generation_fronts import compute_test_hypervolumes
from mogecash.workflows.run import RunRequest, run_search

POPULATION_SIZE = 24
MAX_TEST_FRACTION = 0.9
DEFAULT_EVOLUTION = "initialisation=random,variation=tree,repair=yes,surrogate=yes"
OPTIONS_BY_METHOD = {
    "ours": {"ge": DEFAULT_EVOLUTION},
    "moge": {},
    "random": {"ge": DEFAULT_EVOLUTION, "method": "random"},
    "tpe": {"ge": DEFAULT_EVOLUTION, "method": "random"},
}


class RunKey(NamedTuple):
    """Identifies one search. It has `row_count` rows outside the test set, or with None 80% of the table."""

    task_name: str
    row_count: int | None
    gap_metric: str
    method: str
    seed: int


def write_sample(key: RunKey, path: Path) -> float:
    """Write the table for `key` to `path`, and return the fraction of it that is for the test."""
    table = TASKS[key.task_name].read_table()
    test_fraction = 0.2
    if key.row_count:
        total_count = min(len(table), round(key.row_count / (1 - MAX_TEST_FRACTION)))
        table = table.sample(total_count, random_state=key.seed)
        test_fraction = round(1 - key.row_count / total_count, 6)
    table.to_csv(path, index=False)
    return test_fraction


def install_sampler(key: RunKey) -> AbstractContextManager[object]:
    """Return a context in which searches use the sampler of `key`."""
    if key.method != "tpe":
        return nullcontext()
    from benchmarks.tpe import TPESampler

    def build_sampler(builder: SearchBuilder, budget: None) -> TPESampler:
        return TPESampler(builder._factory, builder._problem.objectives, key.seed)

    return patch.object(SearchBuilder, "_build_grammar_sampler", build_sampler)


def run_until_fit_count(key: RunKey, fit_count: int, directory: Path) -> RunDirectory:
    """Start or extend the search `key` in `directory` until it has attempted `fit_count` fits."""
    task = TASKS[key.task_name]
    table_path = directory / "table.csv"
    options = {
        "preset": "paper",
        "target": task.target,
        "positive": task.positive,
        "protected": task.protected,
        "audit": (),
        "objectives": ("accuracy", key.gap_metric),
        "test_size": write_sample(key, table_path),
        "population": POPULATION_SIZE,
        "seed": key.seed,
        "jobs": 1,
    }
    table = read_table(table_path)
    generation_count = 0
    missing_count = fit_count
    # An invalid genome costs no fit, so a search may need more generations.
    while missing_count > 0:
        generation_count += -(-missing_count // POPULATION_SIZE)
        config = build_config(**options | OPTIONS_BY_METHOD[key.method], generations=generation_count)
        with install_sampler(key):
            run = run_search(
                RunRequest(table, str(table_path), None, config), directory / "run", True, Clock()
            )
        summary = run.metadata.summary
        missing_count = (
            0
            if run.metadata.stop_reason == "exhausted"
            else fit_count - summary.fit_count - summary.failure_count
        )
    return run


def measure_hypervolumes(key: RunKey, fit_counts: Sequence[int], output_directory: Path) -> list[float]:
    """Return the test hypervolume of `key`, in points, at the first generation that reaches each of `fit_counts`."""
    directory = output_directory.joinpath(*map(str, key))
    directory.mkdir(parents=True, exist_ok=True)
    result_path = directory / "hypervolumes.json"
    results = json.loads(result_path.read_text(encoding="utf-8")) if result_path.exists() else []
    if not results or results[-1][0] < max(fit_counts):
        run = run_until_fit_count(key, max(fit_counts), directory)
        progress = run.read_progress()
        results = [
            (progress[generation].fit_count + progress[generation].failure_count, 100 * hypervolume)
            for generation, hypervolume in compute_test_hypervolumes(run, worker_count=1).items()
        ]
        result_path.write_text(json.dumps(results), encoding="utf-8")
    return [
        next((value for count, value in results if count >= fit_count), results[-1][1])
        for fit_count in fit_counts
    ]


def format_table(hypervolumes: dict[str, list[list[float]]], fit_counts: Sequence[int]) -> Iterator[str]:
    """Yield Markdown lines for `hypervolumes` by method and run, and for their paired differences from the first."""
    first_method = next(iter(hypervolumes))
    yield "| Method | Fits | Test hypervolume | Lead of " + first_method + " |"
    yield "|---|---|---|---|"
    for (method, rows), (index, fit_count) in product(hypervolumes.items(), enumerate(fit_counts)):
        values = np.array(rows)[:, index]
        leads = np.array(hypervolumes[first_method])[:, index] - values
        yield f"| {method} | {fit_count} | {format_mean_and_error(values, 2)} | {format_mean_and_error(leads, 2)} |"


@click.command(help=__doc__, context_settings={"show_default": True})
@list_option("--tasks", TASKS, "compas")
@list_option("--gaps", ("spd", "aod"), "spd")
@list_option("--methods", OPTIONS_BY_METHOD, "ours,moge,random")
@click.option(
    "--rows", "row_count", type=click.IntRange(100), help="Rows for the search.  [default: 80% of all]"
)
@click.option("--fits", "fit_counts_text", default="500", help="The numbers of fits at which to compare.")
@click.option("--seeds", "seed_count", type=click.IntRange(1), default=5)
@click.option("--out", "output_directory", type=click.Path(path_type=Path), default="runs/equal-fits")
def main(
    tasks: list[str],
    gaps: list[str],
    methods: list[str],
    row_count: int | None,
    fit_counts_text: str,
    seed_count: int,
    output_directory: Path,
) -> None:
    """Run each of `methods` on `tasks` and `gaps`, and print the table."""
    require_tables(TASKS[task_name].file_name for task_name in tasks)
    fit_counts = [click.IntRange(1).convert(text, None, None) for text in fit_counts_text.split(",")]
    hypervolumes: dict[str, list[list[float]]] = {method: [] for method in methods}
    for seed, task_name, gap_metric, method in product(range(seed_count), tasks, gaps, methods):
        key = RunKey(task_name, row_count, gap_metric, method, seed)
        hypervolumes[method].append(measure_hypervolumes(key, fit_counts, output_directory))
        click.echo(f"{key}: {np.round(hypervolumes[method][-1], 2)}", err=True)
    click.echo("\n".join(format_table(hypervolumes, fit_counts)))


if __name__ == "__main__":
    main()
