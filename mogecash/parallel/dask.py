"""A pool on a Dask cluster, whose workers may join and leave. Each task goes to the least loaded worker."""

import heapq
import itertools
import logging
import operator
import pickle
import threading
import time
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any, NamedTuple, Self

from distributed import Client, Future, KilledWorker

from mogecash.parallel import host
from mogecash.parallel.worker import (
    POLL_SECONDS,
    URGENT_PRIORITY,
    SuccessorFunction,
    TaskFailure,
    TaskHandler,
)
from mogecash.utils.errors import InputError, format_exception

CONNECT_TIMEOUT_SECONDS = 10
_CONNECT_GRACE_FACTOR = 1.5  # Dask's own timeout gives the better message, so it must expire first.
_CLOSE_TIMEOUT_SECONDS = 2
_SCHEDULER_TIMEOUT_SECONDS = 120  # A scheduler that is distributing a large table can be slow to answer.
_INITIAL_RESULT_TIMEOUT_SECONDS = 2
_BACKOFF_FACTOR = 4
_REFRESH_INTERVAL_SECONDS = 0.5
_MAX_ATTEMPTS = 3  # A worker that is being shut down can look like a crash. A real crash happens every time.
_MAX_WORKER_LOSSES = 10  # For one task. Workers with the same --lifetime retire in quick succession.
_PREFETCH_TASKS_PER_THREAD = 2
_CRASH = TaskFailure(timed_out=False, seconds=0)
_RESUME_HINT = "then repeat the command with --resume."
_logger = logging.getLogger("mogecash")


@dataclass(eq=False)
class _Batch:
    """The tasks of one call of `DaskPool.run`. `results` holds those that are finished but not yet yielded."""

    id: int
    get_timeout: Callable[[Any], float]
    should_stop: Callable[[], bool]
    get_successor: SuccessorFunction | None
    results: SimpleQueue[tuple[Any, Any]] = field(default_factory=SimpleQueue)
    has_dropped_tasks: bool = False

    def is_stopped(self) -> bool:
        """Return whether to stop waiting for the pending tasks."""
        # `should_stop` can revert to False when a deadline moves, but a dropped task will never finish.
        return self.has_dropped_tasks or self.should_stop()


class _Submission(NamedTuple):
    """A task with its retry counts and, once it has been submitted, the address of its worker.

    Submissions sort by `priority`, and then by their distinct `number`.
    """

    priority: int
    number: int
    batch: _Batch
    task: Any
    attempt: int = 1
    worker_address: str = ""
    worker_loss_count: int = 0


