"""The files that a user names with --out. They never replace an input, or a table that a run was trained on."""

import logging
import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from mogecash.models.origin import DataSource
from mogecash.storage.files import write_file
from mogecash.utils.errors import InputError

if TYPE_CHECKING:
    from mogecash.data.table import Table

_DESCRIPTOR_PATH = re.compile(r"/dev/std(in|out|err)|/(dev|proc/[^/]+(/task/\d+)?)/fd/\d+")
_RUN_FILE_STEMS = ("run", "front", "journal", "grammar", "report", "split", "terminals", "start")


def write_output(path: Path, content: str | bytes) -> None:
    """Write `content` to `path`, which may be a symbolic link, a pipe or a device.

    A run's own files use `write_file`, which follows no link, since a run directory may be untrusted.
    """
    if is_stream(path):
        with path.open("ab") as stream:
            stream.write(content.encode() if isinstance(content, str) else content)
    else:
        write_file(path.resolve() if path.is_symlink() else path, content)


def check_output(path: Path, input_paths: Iterable[Path], sources: Iterable[DataSource]) -> None:
    """Raise InputError if `path` cannot be written, or would replace one of `input_paths` or a table of `sources`."""
    if path.is_dir() or not path.parent.is_dir():
        raise InputError(f"--out must name a file in a directory that exists, and {path} does not.")
    if is_stream(path) or not path.exists():
        return
    if any(_is_part_of_input(path.resolve(), input_path.resolve()) for input_path in input_paths):
        raise InputError(f"Writing {path} would destroy an input. Choose another --out.")
    if any(_is_source_table(path, source) for source in set(sources)):
        raise InputError(f"{path} is a table that the run was trained on or tested on. Choose another --out.")


def is_stream(path: Path) -> bool:
    """Return whether `path` is an open file descriptor, a pipe or a device, which must not be replaced."""
    if _DESCRIPTOR_PATH.fullmatch(os.path.normpath(path.absolute())):
        return True
    return path.exists() and not path.is_file()


def _is_part_of_input(path: Path, input_path: Path) -> bool:
    """Return whether `path` is `input_path`, or a file that a run wrote in that directory."""
    is_run_file = path.parent.name == "models" or path.stem in _RUN_FILE_STEMS
    return path == input_path or (is_run_file and path.is_relative_to(input_path))


def _is_source_table(path: Path, source: DataSource) -> bool:
    """Return whether `path` is a table of `source`: by name, or by content, since it may have moved."""
    names = filter(None, [source.name, source.test_name])
    if any(path.resolve() == Path(name).resolve() for name in names):
        return True
    table = _read_optional_table(path, source.has_header, source.sheet)
    if table is not None and len(table) == source.row_count and table.compute_digest() == source.digest:
        return True
    if source.test_digest is None:
        return False
    test_table = _read_optional_table(path, None, None)
    return test_table is not None and test_table.compute_digest() == source.test_digest


def _read_optional_table(path: Path, has_header: bool | None, sheet: str | None) -> "Table | None":
    """Return the table in `path`, or None if the file is not a table."""
    from mogecash.data.reading import read_table

    # An earlier model at `path` is not text, so the decoder's warning about it is irrelevant.
    def reject_record(record: logging.LogRecord) -> bool:
        return False

    logger = logging.getLogger("bs4.dammit")
    logger.addFilter(reject_record)
    try:
        return read_table(path, has_header, sheet)
    except InputError:
        return None
    finally:
        logger.removeFilter(reject_record)
