"""Keeps two commands from writing to one run directory at once."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from mogecash.utils.errors import InputError

_LOCK_FILE = ".lock"
_TIMEOUT_SECONDS = 1  # Long enough for the workers of a killed run to notice and exit.


@contextmanager
def lock_run_directory(path: Path) -> Iterator[None]:
    """Create the directory `path` if necessary, and hold its lock. Raise InputError if that is not possible."""
    path.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(path / _LOCK_FILE).acquire(timeout=_TIMEOUT_SECONDS)
    except Timeout:
        raise InputError(
            f"Another run is using {path}. Wait for it to end, or choose another --out."
        ) from None
    except (OSError, NotImplementedError) as error:
        raise InputError(
            f"{path} cannot be locked against other runs ({error}). Choose an --out on a local, writable disk."
        ) from None
    with lock:
        yield
