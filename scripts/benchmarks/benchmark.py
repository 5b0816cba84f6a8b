"""Measure mogecash's speed and memory, each ratio side by side in one run. Use an idle machine.

    python scripts/benchmarks/benchmark.py [SECTION...] [--against OTHER/bin/mogecash]

It reads the tables adult, german, compas, heart_full and bank_semicolon, which scripts/datasets/fetch_tables.py
gets. Prints Markdown. docs/speed.md gives the method.
"""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import click

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from datasets.locations import require_tables

from benchmarks.speed import commands, defaults, scale, throughput
from benchmarks.speed.environment import (
    BANK_FILE,
    COMPAS_FILE,
    GERMAN_FILE,
    HEART_FULL_FILE,
    BenchmarkEnvironment,
)

SECTIONS = {
    "default": defaults.measure_default_time,
    "default-score": defaults.measure_default_score,
    "first-run": defaults.measure_first_run,
    "paper": throughput.compare_paper_preset,
    "throughput": throughput.compare_with_stock_fits,
    "full-budget": throughput.measure_full_budget,
    "score": throughput.measure_screening_score,
    "workers": throughput.measure_two_workers,
    "many-workers": throughput.estimate_many_workers,
    "many-groups": scale.measure_many_groups,
    "wide": scale.measure_wide_table,
    "rows": scale.measure_row_scaling,
    "huge": scale.measure_huge_tables,
    "start": commands.measure_startup,
    "commands": commands.measure_commands,
    "one-row": commands.measure_row_latency,
    "small-commands": commands.measure_small_commands,
    "reasons": commands.measure_reasons,
    "applicants": commands.measure_applicant_commands,
}
REQUIRED_FILES = {
    "default": [GERMAN_FILE, COMPAS_FILE],
    "default-score": [GERMAN_FILE, COMPAS_FILE],
    "first-run": [GERMAN_FILE],
    "many-groups": [HEART_FULL_FILE],
    "rows": [HEART_FULL_FILE],
    "start": [GERMAN_FILE],
    "commands": [BANK_FILE, HEART_FULL_FILE],
}


@click.command(help=__doc__)
@click.argument("sections", nargs=-1, type=click.Choice(list(SECTIONS)))
@click.option(
    "--out",
    "output_directory",
    type=click.Path(resolve_path=True, path_type=Path),
    help="A new directory to keep the runs in.",
)
@click.option(
    "--against",
    "other_executable",
    type=click.Path(exists=True, dir_okay=False, executable=True, resolve_path=True, path_type=Path),
    help="Another release's `mogecash`, which the sections that compare releases then run too.",
)
@click.option(
    "--seeds",
    "seed_count",
    type=click.IntRange(1),
    default=3,
    show_default=True,
    help="For default, default-score and score.",
)
@click.option(
    "--genomes",
    "genome_count",
    type=click.IntRange(2),
    default=BenchmarkEnvironment.genome_count,
    show_default=True,
    help="For paper.",
)
def main(
    sections: tuple[str, ...],
    output_directory: Path | None,
    other_executable: Path | None,
    seed_count: int,
    genome_count: int,
) -> None:
    """Print a Markdown table for each of `sections`, or for every section if there are none."""
    if other_executable and other_executable.stem != "mogecash":  # The referee finds it on PATH by that name.
        raise click.BadParameter(
            f"Give an executable named `mogecash`, not {other_executable.name!r}.", param_hint="--against"
        )
    sections = sections or tuple(SECTIONS)
    for section in sections:
        require_tables(REQUIRED_FILES.get(section, ()))
    for section in sections:
        with TemporaryDirectory() as temporary_directory:
            working_directory = Path(output_directory or temporary_directory) / section
            working_directory.mkdir(parents=True)
            environment = BenchmarkEnvironment(
                working_directory, seed_count, other_executable, genome_count=genome_count
            )
            click.echo(f"\n## {section}\n\n| Measure | Result |\n|---|---|")
            for label, result in SECTIONS[section](environment):
                click.echo(f"| {label} | {result} |")


if __name__ == "__main__":
    main()