class DaskPool:
    """A `WorkerPool` that runs `handler` on the cluster of the Dask scheduler at `address`.

    A thread dispatches the tasks, so that the workers stay busy while the caller computes.
    """

    def __init__(self, handler: TaskHandler, address: str) -> None:
        self._handler = handler
        self._address = address
        # These two are keyed by worker address.
        self._thread_counts: dict[str, int] = {}
        self._host_handles: dict[str, Future] = {}
        self._batch_count = 0
        self._next_refresh_time = 0.0
        self._task_numbers = itertools.count()
        self._queued: list[_Submission] = []  # A heap.
        self._running: dict[Future, _Submission] = {}
        # Other threads reach the dispatcher's state only through the calls that they put here.
        self._inbox: SimpleQueue[Callable[[], object]] = SimpleQueue()
        self._is_closing = False
        self._error: Exception | None = None

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            # Dask's own logs and warnings would repeat the errors that this class raises.
            for log_handler in logging.getLogger("distributed").handlers:
                log_handler.addFilter(self._reject_log_record)
                stack.callback(log_handler.removeFilter, self._reject_log_record)
            stack.enter_context(warnings.catch_warnings())
            warnings.filterwarnings("ignore", module="distributed")
            self._client = self._connect_client()
            stack.callback(self._close_client)
            # As a task, the data stays with the scheduler for late workers, and an adaptive cluster starts one.
            call = host.DeferredCall(
                host.HostHandle, pickle.dumps(self._handler), host.get_required_versions()
            )
            self._pickled_call = self._client.submit(bytes, pickle.dumps(call), pure=False)
            self._refresh_workers(is_first_refresh=True)
            dispatcher = threading.Thread(target=self._dispatch_tasks, daemon=True)
            dispatcher.start()
            stack.callback(dispatcher.join, _CLOSE_TIMEOUT_SECONDS)
            self._exit_stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._is_closing = True
        self._exit_stack.close()

    def __len__(self) -> int:
        return max(sum(self._thread_counts.values()), 1)

    def run(
        self,
        tasks: Iterable[Any],
        get_timeout: Callable[[Any], float],
        should_stop: Callable[[], bool],
        priority: int = URGENT_PRIORITY,
        get_successor: SuccessorFunction | None = None,
    ) -> Iterator[tuple[Any, Any]]:
        """Start `tasks`, and iterate over their results. See `WorkerPool.run` for the parameters."""
        tasks = list(tasks)
        self._batch_count += 1
        batch = _Batch(self._batch_count, get_timeout, should_stop, get_successor)
        self._inbox.put(partial(self._enqueue_tasks, batch, tasks, priority))
        return self._iter_results(batch, len(tasks))

    def _reject_log_record(self, record: logging.LogRecord) -> bool:
        """Reject `record`. Each pool adds a filter, as overlapping pools would restore log levels out of order."""
        return False

    def _iter_results(self, batch: _Batch, pending_count: int) -> Iterator[tuple[Any, Any]]:
        """Yield the `pending_count` results of `batch`, or those that are finished when it stops."""
        while pending_count:
            if batch.results.empty() and batch.is_stopped():
                batch.has_dropped_tasks = True
                self._inbox.put(partial(self._cancel_batch, batch))
                return
            try:
                result = batch.results.get(timeout=POLL_SECONDS)
            except Empty:
                if self._error:
                    raise self._error from None
                continue
            pending_count -= 1
            yield result

    def _dispatch_tasks(self) -> None:
        """Submit tasks and collect their results until the pool closes. An error is left for the caller's thread."""
        try:
            while not self._is_closing:
                with suppress(Empty):
                    self._inbox.get(timeout=POLL_SECONDS)()
                self._refresh_workers()
                for future, submission in list(self._running.items()):
                    if submission.worker_address not in self._thread_counts:
                        self._collect_result(future)
                self._submit_queued_tasks()
        except Exception as error:
            self._error = error

    def _enqueue_tasks(self, batch: _Batch, tasks: Iterable[Any], priority: int) -> None:
        for task in tasks:
            heapq.heappush(self._queued, _Submission(priority, next(self._task_numbers), batch, task))

    def _submit_queued_tasks(self) -> None:
        while self._queued:
            worker_address = self._find_available_worker()
            if worker_address is None:
                return
            submission = heapq.heappop(self._queued)
            if submission.batch.is_stopped():
                submission.batch.has_dropped_tasks = True
            else:
                self._submit_task(submission._replace(worker_address=worker_address))

    def _submit_task(self, submission: _Submission) -> None:
        batch = submission.batch
        address = submission.worker_address
        request = pickle.dumps((batch.id, submission.task, batch.get_timeout(submission.task)))
        future = self._client.submit(
            operator.call, self._host_handles[address], request, workers=[address], pure=False
        )
        future.add_done_callback(lambda finished: self._inbox.put(partial(self._collect_result, finished)))
        self._running[future] = submission

    def _find_available_worker(self) -> str | None:
        """Return the address of the least loaded worker, or None if all are fully loaded."""
        # While the queue is long, each thread is sent its next task early, so that none idles for a round trip.
        is_queue_long = len(self._queued) > _PREFETCH_TASKS_PER_THREAD * len(self)
        is_urgent = self._queued[0].priority == URGENT_PRIORITY  # It must not wait behind a long task.
        max_load = _PREFETCH_TASKS_PER_THREAD if is_queue_long and not is_urgent else 1
        task_counts = Counter(submission.worker_address for submission in self._running.values())
        loads = {address: task_counts[address] / count for address, count in self._thread_counts.items()}
        available = [address for address, load in loads.items() if load < max_load]
        return min(available, key=loads.__getitem__, default=None)

    def _collect_result(self, future: Future) -> None:
        """Handle the result of `future`, which has finished or has lost its worker, unless that is done."""
        if future in self._running:
            submission = self._running.pop(future)
            self._handle_result(submission, self._fetch_result(future, submission.worker_address))

    def _handle_result(self, submission: _Submission, result: Any) -> None:
        """Give `result` to the batch of `submission`, or requeue the task if it crashed and has retries left."""
        has_crashed = isinstance(result, TaskFailure) and not result.timed_out
        is_worker_lost = has_crashed and submission.worker_address not in self._thread_counts
        batch = submission.batch
        if is_worker_lost and submission.worker_loss_count < _MAX_WORKER_LOSSES:
            heapq.heappush(
                self._queued, submission._replace(worker_loss_count=submission.worker_loss_count + 1)
            )
        elif has_crashed and submission.attempt < _MAX_ATTEMPTS:
            heapq.heappush(self._queued, submission._replace(attempt=submission.attempt + 1))
        elif batch.get_successor and (successor := batch.get_successor(submission.task, result)) is not None:
            self._enqueue_tasks(batch, [successor], URGENT_PRIORITY)
        else:
            batch.results.put((submission.task, result))

    def _fetch_result(self, future: Future, worker_address: str) -> Any:
        """Return the result of `future`, or a `TaskFailure` if it was lost with the worker at `worker_address`."""
        # Dask waits indefinitely to recompute a lost result on its worker, so check that between timeouts.
        timeout = _INITIAL_RESULT_TIMEOUT_SECONDS
        while future.status in ("finished", "error") and worker_address in self._thread_counts:
            try:
                result = pickle.loads(future.result(timeout=timeout))
                return _CRASH if result is None else result  # None: the host was closed during the task.
            except TimeoutError:
                if timeout >= _SCHEDULER_TIMEOUT_SECONDS:
                    break
                timeout *= _BACKOFF_FACTOR
                self._refresh_workers(force=True)
            except (KilledWorker, OSError):
                break
            except (InputError, ImportError) as error:
                raise InputError(
                    f"The Dask worker {worker_address} cannot take part: {format_exception(error)}. "
                    "Give every worker the same releases of Python, mogecash[dask], its libraries and any plugin "
                    f"as here, {_RESUME_HINT}"
                ) from None
        self._refresh_workers(force=True)
        return _CRASH

    def _cancel_batch(self, batch: _Batch) -> None:
        self._running = {
            future: submission
            for future, submission in self._running.items()
            if submission.batch is not batch
        }
        keys = [handle.key for handle in self._host_handles.values()]
        with suppress(OSError):
            self._client.run(host.cancel_batch, keys, batch.id, on_error="ignore")

    def _refresh_workers(self, *, force: bool = False, is_first_refresh: bool = False) -> None:
        """Start a host on each new worker, drop the workers that have left, and warn when none remains.

        Unless `force` is set, the scheduler is queried at most once in _REFRESH_INTERVAL_SECONDS.
        """
        try:
            if self._client.status != "running":
                raise ConnectionError
            if not force and time.monotonic() < self._next_refresh_time:
                return
            thread_counts = self._client.nthreads(callback_timeout=_SCHEDULER_TIMEOUT_SECONDS)
            self._host_handles = {address: self._ensure_host_handle(address) for address in thread_counts}
        except Exception:  # A client that has lost its scheduler raises many types of exception.
            raise InputError(
                f"The connection to the Dask scheduler at {self._address} was lost. Finished evaluations are kept. "
                f"Start the cluster again or leave out --scheduler, {_RESUME_HINT}"
            ) from None
        if not thread_counts and (is_first_refresh or self._thread_counts):
            _logger.warning("The Dask cluster has no workers. Waiting for one to join; Ctrl-C stops the run.")
        self._thread_counts = thread_counts
        self._next_refresh_time = time.monotonic() + _REFRESH_INTERVAL_SECONDS

    def _ensure_host_handle(self, worker_address: str) -> Future:
        """Return the future of the `HostHandle` on `worker_address`, and submit it if there is none yet."""
        if worker_address in self._host_handles:
            return self._host_handles[worker_address]
        return self._client.submit(pickle.loads, self._pickled_call, workers=[worker_address], pure=False)

    def _connect_client(self) -> Client:
        # This needs a thread, since Dask waits indefinitely on a port that accepts a connection but never replies.
        outcomes: SimpleQueue[Any] = SimpleQueue()

        def create_client() -> None:
            try:
                outcomes.put(
                    Client(
                        self._address, timeout=CONNECT_TIMEOUT_SECONDS, set_as_default=False, name="mogecash"
                    )
                )
            except Exception as error:  # The type depends on what is wrong with the address or the reply.
                outcomes.put(error)

        threading.Thread(target=create_client, daemon=True).start()
        timeout = _CONNECT_GRACE_FACTOR * CONNECT_TIMEOUT_SECONDS
        try:
            outcome = outcomes.get(timeout=timeout)
        except Empty:
            outcome = TimeoutError(f"no reply within {timeout:g} s")
        if isinstance(outcome, Exception):
            raise InputError(
                f"No Dask scheduler answers at {self._address} ({format_exception(outcome)}). "
                "Give --scheduler the address that `dask scheduler` prints, "
                f"such as tcp://HOST:8786, {_RESUME_HINT}"
            )
        return outcome

    def _close_client(self) -> None:
        with suppress(OSError):
            self._client.close(timeout=_CLOSE_TIMEOUT_SECONDS)
