"""`mogecash history`: the evolution of a run, as a table."""

from pathlib import Path

import click

from mogecash.cli import options
from mogecash.report.progress import ProgressDisplay
from mogecash.storage import history as history_tables
from mogecash.storage.files import translate_format_errors
from mogecash.storage.journal import JOURNAL_FILE
from mogecash.storage.outputs import check_output, write_output
from mogecash.storage.run_directory import RESTORE_HINT, RunDirectory
from mogecash.utils.errors import InputError
from mogecash.utils.text import format_csv


@click.command()
@click.argument("run", type=options.PATH)
@click.option(
    "--generations", is_flag=True, help="One row for each generation, with its population's statistics."
)
@click.option(
    "--test",
    is_flag=True,
    help="With --generations, refit each generation's front and add its test hypervolume.",
)
@click.option(
    "--data", type=options.PATH, metavar="FILE", help="For --test, the run's table, if it has moved."
)
@click.option(
    "--test-data",
    type=options.PATH,
    metavar="FILE",
    help="For --test, the run's test table, if it has moved.",
)
@options.plugins
@options.add_config_option("jobs", help="For --test, the worker processes.  [default: one for each core]")
@click.option(
    "--out", type=options.PATH, metavar="FILE", help="The CSV file to write.  [default: standard output]"
)
def history(
    run: Path,
    generations: bool,
    test: bool,
    data: Path | None,
    test_data: Path | None,
    plugins: tuple[str, ...],
    jobs: int | None,
    out: Path | None,
) -> None:
    """Write one row for each individual of the search in RUN: its genome, parents, configuration and results."""
    if test and not generations:
        raise InputError("--test adds a column to the table of generations. Add --generations.")
    for flag, value in {
        "--data": data,
        "--test-data": test_data,
        "--plugin": plugins,
        "--jobs": jobs,
    }.items():
        if value and not test:
            raise InputError(
                f"{flag} is used only with --test. Add --generations --test, or leave out {flag}."
            )
    run_directory = RunDirectory(run)
    with translate_format_errors(run / JOURNAL_FILE, RESTORE_HINT):
        build_rows = (
            history_tables.tabulate_generations if generations else history_tables.tabulate_individuals
        )
        rows = build_rows(run_directory)
    if out:
        check_output(out, [run], [run_directory.metadata.data])
    if test:
        from mogecash.workflows.generation_fronts import compute_test_hypervolumes

        with ProgressDisplay("Reading the table") as progress:
            hypervolumes = compute_test_hypervolumes(
                run_directory, data, test_data, plugins, jobs, progress.show_stage
            )
        for row in rows:
            row["test_hypervolume"] = hypervolumes.get(row["generation"])
    if out:
        write_output(out, format_csv(rows))
        click.echo(f"Wrote {len(rows):,} rows to {out}.", err=True)
    else:
        click.echo(format_csv(rows), nl=False)
