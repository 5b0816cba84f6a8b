"""Repeat the experiment of La Cava and Moore (2020). docs/reproductions.md has the method."""

import json
import sys
from collections.abc import Mapping
from itertools import product
from pathlib import Path

import click
import pandas as pd
from joblib import Parallel, delayed

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from reproductions.lacava_moore import plots, summaries
from reproductions.lacava_moore.trials import METHODS, read_table, run_trial


def summarize_trials(trial_paths: Mapping[tuple[int, str, str], Path], plot_directory: Path) -> str:
    """Write the CSV files and plots to `plot_directory`, and return the report.

    `trial_paths` has the result file of each seed, table and method.
    """
    trials = {key: json.loads(path.read_text(encoding="utf-8")) for key, path in trial_paths.items()}
    index = pd.MultiIndex.from_tuples(trials, names=["seed", "table", "method"])
    results = pd.DataFrame([trial["measures"] for trial in trials.values()], index)
    medians = summaries.compute_medians(results)
    medians.to_csv(plot_directory / "lacava-moore-medians.csv", float_format="%.4f")
    tests = summaries.compute_pairwise_tests(results)
    tests.to_csv(plot_directory / "lacava-moore-tests.csv", float_format="%.3g")

    # The plotted fronts are always the first seed's, so that they are not selected by their results.
    model_metrics = {
        (table_name, method): pd.DataFrame(trial["models"])
        for (seed, table_name, method), trial in trials.items()
        if seed == 0
    }
    plots_by_name = {
        "hypervolumes": plots.plot_hypervolumes(results, medians),
        "ranks": plots.plot_ranks(results),
        "fronts": plots.plot_fronts(model_metrics),
    }
    for name, figure in plots_by_name.items():
        figure.savefig(plot_directory / f"lacava-moore-{name}.png", dpi=80)
    return summaries.format_report(results, medians, tests)


@click.command(help=__doc__, context_settings={"show_default": True})
@click.argument(
    "data_directory", metavar="FOLDER", type=click.Path(exists=True, file_okay=False, path_type=Path)
)
@click.option(
    "--out", "output_directory", type=click.Path(file_okay=False, path_type=Path), default="runs/lacava-moore"
)
@click.option("--seeds", "seed_count", type=click.IntRange(1), default=10)
@click.option("--population", type=click.IntRange(2), default=100)
@click.option("--generations", type=click.IntRange(1), default=100, help="Also GerryFair's rounds.")
@click.option("--jobs", "job_count", type=click.IntRange(1), help="Processes.  [default: one for each core]")
@click.option(
    "--figures",
    "plot_directory",
    type=click.Path(file_okay=False, path_type=Path),
    help="The directory for the plots and the CSV files.  [default: --out]",
)
def main(
    data_directory: Path,
    output_directory: Path,
    plot_directory: Path | None,
    seed_count: int,
    population: int,
    generations: int,
    job_count: int | None,
) -> None:
    """Run the trials on the tables in `data_directory` that `output_directory` lacks, and summarize them all."""
    role_paths = data_directory.glob("*_protected.csv")
    table_names = sorted(path.name.removesuffix("_protected.csv") for path in role_paths)
    if not table_names:
        raise click.UsageError(
            f"{data_directory} has no *_protected.csv. Give GerryFair's dataset directory."
        )
    tables = {name: read_table(data_directory, name) for name in table_names}
    plot_directory = plot_directory or output_directory
    for directory in (output_directory, plot_directory):
        directory.mkdir(parents=True, exist_ok=True)
    trial_paths = {
        (seed, name, method): output_directory / f"{name}_{method}_{population}x{generations}_seed{seed}.json"
        for seed, name, method in product(range(seed_count), table_names, METHODS)
    }
    Parallel(job_count or -1, verbose=5)(
        delayed(run_trial)(tables[name], method, seed, population, generations, path)
        for (seed, name, method), path in trial_paths.items()
        if not path.exists()
    )
    click.echo(summarize_trials(trial_paths, plot_directory))


if __name__ == "__main__":
    main()
