"""Measure whether evolution beats random search, given the same grammar, starting genomes and time.

    python scripts/benchmarks/moge_versus_random.py --tasks adult,compas

Each task is split and scored by the referee that it belongs to: referee.py or alternatives.py. Prints Markdown.
Repeat the command to continue after a stop. docs/benchmarks.md gives the method.
"""

import math
import shutil
import sys
from collections.abc import Iterator, Mapping, Sequence
from itertools import product
from pathlib import Path
from statistics import mean, median
from typing import NamedTuple

import click

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from datasets.locations import require_tables
from datasets.tasks import TASKS

from benchmarks import alternatives, referee
from benchmarks.options import list_option
from mogecash.examples import GRAMMAR_DIRECTORY
from mogecash.storage.journal_schema import ProgressEvent
from mogecash.storage.run_directory import RunDirectory

METHODS = ("moge", "random")
ALL_TASKS = TASKS | alternatives.TASKS
ProgressEvents = Sequence[ProgressEvent]


class PairedResult(NamedTuple):
    """The two methods on one task and seed.

    `moge_seconds` and `random_seconds` are their times to reach random search's final hypervolume.
    """

    moge_seconds: float
    random_seconds: float
    random_total_seconds: float
    moge_score: float
    random_score: float


def find_time_to_reach(events: ProgressEvents, hypervolume: float) -> float:
    """Return the time of the first of `events` that reaches `hypervolume`, or infinity."""
    return next((event.seconds for event in events if event.hypervolume >= hypervolume), math.inf)


def compute_times(moge_events: ProgressEvents, random_events: ProgressEvents) -> tuple[float, float, float]:
    """Return the three times of a PairedResult, from `moge_events` and `random_events`."""
    final_hypervolume = random_events[-1].hypervolume
    return (
        find_time_to_reach(moge_events, final_hypervolume),
        find_time_to_reach(random_events, final_hypervolume),
        random_events[-1].seconds,
    )


def run_trial(
    task_name: str, gap_metric: str, seed: int, run_options: Sequence[str], output_directory: Path
) -> float:
    """Return the score of one search of `task_name`, which is run unless `output_directory` already has it."""
    score_path = output_directory / "score.txt"
    if not score_path.exists():
        shutil.rmtree(output_directory, ignore_errors=True)  # A resumed run would get its time twice.
        output_directory.mkdir(parents=True)
        task = ALL_TASKS[task_name]
        if task_name in alternatives.TASKS:
            score = alternatives.run_trial(task, seed, run_options, output_directory)
        else:
            score = referee.run_trial(task, gap_metric, seed, run_options, output_directory).score
        score_path.write_text(str(score), encoding="utf-8")
    return float(score_path.read_text(encoding="utf-8"))


def compare_methods(
    task_name: str, gap_metric: str, seed: int, run_options: Sequence[str], output_directory: Path
) -> PairedResult:
    """Search `task_name` with each of METHODS, in subdirectories of `output_directory`, and pair the results."""
    scores = []
    progress_events = []
    for method in METHODS:
        method_options = [*run_options, "--jobs", "1", "--method", method]
        scores.append(run_trial(task_name, gap_metric, seed, method_options, output_directory / method))
        progress_events.append(
            list(RunDirectory(output_directory / method / "run").read_events(ProgressEvent))
        )
    return PairedResult(*compute_times(*progress_events), *scores)


def _format_row(grammar_name: str, task_name: str, results: Sequence[PairedResult]) -> str:
    reached_count = sum(math.isfinite(result.moge_seconds) for result in results)
    time_ratios = (
        median(result.moge_seconds / result.random_total_seconds for result in results),
        median(result.moge_seconds / result.random_seconds for result in results),
    )
    cells = [
        grammar_name,
        task_name,
        f"{reached_count} of {len(results)}",
        *(f"{ratio:.2f}" if math.isfinite(ratio) else "never" for ratio in time_ratios),
        f"{mean(result.moge_score for result in results):.2f}",
        f"{mean(result.random_score for result in results):.2f}",
    ]
    return f"| {' | '.join(cells)} |"


def format_table(results: Mapping[str, Mapping[str, Sequence[PairedResult]]]) -> Iterator[str]:
    """Yield the lines of a Markdown table of `results`, which are keyed by grammar and then by task."""
    yield (
        "| Grammar | Task | Seeds in which moge caught up | Median time, of random's whole search "
        "| Median time, of random's time to its best | Score, moge | Score, random |"
    )
    yield "|---|---|---|---|---|---|---|"
    for grammar_name, results_by_task in results.items():
        all_results: list[PairedResult] = []
        for task_name, task_results in results_by_task.items():
            yield _format_row(grammar_name, task_name, task_results)
            all_results += task_results
        yield _format_row(grammar_name, "all", all_results)


@click.command(help=__doc__, context_settings={"show_default": True})
@list_option("--tasks", ALL_TASKS, "adult,compas")
@click.option(
    "--grammar",
    "grammar_paths",
    multiple=True,
    type=click.Path(exists=True, dir_okay=False, resolve_path=True, path_type=Path),
    help="May be repeated.  [default: cash.bnf and paper.bnf]",
)
@click.option("--gap", "gap_metric", type=click.Choice(referee.GAP_METRICS), default="spd")
@click.option("--mode", type=click.Choice(["neutral", "blind", "inferred"]), default="blind")
@click.option("--seeds", "seed_count", type=click.IntRange(1), default=5)
@click.option("--time", "time_limit", type=click.IntRange(1), default=60, help="Seconds for each run.")
@click.option("--out", "output_directory", type=click.Path(path_type=Path), default="runs/moge-versus-random")
def main(
    tasks: list[str],
    grammar_paths: tuple[Path, ...],
    gap_metric: str,
    mode: str,
    seed_count: int,
    time_limit: int,
    output_directory: Path,
) -> None:
    """Compare the methods on each of `tasks` and `grammar_paths`, and print the table."""
    require_tables(ALL_TASKS[task_name].file_name for task_name in tasks)
    grammar_paths = grammar_paths or (GRAMMAR_DIRECTORY / "cash.bnf", GRAMMAR_DIRECTORY / "paper.bnf")
    results: dict[str, dict[str, list[PairedResult]]] = {}
    for seed, grammar_path, task_name in product(range(seed_count), grammar_paths, tasks):
        setup_name = f"{grammar_path.stem}-{task_name}-{gap_metric}-{mode}-{time_limit}s"
        pair_directory = output_directory / setup_name / str(seed)
        run_options = ["--grammar", str(grammar_path), "--mode", mode, "--time", str(time_limit)]
        result = compare_methods(task_name, gap_metric, seed, run_options, pair_directory)
        results.setdefault(grammar_path.name, {}).setdefault(task_name, []).append(result)
        click.echo(f"{pair_directory}: {result}", err=True)
    click.echo(f"{mode.capitalize()} mode; {time_limit} s and one worker for each run; {seed_count} seeds.\n")
    click.echo("\n".join(format_table(results)))


if __name__ == "__main__":
    main()
