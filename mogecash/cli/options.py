"""Options that several commands share. Those of a run are generated from their declarations in RunConfig."""

from collections.abc import Callable, Iterable
from functools import reduce
from pathlib import Path
from typing import Any

import click

from mogecash.config.run_config import OPTIONS, Purpose, RunConfig, parse_option

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]
PATH = click.Path(path_type=Path)
_USAGE_WIDTH = 26
ROLE_OPTIONS = (
    "target", "positive", "protected", "group_probabilities", "reference", "intersections", "audit", "drop", "keep",
    "categorical", "numeric", "missing", "group_by", "weight", "incumbent", "positive_decision",
)  # fmt: skip


class GroupedOption(click.Option):
    """An option that a GroupedCommand lists under `heading`."""

    def __init__(self, *args: Any, heading: str, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.heading = heading


class GroupedCommand(click.Command):
    """A command whose help lists its options under `headings`. The last also takes those that have none of them."""

    def __init__(self, *args: Any, headings: Iterable[str], **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._headings = list(headings)

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        """Write a section to `formatter` for each heading."""
        records_by_heading: dict[str, list[tuple[str, str]]] = {heading: [] for heading in self._headings}
        other_records = records_by_heading[self._headings[-1]]
        for parameter in self.get_params(ctx):
            if record := parameter.get_help_record(ctx):
                records_by_heading.get(getattr(parameter, "heading", ""), other_records).append(record)
        for heading, records in records_by_heading.items():
            with formatter.section(heading):
                # The padding aligns the sections with each other.
                padded_records = [(usage.ljust(_USAGE_WIDTH), text) for usage, text in records]
                formatter.write_dl(padded_records, col_max=_USAGE_WIDTH)


def add_grouped_option(heading: str, *declarations: str, **attributes: Any) -> Decorator:
    """Return a decorator that adds the option of click's `declarations` and `attributes`, under `heading`."""
    return click.option(*declarations, cls=GroupedOption, heading=heading, **attributes)


def combine_decorators(*decorators: Decorator) -> Decorator:
    """Return one decorator that applies `decorators` as if they were written in this order."""
    return lambda command: reduce(
        lambda decorated, decorator: decorator(decorated), reversed(decorators), command
    )


def add_table_options(required: bool, heading: str = Purpose.BASICS) -> Decorator:
    """Return a decorator that adds --data under `heading`, which may be `required`, and the options for reading it."""
    file_types = "CSV, Parquet, xlsx or ARFF; plain, gzipped or zipped"
    return combine_decorators(
        add_grouped_option(
            heading, "--data", type=PATH, metavar="FILE", required=required, help=f"The table: {file_types}."
        ),
        add_grouped_option(
            Purpose.COLUMNS,
            "--header/--no-header",
            default=None,
            help="Whether a row holds the column names.  [default: detected]",
        ),
        add_grouped_option(
            Purpose.COLUMNS,
            "--sheet",
            metavar="NAME",
            help="The workbook's sheet.  [default: the visible table]",
        ),
    )


def add_config_option(name: str, **overrides: Any) -> Decorator:
    """Return a decorator that adds the option for the field `name` of RunConfig, with click's `overrides`.

    The command receives the typed value, or None if the option was not given.
    """
    option = OPTIONS[name]
    value_type = option.value_type

    def parse_arguments(_context: click.Context, _parameter: click.Parameter, value: Any) -> Any:
        if value_type.is_repeatable and not value:
            return None
        return parse_option(name, ",".join(value) if value_type.is_comma_separated else value)

    declaration = option.flag
    attributes: dict[str, Any] = {"heading": option.purpose, "help": option.help, "callback": parse_arguments}
    if value_type.argument_type is bool:
        attributes |= {"is_flag": True, "default": None}
        if getattr(RunConfig, name):
            declaration += option.flag.replace("--", "/--no-")
    else:
        argument_type = PATH if value_type.argument_type is Path else value_type.argument_type
        attributes |= {"type": argument_type, "metavar": option.metavar, "multiple": value_type.is_repeatable}
    return click.option(declaration, name, cls=GroupedOption, **attributes | overrides)


def add_config_options(*names: str, **overrides: Any) -> Decorator:
    """Return a decorator that applies `add_config_option` for each of `names`, with `overrides`."""
    return combine_decorators(*(add_config_option(name, **overrides) for name in names))


def select_given_options(values: dict[str, Any]) -> dict[str, Any]:
    """Return those of a command's `values` that the user gave."""
    return {name: value for name, value in values.items() if value is not None}


table = add_table_options(required=True)
plugins = click.option(
    OPTIONS["plugins"].flag,
    "plugins",
    multiple=True,
    metavar=OPTIONS["plugins"].metavar,
    help=OPTIONS["plugins"].help,
)
as_json = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
