"""`mogecash run`: the search."""

import json
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

import click

from mogecash.cli import EXIT_INTERRUPTED, options
from mogecash.config.run_config import OPTIONS, Purpose
from mogecash.report.progress import ProgressDisplay
from mogecash.search.clock import Clock
from mogecash.utils.errors import InputError


@click.command(cls=options.GroupedCommand, headings=Purpose)
@options.table
@options.add_grouped_option(
    Purpose.SEARCH,
    "--grammar",
    type=options.PATH,
    metavar="FILE",
    help="The search space.  [default: the shipped cash.bnf]",
)
@options.add_config_options(*OPTIONS)
@options.add_grouped_option(
    Purpose.VALIDATION,
    "--test-data",
    type=options.PATH,
    metavar="FILE",
    help="Take the test rows from this table.",
)
@options.add_grouped_option(
    Purpose.BASICS,
    "--out",
    type=options.PATH,
    metavar="DIR",
    help="The run directory.  [default: a new one in runs/]",
)
@options.add_grouped_option(
    Purpose.SEARCH, "--resume", is_flag=True, help="Continue or extend the run in --out."
)
@options.as_json
def run(
    data: Path,
    header: bool | None,
    sheet: str | None,
    grammar: Path | None,
    test_data: Path | None,
    out: Path | None,
    resume: bool,
    as_json: bool,
    **config_values: Any,
) -> None:
    """Search for the best trade-offs between accuracy and fairness, and save them in a run directory.

    \b
    For example:
      mogecash run --data loans.csv --target status --positive repaid --protected sex,race
    """  # noqa: D301
    clock = Clock()  # Before the imports, since --time covers them.

    # On import, skops scans the loaded modules in order for each SciPy function. This order saves about a second.
    import scipy.special  # noqa: F401

    from mogecash.config.builder import resolve_config
    from mogecash.data.reading import read_table
    from mogecash.report.groups import explain_undefined_values
    from mogecash.report.incumbent import describe_alternatives
    from mogecash.report.outputs import write_report
    from mogecash.report.terminal import RunDisplay, show_front
    from mogecash.workflows.run import RunRequest, run_search

    if resume and out is None:
        raise InputError("--resume needs the run's directory. Give it with --out.")
    config = resolve_config(options.select_given_options(config_values))
    with ProgressDisplay("Reading the table") as setup_progress, RunDisplay(clock) as display:
        table = read_table(data, header, sheet)
        test_table = read_table(test_data, header) if test_data else None
        request = RunRequest(
            table, str(data), grammar, config, {"header": header, "sheet": sheet}, test_table, str(test_data)
        )
        destination = out or partial(_create_run_directory, data)
        setup_progress.show_stage("Choosing the types and roles of the columns")

        def show_setup(*setup: Any) -> None:
            setup_progress.close()
            display.show_setup(*setup)

        with _handle_stop_signals(clock):
            run_directory = run_search(request, destination, resume, clock, show_setup, display.show_progress)
            if run_directory.has_front:
                write_report(run_directory)
    if run_directory.has_front:
        front = run_directory.front
        if as_json:
            result = {
                "run": str(run_directory.path),
                "ending": run_directory.metadata.stop_reason,
                "front": front.to_rows(),
            }
            click.echo(json.dumps(result))
        else:
            show_front(run_directory, [*describe_alternatives(front), *explain_undefined_values(front)])
    if not run_directory.is_finished:
        click.echo(
            f"Interrupted. To continue, repeat the command with --out {run_directory.path} --resume", err=True
        )
        sys.exit(EXIT_INTERRUPTED)


def _create_run_directory(data_path: Path) -> Path:
    """Create a new directory in runs/, named after `data_path`. Creation claims the name among concurrent runs."""
    numbers = count(1)
    while True:
        path = Path("runs") / f"{data_path.name.split('.')[0] or 'run'}-{next(numbers)}"
        path.parent.mkdir(exist_ok=True)
        try:
            path.mkdir()
        except FileExistsError:
            continue
        return path


@contextmanager
def _handle_stop_signals(clock: Clock) -> Iterator[None]:
    """Let the first Ctrl-C or SIGTERM stop `clock`, so that the front is saved, and let a second abort."""

    def request_stop(*_: object) -> None:
        if clock.interrupted:
            raise KeyboardInterrupt
        clock.interrupted = True

    previous_handlers = {
        number: signal.signal(number, request_stop) for number in (signal.SIGINT, signal.SIGTERM)
    }
    try:
        yield
    finally:
        for number, handler in previous_handlers.items():
            signal.signal(number, handler)
