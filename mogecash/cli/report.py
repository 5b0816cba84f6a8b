"""`mogecash report`: a run's page and figure, written again."""

from pathlib import Path

import click

from mogecash.cli import options


@click.command()
@click.argument("run", type=options.PATH)
def report(run: Path) -> None:
    """Write report.html and front.svg in the run directory. Neither the table nor the models are needed."""
    from mogecash.report.outputs import FRONT_PLOT_FILENAME, REPORT_FILENAME, write_report
    from mogecash.storage.run_directory import RunDirectory

    write_report(RunDirectory(run))
    click.echo(f"Wrote {run / REPORT_FILENAME} and {run / FRONT_PLOT_FILENAME}.")
