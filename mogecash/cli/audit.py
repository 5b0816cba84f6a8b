"""`mogecash audit`: anyone's decisions, measured by group and subgroup."""

import json
import sys
from pathlib import Path
from typing import Any

import click

from mogecash.cli import options
from mogecash.config.run_config import OPTIONS, Purpose, RunConfig
from mogecash.report.progress import ProgressDisplay
from mogecash.utils.errors import InputError
from mogecash.utils.text import escape_control_characters

_EXIT_LIMIT_BROKEN = 3
_BASICS = "For a first audit"
_DECISIONS = "The decisions (give --predictions or --model)"
_LIMITS = "Limits and monitoring"


@click.command(
    cls=options.GroupedCommand,
    headings=[_BASICS, _DECISIONS, Purpose.GROUPS, _LIMITS, Purpose.COLUMNS, "Other"],
)
@options.add_table_options(required=True, heading=_BASICS)
@options.add_config_option(
    "target",
    heading=_BASICS,
    help="The column of outcomes, where they are known.  [default with --model: its own]",
)
@options.add_config_option(
    "positive",
    heading=_BASICS,
    help="The favourable label. It is needed unless the labels show which that is.",
)
@options.add_config_option(
    "protected", heading=_BASICS, help="The columns whose groups are compared, or tests such as 'age>=62'."
)
@options.add_config_option("audit", help="Columns that enter the tables and subgroups, but no gaps.")
@options.add_config_options(
    "group_probabilities", "reference", "intersections", "categorical", "numeric", "missing"
)
@options.add_grouped_option(
    _DECISIONS,
    "--predictions",
    metavar="COL",
    help="A column of decisions, as labels or as 0 and 1; or of scores, with --cutoff or --rate.",
)
@options.add_config_option("positive_decision", heading=_DECISIONS)
@options.add_grouped_option(
    _DECISIONS,
    "--cutoff",
    type=float,
    metavar="X",
    help="Scores of this or better get the favourable decision.",
)
@options.add_grouped_option(
    _DECISIONS,
    "--rate",
    type=click.FloatRange(0, 1),
    metavar="SHARE",
    help="This share of the rows, by score, gets the favourable decision.",
)
@options.add_grouped_option(_DECISIONS, "--lower-is-better", is_flag=True, help="The scores measure risk.")
@options.add_grouped_option(
    _DECISIONS,
    "--model",
    "model_path",
    type=options.PATH,
    metavar="RUN_OR_MODEL",
    help="A run directory or an exported model to apply, in place of --predictions.",
)
@options.add_grouped_option(
    _DECISIONS,
    "--model-id",
    metavar="ID",
    help="Which of a run's models.  [default: the one that `pick` gives]",
)
@options.add_config_option("weight")
@options.add_config_option(
    "group_by",
    heading=Purpose.COLUMNS,
    help="Rows that share this value are one person's, for the intervals.",
)
@options.add_config_option(
    "upper_bounds",
    heading=_LIMITS,
    help="Exit with 3 if a metric, or psi for drift, is clearly above this, as in spd=0.1.",
)
@options.add_config_option(
    "lower_bounds",
    heading=_LIMITS,
    help="Exit with 3 if a metric is clearly below this, as in impact_ratio=0.8.",
)
@options.add_grouped_option(
    _LIMITS,
    "--by",
    metavar="COL",
    help="Add a line for each value of this column, or for each month of a date.",
)
@options.add_config_option("cost", heading=_LIMITS)
@options.plugins
@options.as_json
def audit(data: Path, header: bool | None, sheet: str | None, as_json: bool, **values: Any) -> None:
    """Measure decisions by group and by intersection, and name the worst subgroup.

    \b
    For example:
      mogecash audit --data loans.csv --target status --protected race --predictions approved
    """  # noqa: D301
    from mogecash.data.groups import encode_periods
    from mogecash.data.reading import read_table
    from mogecash.metrics.plugins import load_metric_plugins
    from mogecash.report.audit import AuditReport
    from mogecash.workflows.audit import DecisionSource, check_audit_options, prepare_audit
    from mogecash.workflows.audit_limits import build_audit_limits, check_limit_inputs

    given_values = options.select_given_options(values)
    period_column = given_values.pop("by", None)
    audit_names = [name for name in given_values if name not in OPTIONS or name == "rate"]
    source = DecisionSource(**{name: given_values.pop(name) for name in audit_names})
    config = RunConfig(**given_values, metric_plugins=load_metric_plugins(given_values.get("plugins", ())))
    check_audit_options(config, source)
    limits = build_audit_limits(config)
    with ProgressDisplay("Reading the table") as progress:
        table = read_table(data, header, sheet)
        progress.show_stage("Applying the model" if source.model_path else "Reading the groups and decisions")
        prepared = prepare_audit(table, config, source)
        check_limit_inputs(limits, config, prepared.decisions)
        breakdown = None
        if period_column:
            period_name = prepared.table.find_column_name(period_column)
            breakdown = (period_name, *encode_periods(prepared.table[period_name], period_name))
        result = AuditReport.from_input(
            prepared.labels,
            prepared.decisions,
            breakdown,
            as_json,
            limits,
            config.metrics,
            progress.show_stage,
        )
    for note in [*result.list_notes(), *prepared.notes]:
        click.echo(escape_control_characters(note), err=True)
    if as_json:
        click.echo(json.dumps(result.to_dict()))
    else:
        result.print_tables()
    if any(check.status == "broken" for check in result.limit_checks):
        sys.exit(_EXIT_LIMIT_BROKEN)
    # A script must not take a limit that could not be checked for one that holds.
    for check in result.limit_checks:
        if check.status == "undefined":
            raise InputError(f"{check.format_sentence()} Give rows that define it, or leave the limit out.")
