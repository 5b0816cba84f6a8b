"""Reproduce the tables and figures of Chen et al. (2025), and print them as Markdown beside the paper's.

    python scripts/reproductions/reproduce_chen.py [--full]

Repeat the command to continue after a stop. docs/reproductions.md gives the method.
"""

import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import cache, partial
from itertools import product
from pathlib import Path
from signal import SIG_DFL, SIGINT, signal
from typing import Any

import click
import moocore
import numpy as np
import pandas as pd
from joblib import cpu_count
from matplotlib.figure import Figure

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from datasets.locations import find_table
from datasets.tasks import TASKS

from mogecash.config.builder import build_config
from mogecash.data.reading import read_table
from mogecash.metrics.registry import BUILTIN_METRICS
from mogecash.metrics.significance import compute_pairwise_wilcoxon
from mogecash.report.comparison.sheets import compute_mean_and_std
from mogecash.search.clock import Clock
from mogecash.storage import history
from mogecash.storage.files import write_file
from mogecash.storage.front import SplitName
from mogecash.storage.run_directory import RunDirectory
from mogecash.utils.errors import InputError, NoModelError
from mogecash.utils.typing import Floats
from mogecash.workflows.run import RunRequest, run_search

GAP_METRICS = ("aod", "spd")
TASK_NAMES = ("adult", "compas", "heart")
PAPER_ROWS = ("Default", "Acc Only", "Gap Only", "MOGE", "Random Search", "Exponentiated")
RANDOM_FRONT_ROW = "Random Search, front only"
# For each of PAPER_ROWS, in hundredths: the mean and standard deviation of accuracy, then those of the gap.
PUBLISHED_RESULTS = {
    ("aod", "adult"): "71 23 11 6 | 85 1 12 2 | 61 25 0 0 | 79 4 2 4 | 75 15 13 10 | 81 1 1 1",
    ("aod", "compas"): "71 9 12 9 | 86 0 8 0 | 51 4 0 0 | 77 14 6 3 | 64 11 12 9 | 67 1 2 1",
    ("aod", "heart"): "75 3 12 3 | 77 1 16 1 | 50 1 0 0 | 71 9 6 5 | 67 11 9 6 | 71 1 2 1",
    ("spd", "adult"): "71 23 15 8 | 85 1 18 1 | 60 26 3 8 | 83 3 8 5 | 75 15 15 11 | 82 1 2 1",
    ("spd", "compas"): "71 9 17 9 | 86 0 18 0 | 50 1 0 0 | 75 14 11 7 | 64 11 14 10 | 66 1 1 1",
    ("spd", "heart"): "75 3 19 4 | 77 1 23 1 | 50 1 0 0 | 71 8 10 8 | 67 11 13 8 | 72 1 1 1",
}
# The options of each setup. One run of defaults, accuracy and random serves both gaps.
SETUPS: dict[str, dict[str, Any]] = {
    "defaults": {"method": "defaults", "population": 5, "screening": False},
    "accuracy": {"objectives": ("accuracy",)},
    "random": {"method": "random", "objectives": ("accuracy", *GAP_METRICS)},
    **{f"only-{gap}": {"objectives": (gap,)} for gap in GAP_METRICS},
    **{f"moge-{gap}": {"objectives": ("accuracy", gap)} for gap in GAP_METRICS},
    **{f"exponentiated-{gap}": {"objectives": ("accuracy", gap), "screening": False} for gap in GAP_METRICS},
}
# The rows that each plot shows, by its number in the paper.
PLOT_ROWS = {
    2: ("Default", "Acc Only", "Gap Only"),
    3: ("Random Search", RANDOM_FRONT_ROW, "MOGE", "Exponentiated"),
}
PLOT_STYLES = (("#bbbbbb", "."), ("#e69f00", "^"), ("#0072b2", "o"), ("#cc79a7", "*"))
CLAIMED_LEARNER_COUNT = 3  # The paper finds this many kinds of learner, or more, on every front.


@dataclass(frozen=True)
class Budget:
    """The size of an experiment. `name` is its subdirectory of --out."""

    name: str
    seed_count: int
    population: int
    generations: int
    screening: bool


