"""Command-line options that several scripts share."""

from collections.abc import Callable, Collection
from typing import Any

import click


def list_option(name: str, choices: Collection[str], default: str | None = None) -> Callable[[Any], Any]:
    """Return a click option `name` that takes some of `choices`, joined by commas: `default`, or else all."""
    choice_type = click.Choice(list(choices))

    def parse_choices(context: click.Context, option: click.Parameter, text: str) -> list[str]:
        return [choice_type.convert(value, option, context) for value in text.split(",")]

    return click.option(name, default=default or ",".join(choices), callback=parse_choices, show_default=True)
