"""Compare the search that stops by itself with one that has five times as many generations.

    python scripts/benchmarks/check_stopping.py --seeds 3 -- --grammar grammars/scorecard.bnf

Options after `--` go to `mogecash run`. The default tables are those on which no default was chosen. A validation
gain that the test rows do not share is overtuning.
"""

import sys
from collections.abc import Sequence
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

import click
import numpy as np

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from datasets.locations import find_table, require_tables
from datasets.tasks import HELD_OUT_TASKS, TASKS, Task

from benchmarks.options import list_option
from benchmarks.trials import format_mean_and_error, run_mogecash
from mogecash.evaluation.objectives import Objectives
from mogecash.storage.run_directory import RunDirectory

ALL_TASKS = HELD_OUT_TASKS | TASKS
GENERATION_FACTOR = 5


def measure_run(run_directory: Path) -> list[float]:
    """Return the validation and test hypervolumes of `run_directory` in points, its generations and its fits."""
    run = RunDirectory(run_directory)
    front = run.front
    objectives = Objectives(front.objectives, front.baseline_values)
    hypervolumes = []
    for split_name in "val", "test":
        values = [[model.get_value(split_name, name) for name in front.objectives] for model in front.models]
        losses = objectives.to_losses(np.array(values, float))
        hypervolumes.append(100 * objectives.compute_hypervolume(losses[np.isfinite(losses).all(axis=1)]))
    return [*hypervolumes, run.metadata.summary.generation, run.metadata.summary.fit_count]


def run_pair(task: Task, seed: int, run_options: Sequence[str]) -> list[list[float]]:
    """Return the measures of the default search of `task` with `seed` and `run_options`, and of the long one."""
    with TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        arguments = [
            "--data", str(find_table(task.file_name)), "--target", task.target, "--positive", task.positive,
            "--protected", task.protected, "--seed", str(seed), "--out", "run", *run_options,
        ]  # fmt: skip
        run_mogecash(directory, "run", *arguments)
        default_measures = measure_run(directory / "run")
        generation_count = GENERATION_FACTOR * default_measures[2]
        run_mogecash(directory, "run", *arguments, "--resume", "--generations", str(generation_count))
        return [default_measures, measure_run(directory / "run")]


@click.command(help=__doc__, context_settings={"show_default": True})
@list_option("--tasks", ALL_TASKS, ",".join(HELD_OUT_TASKS))
@click.option("--seeds", "seed_count", type=click.IntRange(1), default=3)
@click.argument("run_options", nargs=-1)
def main(tasks: list[str], seed_count: int, run_options: tuple[str, ...]) -> None:
    """Print the mean hypervolumes of both searches on `tasks`, and their paired differences."""
    require_tables(ALL_TASKS[task_name].file_name for task_name in tasks)
    # The runs start in a temporary directory, so a relative path would not be found.
    options = [str(Path(option).resolve()) if Path(option).is_file() else option for option in run_options]
    pairs = []
    for seed, task_name in product(range(seed_count), tasks):
        pairs.append(run_pair(ALL_TASKS[task_name], seed, options))
        click.echo(f"{task_name} {seed}: {np.round(pairs[-1], 2).tolist()}", err=True)
    default_measures, long_measures = np.moveaxis(pairs, 0, -1)
    names = "validation hypervolume", "test hypervolume", "generations", "fits"
    for name, default_values, long_values in zip(names, default_measures, long_measures, strict=True):
        gain = format_mean_and_error(long_values - default_values, 2)
        click.echo(f"{name}: {default_values.mean():.2f} by default; the long search adds {gain}")


if __name__ == "__main__":
    main()