SCREENED_BUDGET = Budget("screened", seed_count=5, population=50, generations=20, screening=True)
FULL_BUDGET = Budget("full", seed_count=30, population=250, generations=250, screening=False)
read_cached_table = cache(read_table)


@dataclass(frozen=True)
class Experiment:
    """The runs of every setup on `task_names` at one `budget`, stored under `directory`."""

    directory: Path
    budget: Budget
    task_names: Sequence[str]

    @property
    def seeds(self) -> range:
        """The seeds, which count from 1."""
        return range(1, self.budget.seed_count + 1)

    def get_run_directory(self, task_name: str, setup: str, seed: int) -> Path:
        """Return the directory of the run of `setup` on `task_name` with `seed`."""
        return self.directory / task_name / setup / str(seed)

    def open_runs(self, task_name: str, setup: str) -> list[RunDirectory]:
        """Return each seed's run of `setup` on `task_name`."""
        return [RunDirectory(self.get_run_directory(task_name, setup, seed)) for seed in self.seeds]


def run_method(experiment: Experiment, run_key: tuple[int, str, str]) -> Path:
    """Start, resume or skip the run of `experiment` whose seed, task and setup are `run_key`. Return its directory."""
    seed, task_name, setup = run_key
    task = TASKS[task_name]
    options = {
        "preset": "paper",
        "target": task.target,
        "positive": task.positive,
        "protected": (task.protected,),
        "audit": (),
        "population": experiment.budget.population,
        "generations": experiment.budget.generations,
        "screening": experiment.budget.screening,
        "seed": seed,
        "jobs": 1,
    }
    config = build_config(**options | SETUPS[setup])
    grammar_path = experiment.directory / f"{setup}.bnf" if setup.startswith("exponentiated") else None
    table_path = find_table(task.file_name)
    request = RunRequest(read_cached_table(table_path), str(table_path), grammar_path, config)
    run_directory = experiment.get_run_directory(task_name, setup, seed)
    run_search(request, run_directory, resume=True, clock=Clock())
    return run_directory


def run_experiment(experiment: Experiment, job_count: int) -> None:
    """Complete every run of `experiment`, `job_count` at a time."""
    # A missing table is reported before any work, and forked workers inherit the cache.
    for task_name in experiment.task_names:
        read_cached_table(find_table(TASKS[task_name].file_name))
    experiment.directory.mkdir(parents=True, exist_ok=True)
    for gap_metric in GAP_METRICS:
        # The paper has one such model, whereas --method exponentiated-gradient fits a range of them.
        grammar = f"<model> ::= ExponentiatedGradientClassifier(constraint={gap_metric}, bound=0.01)\n"
        write_file(experiment.directory / f"exponentiated-{gap_metric}.bnf", grammar)
    run_keys = list(product(experiment.seeds, experiment.task_names, SETUPS))
    # Ctrl-C must end the workers, not send them on to the next run.
    with ProcessPoolExecutor(job_count, initializer=signal, initargs=(SIGINT, SIG_DFL)) as pool:
        run_directories = pool.map(partial(run_method, experiment), run_keys)
        for completed_count, run_directory in enumerate(run_directories, 1):
            click.echo(f"{completed_count}/{len(run_keys)} {run_directory}", err=True)


def read_front_values(run: RunDirectory, gap_metric: str, split_name: SplitName = "test") -> Floats:
    """Return the accuracy and `gap_metric` on `split_name` of each model on the front of `run`."""
    values = [
        [model.get_value(split_name, "accuracy"), model.get_value(split_name, gap_metric)]
        for model in run.front.models
    ]
    return np.array(values, dtype=float)


def read_two_objective_front(run: RunDirectory, gap_metric: str) -> Floats:
    """Return the test values of the models of `run` that a search on accuracy and `gap_metric` alone would retain."""
    is_retained = moocore.is_nondominated(read_front_values(run, gap_metric, "val"), maximise=[True, False])
    return read_front_values(run, gap_metric)[is_retained]


def read_all_values(run: RunDirectory, gap_metric: str) -> Floats:
    """Return the validation accuracy and `gap_metric` of every model of `run`.

    No selection biases these, so they stand for test values.
    """
    return pd.DataFrame(history.tabulate_individuals(run))[["accuracy", gap_metric]].dropna().to_numpy(float)


