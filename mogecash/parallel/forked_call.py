"""Calls two functions at once, for work that holds the interpreter lock and so gains nothing from threads."""

import math
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from typing import Any, NamedTuple, TypeVar

from joblib import cpu_count

from mogecash.parallel.local import USES_FORK
from mogecash.parallel.worker import Worker

# A child can inherit a lock that another thread held, and then it never answers.
_MIN_TIMEOUT_SECONDS = 30.0
_TIMEOUT_FACTOR = 10  # Times the duration of the parent's own call.

First = TypeVar("First")
Second = TypeVar("Second")


class _Reply(NamedTuple):
    """The `value` that a child's function returned, which may be None."""

    value: Any


class _FunctionHandler(NamedTuple):
    """A `TaskHandler` that calls `function`, whatever the task is."""

    function: Callable[[], Any]

    def load_dependencies(self) -> None:
        """Do nothing, since a forked child has the modules of its parent."""

    def __call__(self, task: Any, /) -> _Reply:
        return _Reply(self.function())


def call_in_parallel(
    first: Callable[[], First], second: Callable[[], Second], job_count: int | None
) -> tuple[First, Second]:
    """Return the results of `first` and `second`. If `job_count` allows, a forked process calls `second`.

    `second` must have no side effects, and a result that can be pickled. If its process fails, it is called again
    in this one, so any exception reaches the caller. A `job_count` of None means one job for each core.
    """
    if not USES_FORK or (job_count or cpu_count()) < 2:
        return first(), second()
    worker = Worker(_FunctionHandler(second))
    try:
        worker.start_process()
    except OSError:  # There is too little memory for a fork.
        return first(), second()
    start_time = time.monotonic()
    deadline = math.inf
    with closing(worker), ThreadPoolExecutor(1) as executor:
        future = executor.submit(worker.run_task, None, math.inf, lambda: time.monotonic() > deadline)
        try:
            first_result = first()
            timeout = max(_TIMEOUT_FACTOR * (time.monotonic() - start_time), _MIN_TIMEOUT_SECONDS)
            deadline = time.monotonic() + timeout
            reply = future.result()
        finally:
            deadline = -math.inf  # After an exception, this kills the child, so that the executor can exit.
    return first_result, reply.value if isinstance(reply, _Reply) else second()
