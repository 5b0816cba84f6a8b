"""Protects the host program's warning filters and BLAS thread counts from concurrent library calls.

pandas and scikit-learn save, change and restore both inside ordinary calls. When such calls overlap on several
threads, they restore in the wrong order, and a temporary value becomes permanent.
"""

import os
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

from threadpoolctl import ThreadpoolController


@cache
def get_thread_pools(user_api: str) -> ThreadpoolController:
    """Return the controller of the loaded libraries of `user_api`, which is "blas" or "openmp"."""
    return ThreadpoolController().select(user_api=user_api)


class _Snapshot:
    """The warning filters and BLAS thread counts at the time of its creation."""

    def __init__(self) -> None:
        self._filter_list = warnings.filters
        self._filters = list(warnings.filters)
        self._blas_info = get_thread_pools("blas").info()
        self._blas_limiter = get_thread_pools("blas").limit(limits=None)

    def restore_state(self) -> None:
        warnings.filters = self._filter_list
        if warnings.filters != self._filters:
            warnings.filters[:] = self._filters  # type: ignore[index]
            with warnings.catch_warnings():  # Invalidates the interpreter's record of ignored warnings.
                pass
        if get_thread_pools("blas").info() != self._blas_info:
            with self._blas_limiter:  # Its exit restores the counts, and releases threadpoolctl's ownership.
                pass


class _Guard:
    """Takes a snapshot when the first of the overlapping calls starts, and restores it when the last ends."""

    _snapshot: _Snapshot

    def __init__(self) -> None:
        self._call_count = 0
        self.reset_lock()

    def reset_lock(self) -> None:
        self._lock = threading.Lock()

    def start_call(self) -> None:
        with self._lock:
            if not self._call_count:
                self._snapshot = _Snapshot()
            self._call_count += 1

    def complete_call(self) -> None:
        with self._lock:
            self._call_count -= 1
            if not self._call_count:
                self._snapshot.restore_state()


_GUARD = _Guard()
if hasattr(os, "register_at_fork"):  # Another thread may hold the lock at the moment of a fork.
    os.register_at_fork(after_in_child=_GUARD.reset_lock)


@contextmanager
def preserve_process_state() -> Iterator[None]:
    """Restore the warning filters and BLAS thread counts when the last overlapping block exits.

    The context manager changes neither on entry, and does not serialize the blocks.
    """
    _GUARD.start_call()
    try:
        yield
    finally:
        _GUARD.complete_call()
