"""The command line. Commands import what they need when they run, so that --help stays quick."""

import atexit
import errno
import gc
import importlib
import io
import sys
import warnings
from typing import Any

import click

from mogecash.utils.errors import InputError, NoModelError
from mogecash.utils.garbage_collection import GC_THRESHOLD
from mogecash.utils.text import escape_control_characters

_EXIT_FAILURE = 1
_EXIT_BAD_INPUT = 2
_EXIT_NO_MODEL = 3
EXIT_INTERRUPTED = 130
_COMMAND_SUMMARIES = {
    "init": "Write the Adult table and the grammars to start from.",
    "run": "Search for the best trade-offs between accuracy and fairness.",
    "pick": "Choose one model from a run's front.",
    "predict": "Apply saved models to a table.",
    "export": "Save one model as a single file.",
    "report": "Write a run's report again.",
    "audit": "Measure anyone's predictions by group and subgroup.",
    "compare": "Summarise and test runs across seeds and methods.",
    "history": "Write a run's individuals or generations as a table.",
    "grammar": "Check a grammar, or see what it yields.",
    "refit": "Fit saved models again, as after a library upgrade.",
}
_RESOURCE_HINTS = {
    errno.ENOSPC: "Free some space and try again; a run continues with --resume.",
    errno.EDQUOT: "Free some space and try again; a run continues with --resume.",
    errno.EFBIG: "Raise the limit on file size and try again; a run continues with --resume.",
}


def _configure_output_streams() -> None:
    """Write UTF-8 to files and pipes, as every --out file is, and escape what a terminal cannot encode."""
    for stream in sys.stdout, sys.stderr:
        if isinstance(stream, io.TextIOWrapper):
            encoding = stream.encoding if stream.isatty() else "utf-8"
            stream.reconfigure(encoding=encoding, errors="backslashreplace")


class _LazyGroup(click.Group):
    """Imports a command only when it is called, and turns each expected error into one message."""

    def main(self, *args: Any, **kwargs: Any) -> Any:
        """Configure the process, which a command owns, unlike the Python interface."""
        _configure_output_streams()
        with warnings.catch_warnings():
            if not sys.warnoptions:  # The libraries' warnings are addressed to programmers.
                warnings.simplefilter("ignore")
            return super().main(*args, **kwargs)

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMAND_SUMMARIES)

    def get_command(self, ctx: click.Context, name: str) -> click.Command | None:
        if name not in _COMMAND_SUMMARIES:
            return None
        return getattr(importlib.import_module(f"mogecash.cli.{name}"), name)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(_COMMAND_SUMMARIES.items()))

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise
        except (InputError, NoModelError, KeyboardInterrupt, MemoryError, OSError) as error:
            message, exit_code = _describe_error(error)
        click.echo("Error: " + "\n".join(map(escape_control_characters, message.split("\n"))), err=True)
        raise SystemExit(exit_code)


def _describe_error(error: BaseException) -> tuple[str, int]:
    """Return the message and the exit code for `error`."""
    if isinstance(error, InputError):
        return str(error), _EXIT_BAD_INPUT
    if isinstance(error, NoModelError):
        return str(error), _EXIT_NO_MODEL
    if isinstance(error, MemoryError):
        return "The memory ran out. Use fewer rows or columns, or fewer --jobs.", _EXIT_FAILURE
    if isinstance(error, OSError):
        cause = f"{error.filename or 'A file'}: {error.strerror}."
        if error.errno in _RESOURCE_HINTS:
            return f"{cause} {_RESOURCE_HINTS[error.errno]}", _EXIT_FAILURE
        return f"{cause} Check the path and its permissions.", _EXIT_BAD_INPUT
    return "Interrupted.", EXIT_INTERRUPTED


@click.group(
    cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110}
)
@click.version_option(package_name="mogecash")
def main() -> None:
    """Find the best trade-offs between accuracy and fairness for a table of data.

    Start with `mogecash init`, then `mogecash run --data adult.csv`. `mogecash COMMAND --help` lists the options
    of a command.
    """
    gc.set_threshold(GC_THRESHOLD)
    atexit.register(gc.freeze)  # Otherwise the interpreter scans every imported object at exit.
