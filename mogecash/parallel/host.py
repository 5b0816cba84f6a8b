"""The code that runs on each Dask worker: a host with one supervised process for each of the worker's threads."""

import pickle
import platform
import threading
import time
from collections.abc import Callable
from typing import Any

from distributed import Status, get_worker

from mogecash.parallel.local import WorkerGroup
from mogecash.utils.errors import InputError
from mogecash.utils.versions import get_installed_versions

_HANDLE_STORAGE_SECONDS = 1.0  # The time that Dask is given to store a new handle.
_HANDLE_POLL_SECONDS = 0.25


def get_required_versions() -> dict[str, str]:
    """Return the versions of Python and of the libraries that determine a task's result or its pickle."""
    major, minor, _ = platform.python_version_tuple()
    return {"Python": f"{major}.{minor}"} | get_installed_versions("numba", "distributed")


class Host:
    """The processes that run one pool's `pickled_handler` on one Dask worker.

    They are closed once that worker no longer holds the `HostHandle` with the task key `key`.
    """

    def __init__(self, pickled_handler: bytes, key: str) -> None:
        self._dask_worker = get_worker()
        self._key = key
        # The processes are spawned, since a fork would inherit the Dask worker's threads and sockets.
        self._workers = WorkerGroup(pickled_handler, self._dask_worker.state.nthreads)
        self.cancelled_batch_ids: set[int] = set()
        threading.Thread(target=self._close_when_released, daemon=True).start()

    def __call__(self, request: bytes) -> bytes:
        """Run the task in `request`, a pickled (batch id, task, timeout), and return its pickled result."""
        batch_id, task, timeout = pickle.loads(request)
        result = self._workers.run_task(task, lambda _: timeout, lambda: batch_id in self.cancelled_batch_ids)
        return pickle.dumps(result)

    def _close_when_released(self) -> None:
        # Dask cannot stop a running task, but it drops the handle when the client releases it or disconnects.
        time.sleep(_HANDLE_STORAGE_SECONDS)
        dask_worker = self._dask_worker
        while self._key in dask_worker.data and dask_worker.status not in (Status.closing, Status.closed):
            time.sleep(_HANDLE_POLL_SECONDS)
        with _HOSTS_LOCK:
            del _HOSTS[dask_worker.id, self._key]
        self._workers.close()


# By worker id and task key, since several Dask workers can share a process.
_HOSTS: dict[tuple[str, str], Host] = {}
_HOSTS_LOCK = threading.Lock()


class HostHandle:
    """The task result that refers to a `Host` of `pickled_handler`, on a worker with the `expected_versions`.

    It is plain data, because Dask pickles every result of a worker that it retires, and may later move it back.
    """

    def __init__(self, pickled_handler: bytes, expected_versions: dict[str, str]) -> None:
        mismatches = [
            f"{name} {version}, not {expected_versions[name]}"
            for name, version in get_required_versions().items()
            if version != expected_versions[name]
        ]
        if mismatches:
            raise InputError(f"it has {'; '.join(mismatches)}, so its results could differ")
        self._pickled_handler = pickled_handler
        self._key = str(get_worker().get_current_task())
        self._ensure_host()

    def __call__(self, request: bytes) -> bytes:
        """Pass `request` to the host on this Dask worker, and return its reply."""
        return self._ensure_host()(request)

    def _ensure_host(self) -> Host:
        host_id = get_worker().id, self._key
        with _HOSTS_LOCK:
            if host_id not in _HOSTS:
                _HOSTS[host_id] = Host(self._pickled_handler, self._key)
            return _HOSTS[host_id]


class DeferredCall:
    """A call of `function` with `arguments` that is made when this object is unpickled.

    Dask then carries only bytes. A worker that lacks this package fails one task with an ImportError, where it
    would otherwise crash on a message that it cannot deserialise.
    """

    def __init__(self, function: Callable[..., Any], *arguments: Any) -> None:
        self._function = function
        self._arguments = arguments

    def __reduce__(self) -> Any:
        return self._function, self._arguments


def cancel_batch(keys: list[str], batch_id: int, dask_worker: Any) -> None:
    """Cancel the batch `batch_id` in the hosts with `keys` on `dask_worker`, which `Client.run` passes by name."""
    for key in keys:
        host = _HOSTS.get((dask_worker.id, key))
        if host is not None:
            host.cancelled_batch_ids.add(batch_id)