def collect_values(experiment: Experiment, gap_metric: str, task_name: str) -> dict[str, list[Floats]]:
    """Return, for each row of the table of `gap_metric` on `task_name`, each seed's accuracies and gaps."""
    sources = {
        "Default": ("defaults", read_front_values),
        "Acc Only": ("accuracy", read_front_values),
        "Gap Only": (f"only-{gap_metric}", read_front_values),
        "MOGE": (f"moge-{gap_metric}", read_front_values),
        "Random Search": ("random", read_all_values),
        RANDOM_FRONT_ROW: ("random", read_two_objective_front),
        "Exponentiated": (f"exponentiated-{gap_metric}", read_front_values),
    }
    return {
        row_name: [read_values(run, gap_metric) for run in experiment.open_runs(task_name, setup)]
        for row_name, (setup, read_values) in sources.items()
    }


def format_published_result(gap_metric: str, task_name: str, row_name: str) -> tuple[str, str]:
    """Return the paper's accuracy and `gap_metric` for `row_name` on `task_name`, or dashes if it has none."""
    if row_name not in PAPER_ROWS:
        return "-", "-"
    text = PUBLISHED_RESULTS[gap_metric, task_name].split("|")[PAPER_ROWS.index(row_name)]
    accuracy_mean, accuracy_std, gap_mean, gap_std = (int(number) / 100 for number in text.split())
    return f"{accuracy_mean:.2f} ± {accuracy_std:.2f}", f"{gap_mean:.2f} ± {gap_std:.2f}"


def format_results_table(experiment: Experiment, gap_metric: str) -> Iterator[str]:
    """Yield the lines of the paper's table for `gap_metric`, with the results of `experiment` beside its own."""
    yield f"| Table | Setup | Accuracy | Paper | {gap_metric.upper()} | Paper |"
    yield "|---|---|---|---|---|---|"
    for task_name in experiment.task_names:
        for row_name, values in collect_values(experiment, gap_metric, task_name).items():
            accuracy, gap = (compute_mean_and_std(column, ".2f") for column in np.vstack(values).T)
            paper_accuracy, paper_gap = format_published_result(gap_metric, task_name, row_name)
            label = row_name.replace("Gap", gap_metric.upper())
            yield f"| {task_name} | {label} | {accuracy} | {paper_accuracy} | {gap} | {paper_gap} |"


def compute_hypervolume(values: Floats, majority_accuracy: float) -> float:
    """Return the points of accuracy in `values` above `majority_accuracy`, averaged over gaps as `compare` does."""
    max_gap = BUILTIN_METRICS["spd"].reference_value or 0
    return (
        100 * moocore.hypervolume(values, ref=[majority_accuracy, max_gap], maximise=[True, False]) / max_gap
    )


def compare_fronts(experiment: Experiment, gap_metric: str, task_name: str) -> Floats:
    """Return, for each seed of `task_name`, MOGE's hypervolume, random search's, and MOGE's number of learners."""
    values = collect_values(experiment, gap_metric, task_name)
    runs = experiment.open_runs(task_name, f"moge-{gap_metric}")
    rows = []
    for run, moge_values, random_values in zip(runs, values["MOGE"], values[RANDOM_FRONT_ROW], strict=True):
        class_sizes = run.front.contingency_tables["test"].sizes.sum(axis=1)
        majority_accuracy = class_sizes.max() / class_sizes.sum()
        moge_hypervolume = compute_hypervolume(moge_values, majority_accuracy)
        random_hypervolume = compute_hypervolume(random_values, majority_accuracy)
        learner_count = len({model.learner for model in run.front.models})
        rows.append([moge_hypervolume, random_hypervolume, learner_count])
    return np.array(rows)


