"""Score the search's sampler on YAHPO Gym's fair_super surrogate. The last line is its speed-up over random search.

    python scripts/benchmarks/optimizer.py SHARED_DIRECTORY

SHARED_DIRECTORY holds optimizer_benchmark.py and the surrogate in data/yahpo, which are not part of this project.
"""

import sys
from functools import partial
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

import click
import numpy as np
from threadpoolctl import threadpool_limits

from mogecash.config.run_config import RunConfig
from mogecash.evolution.sampler import EvaluatedIndividual, NSGA2Sampler
from mogecash.evolution.surrogate_sampler import SurrogateSampler
from mogecash.grammar import read_grammar


def run_sampler(benchmark: ModuleType, uses_surrogate: bool, objective: Any, seed: int) -> None:
    """Spend the evaluations of `benchmark` on `objective`, with the default settings of evolution and `seed`."""
    arguments = (read_grammar(benchmark.GRAMMAR_PATH), np.random.default_rng(seed), RunConfig.population)
    reference_point = np.array(objective.reference_point)
    sampler = SurrogateSampler(*arguments, reference_point) if uses_surrogate else NSGA2Sampler(*arguments)
    later_batch_count = (benchmark.EVALUATION_COUNT - RunConfig.population) // benchmark.BATCH_SIZE
    for batch_size in [RunConfig.population] + [benchmark.BATCH_SIZE] * later_batch_count:
        individuals = sampler.ask(batch_size)
        losses = objective([individual.derivation.phenotype for individual in individuals])
        sampler.tell(list(map(EvaluatedIndividual, individuals, losses)))
        if uses_surrogate:
            for individual, individual_losses in zip(individuals, losses, strict=True):
                sampler.observe(individual, individual_losses[None])


@click.command(help=__doc__)
@click.argument("shared_directory", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--seeds", "seed_count", default=10, show_default=True)
@click.option("--surrogate/--no-surrogate", "uses_surrogate", default=True, help="Without it, plain NSGA-II.")
def main(shared_directory: Path, seed_count: int, uses_surrogate: bool) -> None:
    """Print the speed-up on each problem, and then their geometric mean."""
    if not (shared_directory / "optimizer_benchmark.py").exists():
        raise click.ClickException(
            f"{shared_directory} has no optimizer_benchmark.py. Give the directory that has."
        )
    sys.path.insert(0, str(shared_directory))
    benchmark = import_module("optimizer_benchmark")
    with threadpool_limits(1):
        speedups = benchmark.score_optimizer(partial(run_sampler, benchmark, uses_surrogate), seed_count)
    mean_speedup = speedups.pop("all")
    for problem, speedup in speedups.items():
        click.echo(f"{problem}: {speedup:.1f}")
    click.echo(f"{mean_speedup:.1f}")


if __name__ == "__main__":
    main()
