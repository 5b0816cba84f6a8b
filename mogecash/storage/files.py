"""Atomic writes, JSON encoding, and the errors for missing or damaged files."""

import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from mogecash.utils.errors import InputError

FORMAT_VERSION = 4
FIRST_UNMIGRATED_FORMAT = 3  # Later formats only add keys, whose defaults mean the earlier behaviour.

JsonObject = dict[str, Any]
Number = int | float
"""In a schema, a number that keeps its type: a field of type `float` would read 1 as 1.0."""


def write_file(path: Path, content: str | bytes) -> None:
    """Replace `path` with `content` atomically, and keep its permissions."""
    content_bytes = content.encode() if isinstance(content, str) else content
    temporary_path = path.with_name(f".{path.name}.partial")
    try:
        temporary_path.unlink(missing_ok=True)
        with temporary_path.open("xb") as file:
            if path.is_file():
                shutil.copymode(path, temporary_path)
            file.write(content_bytes)
            file.flush()
            os.fsync(file.fileno())
        temporary_path.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        with suppress(OSError):
            temporary_path.unlink()


def to_json_object(stored: msgspec.Struct) -> JsonObject:
    """Return `stored` as plain data under its keys on disk."""
    return msgspec.to_builtins(stored, enc_hook=_convert_numpy_scalar)


def format_json(stored: msgspec.Struct, indent: int | None = None) -> str:
    """Return `stored` as JSON text, on one line unless `indent` is given."""
    # Unlike msgspec's encoder, this one rejects NaN, and can escape a file name that is not valid Unicode.
    return json.dumps(to_json_object(stored), indent=indent, allow_nan=False) + "\n"


def write_json(path: Path, stored: msgspec.Struct, indent: int | None = None) -> None:
    """Write `stored` to `path` as JSON, on one line unless `indent` is given."""
    write_file(path, format_json(stored, indent))


def read_json(path: Path, hint: str) -> JsonObject:
    """Return the JSON object in `path`, whose format this release must know. An error ends with `hint`."""
    try:
        content = json.loads(path.read_bytes())
    except (OSError, ValueError, RecursionError) as error:
        raise make_corrupt_file_error(path, error, hint) from None
    check_format(content, path)
    return content


def check_format(content: Any, path: Path) -> None:
    """Raise InputError unless `content`, which was read from `path`, has a format that this release reads."""
    format_version = content.get("format") if isinstance(content, dict) else None
    if format_version is None:
        raise InputError(f"{path} was not written by mogecash. Give a run directory or an exported model.")
    if format_version not in range(1, FORMAT_VERSION + 1):
        raise InputError(
            f"{path} has format {format_version!r}, and this release reads up to {FORMAT_VERSION}. Upgrade mogecash."
        )


def make_corrupt_file_error(path: Path, error: Exception, hint: str) -> InputError:
    """Return the error to show when reading `path` raised `error`. Its message ends with `hint`."""
    state = "missing" if isinstance(error, FileNotFoundError) else "damaged"
    return InputError(f"{path} is {state}. {hint}")


@contextmanager
def translate_format_errors(path: Path, hint: str) -> Iterator[None]:
    """Report an error from content of the wrong shape as damage to `path`, with a message that ends with `hint`."""
    try:
        yield
    except InputError:
        raise
    except (msgspec.ValidationError, LookupError, TypeError, ValueError, AttributeError) as error:
        raise make_corrupt_file_error(path, error, hint) from None


def _convert_numpy_scalar(value: Any) -> Any:
    if not isinstance(value, np.generic):
        raise TypeError(f"A value of type {type(value).__name__} cannot be stored as JSON: {value!r}")
    return value.item()