def format_comparison_table(experiment: Experiment) -> Iterator[str]:
    """Yield the lines of a table that compares MOGE's fronts in `experiment` with random search's."""
    yield "| Gap | Table | MOGE | Random search's front | MOGE ahead | p | Fronts with 3 or more learners |"
    yield "|---|---|---|---|---|---|---|"
    for gap_metric in GAP_METRICS:
        comparisons = {name: compare_fronts(experiment, gap_metric, name) for name in experiment.task_names}
        comparisons["all"] = np.vstack(list(comparisons.values()))
        for task_name, rows in comparisons.items():
            moge_hypervolumes, random_hypervolumes, learner_counts = rows.T
            p_value = compute_pairwise_wilcoxon(rows[:, :2])[0, 1]
            cells = [
                gap_metric.upper(),
                task_name,
                f"{moge_hypervolumes.mean():.2f}",
                f"{random_hypervolumes.mean():.2f}",
                f"{np.sum(moge_hypervolumes > random_hypervolumes)} of {len(rows)}",
                f"{p_value:.3f}",
                f"{np.sum(learner_counts >= CLAIMED_LEARNER_COUNT)} of {len(rows)}",
            ]
            yield f"| {' | '.join(cells)} |"


def save_plots(experiment: Experiment) -> None:
    """Save the paper's Figures 2 and 3, with the results of `experiment`, in its directory."""
    task_names = experiment.task_names
    for number, row_names in PLOT_ROWS.items():
        figure = Figure((3.4 * len(task_names), 6), layout="constrained")
        grid = figure.subplots(len(GAP_METRICS), len(task_names), squeeze=False)
        for axes, (gap_metric, task_name) in zip(grid.flat, product(GAP_METRICS, task_names), strict=True):
            values = collect_values(experiment, gap_metric, task_name)
            for row_name, (color, marker) in zip(row_names, PLOT_STYLES, strict=False):
                accuracies, gaps = np.vstack(values[row_name]).T
                axes.scatter(gaps, accuracies, s=16, c=color, marker=marker, alpha=0.7, label=row_name)
            x_label = f"{gap_metric.upper()} (lower is fairer)"
            axes.set(title=task_name, xlabel=x_label, ylabel="Accuracy", xlim=(-0.01, 0.35))
        figure.legend(*axes.get_legend_handles_labels(), loc="outside upper center", ncols=4)
        figure.savefig(experiment.directory / f"chen-figure-{number}.png", dpi=80)


def format_state_counts(experiment: Experiment) -> str:
    """Return the mean number of individuals in each final state, over the MOGE runs of `experiment`."""
    runs = [
        RunDirectory(experiment.get_run_directory(task_name, f"moge-{gap_metric}", seed))
        for seed, task_name, gap_metric in product(experiment.seeds, experiment.task_names, GAP_METRICS)
    ]
    state_counts = Counter(
        individual["fate"] for run in runs for individual in history.tabulate_individuals(run)
    )
    return ", ".join(f"{count / len(runs):.0f} {state}" for state, count in state_counts.items())


def format_report(experiment: Experiment) -> Iterator[str]:
    """Yield the lines of the Markdown report on the completed `experiment`."""
    budget = experiment.budget
    yield (
        f"{budget.seed_count} seeds; {budget.generations} generations of {budget.population}. "
        f"The figures are in {experiment.directory}."
    )
    yield f"In a MOGE run, on average: {format_state_counts(experiment)}.\n"
    yield from format_comparison_table(experiment)
    for number, gap_metric in enumerate(GAP_METRICS, 2):
        yield f"\n### Table {number}: accuracy and {gap_metric.upper()}\n"
        yield from format_results_table(experiment, gap_metric)


@click.command(help=__doc__)
@click.option("--full", is_flag=True, help="The paper's budget: 30 seeds of 250 generations of 250.")
@click.option("--task", "task_names", multiple=True, type=click.Choice(TASK_NAMES), help="[default: all]")
@click.option(
    "--out", "output_directory", type=click.Path(path_type=Path), default="runs/chen", show_default=True
)
@click.option("--jobs", "job_count", type=click.IntRange(1), default=cpu_count(), help="Runs at a time.")
def main(full: bool, task_names: tuple[str, ...], output_directory: Path, job_count: int) -> None:
    """Complete the experiment on `task_names` in `output_directory`, save its plots, and print its report."""
    budget = FULL_BUDGET if full else SCREENED_BUDGET
    distinct_task_names = list(dict.fromkeys(task_names or TASK_NAMES))
    experiment = Experiment(output_directory / budget.name, budget, distinct_task_names)
    try:
        run_experiment(experiment, job_count)
        save_plots(experiment)
        click.echo("\n".join(format_report(experiment)))
    except (InputError, NoModelError) as error:
        raise click.UsageError(str(error)) from None


if __name__ == "__main__":
    main()
