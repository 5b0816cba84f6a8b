"""Calls the commands of the installed mogecash in this process, which saves the time of its imports."""

from collections.abc import Collection, Mapping
from typing import Any

from click.testing import CliRunner, Result

from mogecash import InputError, NoModelError
from mogecash.cli import main

_FLAGS = {"random_state": "--seed", "n_jobs": "--jobs"}
_REFUSAL_EXIT_CODES = (2, 3)


class RefusalError(Exception):
    """A command exited with a message and the exit code 2 (bad input) or 3 (no model)."""


REFUSALS = (RefusalError, InputError, NoModelError)


def invoke_command(*arguments: Any, result_exit_codes: Collection[int] = (0,)) -> Result:
    """Run `mogecash` with `arguments`, and return the result if it exits with one of `result_exit_codes`.

    Raise RefusalError for a refusal, and propagate any other exception.
    """
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    if result.exit_code in result_exit_codes:
        return result
    message = f"{arguments[0]}: {result.stderr.rpartition('Error: ')[2].strip()}"
    if result.exit_code in _REFUSAL_EXIT_CODES and "Usage:" not in result.stderr:
        raise RefusalError(message)
    raise RuntimeError(f"Exit code {result.exit_code} from {message}")


def format_arguments(options: Mapping[str, Any]) -> list[str]:
    """Return the command-line arguments for `options`, which are spelled as `FairSearch` takes them."""
    arguments = []
    for name, value in options.items():
        flag = _get_flag(name)
        if value is True:
            arguments.append(flag)
        elif isinstance(value, Mapping):
            arguments += [f"{flag}={key}={_format_value(item)}" for key, item in value.items()]
        else:
            arguments.append(f"{flag}={_format_value(value)}")
    return arguments


def _format_value(value: Any) -> str:
    return ",".join(value) if isinstance(value, list) else str(value)


def _get_flag(option_name: str) -> str:
    return _FLAGS.get(option_name, f"--{option_name.replace('_', '-')}")
