"""Switch off one heuristic of the search, and compare the fronts and the CPU times, seed by seed.

    python scripts/benchmarks/ablate.py averaging --seeds 15

Each search gets random rows of a table, with a grammar to which the heuristic applies. The referee scores its front
on all the other rows.
"""

import math
import os
import sys
from collections.abc import Sequence
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple
from unittest.mock import patch

import click
import numpy as np

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from datasets.locations import require_tables
from datasets.planted_ratios import PLANTED_RATIOS
from datasets.tasks import TASKS, Task

from benchmarks import referee
from benchmarks.trials import format_mean_and_error
from mogecash import FairSearch
from mogecash.data.table import Table
from mogecash.examples import GRAMMAR_DIRECTORY
from mogecash.search.samplers.features import FeatureSampler
from mogecash.storage.model_files import load_models
from mogecash.storage.run_directory import RunDirectory

FIRST_SEED = 10


class Ablation(NamedTuple):
    """The `replacement` for the name at `dotted_path` that disables a heuristic, and the searches that test it."""

    dotted_path: str
    replacement: object
    grammar_name: str = "cash.bnf"
    tasks: Sequence[Task] = (TASKS["adult"], TASKS["heart"])
    row_count: int = 3000
    generation_count: int = 3
    mode: str = "blind"


class TrialResult(NamedTuple):
    """A search's front `score` on new rows, its validation `hypervolume`, both in points, and its CPU `seconds`."""

    score: float
    hypervolume: float
    seconds: float


ABLATIONS = {
    "floor": Ablation("mogecash.metrics.shrinkage.GAP_FLOOR", 0, generation_count=1),
    "averaging": Ablation("mogecash.search.ensembles.ROUND_COUNT", 0, generation_count=1),
    "budget": Ablation(
        "mogecash.search.screening.compute_allowance", lambda *_: 1e9, "paper.bnf", row_count=1500
    ),
    "sample": Ablation("mogecash.search.runner.select_sample", lambda *_: None, row_count=16_000),
    "surrogate": Ablation("mogecash.evolution.surrogate_sampler.MIN_OBSERVATIONS", math.inf),
    "redirection": Ablation("mogecash.search.samplers.prior.REDIRECTION_PROBABILITY", 0),
    "warm-start": Ablation("mogecash.search.samplers.warm_start.find_warm_start", lambda *_: ([], False)),
    "subsets": Ablation(
        "mogecash.search.assembly.KEEP_COLUMNS_STEP", None, generation_count=2, mode="neutral"
    ),
    "feature-evolution": Ablation(
        "mogecash.search.assembly.FeatureSampler",
        lambda factory, cross_validator, rng, _, stop: FeatureSampler(
            factory, cross_validator, rng, False, stop
        ),
        "features.bnf",
        (PLANTED_RATIOS,),
        generation_count=1,
    ),
}


def read_cpu_seconds() -> float:
    """Return the CPU time of this process and of its workers that have ended."""
    times = os.times()
    return times.user + times.system + times.children_user + times.children_system


def run_trial(ablation: Ablation, task: Task, gap_metric: str, seed: int) -> TrialResult:
    """Search a sample of `task` for accuracy and `gap_metric`, with the settings of `ablation` and `seed`."""
    train_table, test_table = referee.split_sample(task, ablation.row_count, seed)
    with TemporaryDirectory() as run_directory:
        search = FairSearch(
            grammar=GRAMMAR_DIRECTORY / ablation.grammar_name,
            mode=ablation.mode,
            objectives=["accuracy", gap_metric],
            positive=task.positive,
            audit=[],
            test_size=0,
            generations=ablation.generation_count,
            random_state=seed,
            n_jobs=1,
            out=run_directory,
        )
        start_time = read_cpu_seconds()
        search.fit(train_table.drop(columns=task.target), train_table[task.target], task.protected)
        seconds = read_cpu_seconds() - start_time
        model_ids = referee.select_model_ids(search.front_, gap_metric)
        margins, _ = load_models(Path(run_directory)).decision_function(
            Table.from_frame(test_table), model_ids
        )
        progress = RunDirectory(Path(run_directory)).read_progress()
    labels, groups = referee.encode_labels_and_groups(task, test_table)
    score = referee.compute_front_score(margins > 0, labels, groups, gap_metric)
    return TrialResult(score, 100 * progress[max(progress)].hypervolume, seconds)


@click.command(help=__doc__)
@click.argument("heuristic", type=click.Choice(list(ABLATIONS)))
@click.option("--seeds", "seed_count", default=15, show_default=True)
def main(heuristic: str, seed_count: int) -> None:
    """Print what `heuristic` gains and the time that it saves, over `seed_count` seeds."""
    ablation = ABLATIONS[heuristic]
    require_tables(task.file_name for task in ablation.tasks if task.file_name)
    seeds = range(FIRST_SEED, FIRST_SEED + seed_count)
    pairs = []
    for seed, task, gap_metric in product(seeds, ablation.tasks, referee.GAP_METRICS):
        arguments = (ablation, task, gap_metric, seed)
        enabled_result = run_trial(*arguments)
        with patch(ablation.dotted_path, ablation.replacement):
            pairs.append([enabled_result, run_trial(*arguments)])
        click.echo(f"{seed} {task.file_name} {gap_metric} {np.round(pairs[-1], 2).tolist()}", err=True)

    enabled, disabled = (TrialResult(*columns) for columns in np.moveaxis(pairs, 0, -1))
    click.echo(
        f"In {len(pairs)} pairs, {heuristic} gains {format_mean_and_error(enabled.score - disabled.score, 2)} "
        f"on new rows and {format_mean_and_error(enabled.hypervolume - disabled.hypervolume, 2)} in validation, "
        f"and saves {1 - np.sum(enabled.seconds) / np.sum(disabled.seconds):.0%} of the time."
    )


if __name__ == "__main__":
    main()
