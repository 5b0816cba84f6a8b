"""Choose the warm start from fits on the tuning tables, and write it to grammars/.

    python scripts/benchmarks/build_warm_start.py

It cross-validates one pool of configurations of cash.bnf on each table, and selects lines greedily by their gain
in hypervolume for their cost. It then repeats the selection without each table in turn, and compares the result
on that table with the baseline, which was written in advance. scripts/datasets/fetch_tables.py gets the tables.
"""

import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

import click
import numpy as np
from scipy.stats import sem
from tabulate import tabulate

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from datasets.locations import get_table_path, require_tables
from datasets.tasks import TUNING_TASKS, Task

from benchmarks.warm_start.fits import build_task_problem, compute_scores
from benchmarks.warm_start.fronts import PickTable
from benchmarks.warm_start.pool import SEED, SIZES, build_pool, get_tilt_gap, read_baseline
from benchmarks.warm_start.selection import (
    SCENARIOS,
    TableResult,
    filter_portfolio,
    score_portfolio,
    select_learner_lines,
    select_portfolio,
)
from mogecash.evaluation.cost import estimate_cost
from mogecash.evaluation.cross_validator import SMALL_TABLE_ROW_COUNT
from mogecash.evaluation.problem import build_validation_set
from mogecash.grammar import Configuration

GRAMMAR_DIRECTORY = Path(__file__).resolve().parents[2] / "grammars"
HEADER = "# In the format of --start. scripts/benchmarks/build_warm_start.py writes this file."


def evaluate_pool(task: Task, pool: Sequence[Configuration], cache_directory: Path) -> TableResult:
    """Return the result of `pool` on the table of `task`. `cache_directory` retains the fits' scores."""
    problem = build_task_problem(task, SEED)
    size = "small" if len(problem.split.train_indices) < SMALL_TABLE_ROW_COUNT else "large"
    scores = compute_scores(problem, pool, cache_directory)
    return TableResult(
        size,
        PickTable(scores, build_validation_set(problem), SEED),
        costs=np.array([estimate_cost(configuration, problem.cross_validator) for configuration in pool]),
        baseline=[pool.index(configuration) for configuration in read_baseline(size)],
    )


def select_fallback(tables: Sequence[TableResult], pool: Sequence[Configuration]) -> list[int]:
    """Return the best lines of each learner in `pool` on `tables`: all the untilted ones, then each gap's."""
    tilt_gaps = list(map(get_tilt_gap, pool))
    lines_by_learner: dict[str, list[int]] = {}
    for index, configuration in enumerate(pool):
        lines_by_learner.setdefault(configuration.learner.name, []).append(index)
    selections = [select_learner_lines(tables, tilt_gaps, lines) for lines in lines_by_learner.values()]
    selections.sort(
        key=lambda lines: -sum(score_portfolio(lines[:1], SCENARIOS["neutral"], table) for table in tables)
    )
    return [index for gap_lines in zip(*selections, strict=True) for index in gap_lines]


def format_comparison(
    portfolios: Mapping[TableResult, Sequence[int]], tilt_gaps: Sequence[str | None]
) -> str:
    """Return a table that compares each table's portfolio in `portfolios` with its baseline."""
    rows = []
    for size in SIZES:
        for name, scenario in SCENARIOS.items():
            results = []
            for table in filter(lambda table: table.size == size, portfolios):
                lines = filter_portfolio(portfolios[table], scenario, tilt_gaps)
                baseline = filter_portfolio(table.baseline, scenario, tilt_gaps)
                baseline_score = 100 * score_portfolio(baseline, scenario, table)
                gain = 100 * score_portfolio(lines, scenario, table) - baseline_score
                results.append((baseline_score, gain, table.costs[lines].sum() / table.costs[baseline].sum()))
            baseline_scores, gains, cost_ratios = np.transpose(results)
            rows.append((size, name, baseline_scores.mean(), gains.mean(), sem(gains), cost_ratios.mean()))
    headers = ("tables", "scenario", "baseline", "gain", "standard error", "cost ratio")
    return tabulate(rows, headers, floatfmt=".2f")


def write_configurations(path: Path, description: str, configurations: Sequence[Configuration]) -> None:
    """Write `configurations` to `path`, one to a line, under a comment with their `description`."""
    lines = [f"# {description}", HEADER, *map(str, configurations)]
    path.write_text("\n".join(lines) + "\n", encoding="utf-8")


@click.command(help=__doc__)
@click.option(
    "--cache",
    "cache_directory",
    type=click.Path(file_okay=False, path_type=Path),
    default=get_table_path("warm_start_cache"),
    help="Where the fits' scores are kept. Delete it after a change to a learner.",
)
@click.option(
    "--out",
    "output_directory",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    default=GRAMMAR_DIRECTORY,
    help="Where the lists are written.",
)
def main(cache_directory: Path, output_directory: Path) -> None:
    """Write the lists to `output_directory`, and print their comparisons with the baseline."""
    require_tables(task.file_name for task in TUNING_TASKS.values())
    pool = build_pool()
    tilt_gaps = list(map(get_tilt_gap, pool))
    tables = [evaluate_pool(task, pool, cache_directory) for task in TUNING_TASKS.values()]
    other_size_portfolios = {}
    for size in SIZES:
        portfolio = select_portfolio([table for table in tables if table.size == size], tilt_gaps)
        bound = "under" if size == "small" else "at least"
        write_configurations(
            output_directory / f"warm_start_{size}.txt",
            f"The first fits of a search on {bound} {SMALL_TABLE_ROW_COUNT:,} training rows.",
            [pool[index] for index in portfolio],
        )
        other_size_portfolios |= {table: portfolio for table in tables if table.size != size}
    write_configurations(
        output_directory / "warm_start_fallback.txt",
        "Each learner's best first fits, for a grammar that has only some of the learners.",
        [pool[index] for index in select_fallback(tables, pool)],
    )
    click.echo("Hypervolume in percent, with the list for the other size of table:")
    click.echo(format_comparison(other_size_portfolios, tilt_gaps))
    left_out_portfolios = {}
    for table in tables:
        other_tables = [other for other in tables if other.size == table.size and other is not table]
        left_out_portfolios[table] = select_portfolio(other_tables, tilt_gaps)
    click.echo("\nHypervolume in percent, with a list chosen on the other tables of the same size:")
    click.echo(format_comparison(left_out_portfolios, tilt_gaps))


if __name__ == "__main__":
    main()
