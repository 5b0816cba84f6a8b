"""A pool of workers on this machine. joblib dispatches each task to a thread, which supervises a process."""

import heapq
import itertools
import pickle
import sys
import threading
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from queue import SimpleQueue
from typing import Any, Self
from weakref import WeakSet

from joblib import Parallel, cpu_count, delayed

from mogecash.parallel.worker import URGENT_PRIORITY, SuccessorFunction, TaskHandler, Worker

# On other platforms a fork is unsafe, so each worker gets its own copy of the data.
USES_FORK = sys.platform == "linux"


class WorkerGroup:
    """`size` workers with the same `handler`, shared among threads. Each serves one thread at a time."""

    def __init__(self, handler: TaskHandler | bytes, size: int) -> None:
        self._size = size
        self._is_closing = False
        self._lock = threading.Lock()
        self._idle_workers: deque[Worker] = deque()
        # A heap with the rank, the arrival number and the inbox of each thread that waits for a worker.
        self._waiters: list[tuple[tuple[int, ...], int, SimpleQueue[Worker]]] = []
        self._arrival_numbers = itertools.count()
        for _ in range(size):
            worker = Worker(handler)
            worker.start_process()
            self._idle_workers.append(worker)

    def __len__(self) -> int:
        return self._size

    def run_task(
        self,
        task: Any,
        get_timeout: Callable[[Any], float],
        should_stop: Callable[[], bool],
        rank: tuple[int, ...] = (),
    ) -> Any:
        """Wait for an idle worker, and return its result for `task` within `get_timeout(task)` seconds.

        The result is None if `should_stop` returns True first, or if the group is closed. Of the waiting tasks,
        the one with the least `rank` gets the next worker.
        """

        def is_cancelled() -> bool:
            return self._is_closing or should_stop()

        worker = self._acquire_worker(rank)
        try:
            if is_cancelled():
                return None
            return worker.run_task(task, get_timeout(task), is_cancelled)
        finally:
            self._release_worker(worker)

    def close(self) -> None:
        """Cancel the running tasks, and close every worker."""
        self._is_closing = True
        workers = [self._acquire_worker(rank=()) for _ in range(self._size)]
        for worker in workers:
            worker.close()
            # A thread that is blocked in `run_task` needs a worker in order to return.
            self._release_worker(worker)

    def _acquire_worker(self, rank: tuple[int, ...]) -> Worker:
        inbox: SimpleQueue[Worker] = SimpleQueue()
        with self._lock:
            if self._idle_workers:
                return self._idle_workers.popleft()
            heapq.heappush(self._waiters, (rank, next(self._arrival_numbers), inbox))
        return inbox.get()

    def _release_worker(self, worker: Worker) -> None:
        with self._lock:
            if self._waiters:
                *_, inbox = heapq.heappop(self._waiters)
                inbox.put(worker)
            else:
                self._idle_workers.append(worker)


class LocalPool(WorkerGroup):
    """A `WorkerPool` of `size` local processes that run `handler`. A `size` of None gives one for each core."""

    def __init__(self, handler: TaskHandler, size: int | None) -> None:
        self._result_generators: WeakSet[Any] = WeakSet()
        self._task_numbers = itertools.count()
        size = size or cpu_count()
        if USES_FORK:
            handler.load_dependencies()
            super().__init__(handler, size)
        else:
            super().__init__(pickle.dumps(handler, pickle.HIGHEST_PROTOCOL), size)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="joblib")  # It warns of results that were not consumed.
            for generator in self._result_generators:
                generator.close()

    def run(
        self,
        tasks: Iterable[Any],
        get_timeout: Callable[[Any], float],
        should_stop: Callable[[], bool],
        priority: int = URGENT_PRIORITY,
        get_successor: SuccessorFunction | None = None,
    ) -> Iterator[tuple[Any, Any]]:
        """Start `tasks`, and iterate over their results. See `WorkerPool.run` for the parameters."""

        def compute_result(task: Any, rank: tuple[int, ...]) -> tuple[Any, Any]:
            result = self.run_task(task, get_timeout, should_stop, rank)
            successor = get_successor(task, result) if get_successor and result is not None else None
            if successor is None:
                return task, result
            return compute_result(successor, (URGENT_PRIORITY, next(self._task_numbers)))

        calls = [delayed(compute_result)(task, (priority, next(self._task_numbers))) for task in tasks]
        if not calls:
            return iter(())
        # The spare threads queue for workers, so that none goes to a later batch. One worker needs no thread.
        thread_count = 2 * len(self) - 1
        parallel = Parallel(
            thread_count,
            backend="threading",
            batch_size=1,
            pre_dispatch="all",
            return_as="generator_unordered",
        )
        generator = parallel(calls)
        self._result_generators.add(generator)
        return ((task, result) for task, result in generator if result is not None)
