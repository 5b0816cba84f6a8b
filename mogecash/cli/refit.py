"""`mogecash refit`: rebuild saved models with the libraries that are installed now."""

from pathlib import Path

import click

from mogecash.cli import options
from mogecash.report.progress import ProgressDisplay


@click.command()
@click.argument("source", type=options.PATH, metavar="RUN_OR_MODEL")
@options.table
@options.plugins
def refit(source: Path, data: Path, header: bool | None, sheet: str | None, plugins: tuple[str, ...]) -> None:
    """Fit saved models again, in place, from their recorded configurations and the original table.

    RUN_OR_MODEL is a run directory, or a .skops file that `export` wrote. --data is the table that the run was given.
    """
    from mogecash.data.reading import read_table
    from mogecash.workflows import refit as refit_workflow

    with ProgressDisplay("Reading the table") as progress:
        table = read_table(data, header, sheet)
        model_count = refit_workflow.refit_models(source, table, plugins, progress.show_stage)
    noun = "model" if model_count == 1 else "models"
    click.echo(f"Fitted {model_count} {noun} again in {source}.")
