"""`mogecash pick`: from a front to one model."""

from pathlib import Path

import click

from mogecash.cli import options
from mogecash.config.value_types import MetricBound
from mogecash.metrics.constraints import build_constraints
from mogecash.report.card import format_scorecard_lines
from mogecash.report.perverse_effects import format_effect_lines
from mogecash.selection import model_selection
from mogecash.storage.run_directory import RunDirectory
from mogecash.utils.text import escape_control_characters


@click.command()
@click.argument("run", type=options.PATH)
@options.add_config_options("upper_bounds", "lower_bounds")
@click.option(
    "--confidence",
    type=float,
    metavar="P",
    default=model_selection.DEFAULT_CONFIDENCE,
    show_default=True,
    help="How sure to be that the limits hold on new data; 0.5 goes by the estimate alone.",
)
@click.option(
    "--min-rows",
    type=click.IntRange(min=1),
    metavar="N",
    help="Leave groups with fewer rows out of the limits.",
)
def pick(
    run: Path,
    upper_bounds: tuple[MetricBound, ...] | None,
    lower_bounds: tuple[MetricBound, ...] | None,
    confidence: float,
    min_rows: int | None,
) -> None:
    """Print the id of the best model of the run directory RUN within the limits.

    With no limits it uses those that the run was given, or else takes the most balanced
    trade-off that keeps about the selection rate of the best model.
    A model in which a column acts against its effect on the outcome (a perverse effect) yields to one that has no
    such column and is as good within the noise.
    Test figures play no part.
    """
    run_directory = RunDirectory(run)
    limits = build_constraints(upper_bounds or (), lower_bounds or (), run_directory.front.registry)
    choice = model_selection.pick(
        run_directory.front, limits or run_directory.config.limits, confidence, min_rows
    )
    click.echo(escape_control_characters(f"Chose {choice.reason}."), err=True)
    for line in format_effect_lines(run_directory.front, choice.model):
        click.echo(escape_control_characters(line), err=True)
    for line in format_scorecard_lines(choice.model, run_directory.front):
        click.echo(line, err=True)
    click.echo(choice.model.id)
