"""Applies a function to several items, or to a matrix in chunks of rows, on several threads."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from functools import cache
from typing import TypeVar

import numpy as np

from mogecash.utils.process_state import get_thread_pools, preserve_process_state
from mogecash.utils.typing import Floats

_MAX_INLINE_ROW_COUNT = 16
CHUNK_ROW_COUNT = 2048
S = TypeVar("S")
T = TypeVar("T")


def choose_thread_count(row_count: int) -> int:
    """Return how many threads should share `row_count` rows: one for a single chunk, and else one for each core."""
    return _count_cores() if row_count > CHUNK_ROW_COUNT else 1


def map_chunks(
    function: Callable[[Floats], T], matrix: Floats, thread_count: int, chunk_row_count: int = CHUNK_ROW_COUNT
) -> list[T]:
    """Return the result of `function` for each `chunk_row_count` rows of `matrix`, in up to `thread_count` threads."""

    def apply_function(chunk: Floats) -> T:
        with np.errstate(all="ignore"):  # Unlike a warning filter, this is local to the thread.
            return function(chunk)

    if len(matrix) <= _MAX_INLINE_ROW_COUNT:
        return [apply_function(matrix)]
    chunks = [matrix[start : start + chunk_row_count] for start in range(0, len(matrix), chunk_row_count)]
    return map_in_threads(apply_function, chunks, thread_count)


def map_in_threads(function: Callable[[S], T], items: Sequence[S], thread_count: int) -> list[T]:
    """Return the result of `function` for each of `items`, in up to `thread_count` threads that each use one core."""
    # BLAS threads on top of these threads more than doubled the time of a neural network's predictions.
    is_parallel = thread_count > 1 and len(items) > 1
    with (
        preserve_process_state(),
        get_thread_pools("blas").limit(limits=1) if is_parallel else nullcontext(),
        ThreadPoolExecutor(thread_count, initializer=_limit_openmp_threads) as pool,
    ):
        return list(pool.map(function, items))


@cache
def _count_cores() -> int:
    from joblib import cpu_count  # Slow to import, and a few rows need no threads.

    return cpu_count()


def _limit_openmp_threads() -> None:
    """Limit OpenMP to one thread. The limit applies to the calling thread only, so it ends with the pool."""
    get_thread_pools("openmp").limit(limits=1)
