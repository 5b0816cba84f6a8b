"""Configures Jinja for the files in templates/.

Templates receive only plain values, option fields of RunConfig, and classes of this package. A type checker cannot
see into a template, so this keeps a change to another package's class from breaking one unnoticed.
"""

from functools import cache
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from mogecash.utils.text import escape_control_characters

TEMPLATE_DIRECTORY = Path(__file__).with_name("templates")


@cache  # An environment keeps its compiled templates, and compiling takes longer than rendering.
def get_template_environment() -> Environment:
    """Return the environment. It escapes every value, and raises an error for an undefined name."""
    environment = Environment(
        loader=FileSystemLoader(TEMPLATE_DIRECTORY),
        autoescape=True,
        undefined=StrictUndefined,
        optimized=False,  # A command renders each template once, so the optimiser costs more than it saves.
    )
    environment.filters["printable"] = escape_control_characters
    environment.filters["thousands"] = "{:,}".format
    # `tojson` escapes <, > and &, so that no name can close the script element that holds it.
    environment.policies["json.dumps_kwargs"] = {"allow_nan": False}
    return environment
