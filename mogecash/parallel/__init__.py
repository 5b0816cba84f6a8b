"""Runs tasks in supervised processes, on this machine or on a Dask cluster, whatever those tasks compute."""

from typing import Any

from mogecash.parallel.worker import URGENT_PRIORITY, TaskFailure, TaskHandler, WorkerPool

__all__ = ["URGENT_PRIORITY", "TaskFailure", "TaskHandler", "WorkerPool", "open_pool"]


def open_pool(handler: TaskHandler, worker_count: int | None, scheduler_address: str | None) -> Any:
    """Return a context manager for a `WorkerPool` that passes its tasks to `handler`.

    With `scheduler_address` the workers are those of that Dask cluster. Otherwise they are `worker_count`
    local processes, by default one for each core.
    """
    if scheduler_address is None:
        from mogecash.parallel.local import LocalPool

        return LocalPool(handler, worker_count)
    from mogecash.parallel.dask import DaskPool

    return DaskPool(handler, scheduler_address)
