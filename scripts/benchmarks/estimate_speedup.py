"""Estimate how long a finished run would take on more workers, from the times in its journal.

    python scripts/benchmarks/estimate_speedup.py RUN --workers 64

The journal says when the search submitted each batch and when it waited for it, in seconds of its own work. That
schedule is the same on any number of workers, so it can be replayed by the rules of the real pool: a free worker
takes the first task of the best priority, and long fits are split into their folds.
"""

import heapq
import itertools
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import click

from mogecash.parallel import URGENT_PRIORITY
from mogecash.search.dispatch import select_long_fits
from mogecash.storage.journal_schema import BatchEvent, EndEvent, StartEvent
from mogecash.storage.run_directory import RunDirectory
from mogecash.utils.errors import InputError

ROUND_TRIP_SECONDS = 0.03  # What Dask adds to a batch, measured on the loopback address.
DISPATCH_SECONDS = 0.01  # A worker waits between two tasks: half of this was measured beside a busy search.


@dataclass
class _Task:
    """A task of the batch `batch_index`. If it is split, `merge_seconds` follow its `pending_fold_count` folds."""

    batch_index: int
    pending_fold_count: int = 0
    merge_seconds: float = 0.0


class SimulatedPool:
    """`worker_count` workers at the simulated `time`. Each task occupies one for `dispatch_seconds` more."""

    def __init__(self, worker_count: int, dispatch_seconds: float) -> None:
        self.time = 0.0
        self._worker_count = worker_count
        self._dispatch_seconds = dispatch_seconds
        self._numbers = itertools.count()
        self._queued: list[
            tuple[int, int, float, _Task]
        ] = []  # A heap by priority, with the seconds of each.
        self._running: list[tuple[float, int, _Task]] = []  # A heap by end time.
        self._pending_counts: Counter[int] = Counter()
        self._end_times: dict[int, float] = {}

    def submit_batch(self, batch_index: int, batch: BatchEvent) -> None:
        """Queue the tasks of `batch`, which `wait_for_batch` knows by `batch_index`."""
        is_long = select_long_fits(batch.fit_costs, self._worker_count)
        for index, task_seconds in enumerate(batch.task_seconds):
            task = _Task(batch_index)
            part_seconds: Sequence[float] = [task_seconds]
            if is_long and is_long[index] and len(batch.fold_seconds[index]) > 1:
                part_seconds = batch.fold_seconds[index]
                task = _Task(batch_index, len(part_seconds), task_seconds - sum(part_seconds))
            for seconds in part_seconds:
                heapq.heappush(self._queued, (batch.priority, next(self._numbers), seconds, task))
        self._pending_counts[batch_index] = len(batch.task_seconds)
        self._start_tasks()

    def advance_to(self, end_time: float) -> None:
        """Let the workers work until `end_time`."""
        while self._running and self._running[0][0] <= end_time:
            self._finish_next_task()
        self.time = max(self.time, end_time)

    def wait_for_batch(self, batch_index: int) -> float:
        """Let the workers work until the batch `batch_index` is complete, and return the time of its last result."""
        while self._pending_counts[batch_index]:
            self._finish_next_task()
        return self._end_times[batch_index]

    def _start_tasks(self) -> None:
        while self._queued and len(self._running) < self._worker_count:
            _, number, seconds, task = heapq.heappop(self._queued)
            heapq.heappush(self._running, (self.time + self._dispatch_seconds + seconds, number, task))

    def _finish_next_task(self) -> None:
        self.time, _, task = heapq.heappop(self._running)
        self._start_tasks()
        if not task.pending_fold_count:
            self._pending_counts[task.batch_index] -= 1
            self._end_times[task.batch_index] = self.time
            return
        task.pending_fold_count -= 1
        if not task.pending_fold_count:
            heapq.heappush(self._queued, (URGENT_PRIORITY, next(self._numbers), task.merge_seconds, task))
            self._start_tasks()


def replay_schedule(
    batches: Sequence[BatchEvent], worker_count: int, latency: float = 0, dispatch_seconds: float = 0
) -> float:
    """Return the seconds that the journal's `batches` take on `worker_count` workers.

    The search gets each batch's results after `latency`, and each task takes `dispatch_seconds` longer.
    """
    submissions = [(batch.submit_time, False, index) for index, batch in enumerate(batches)]
    waits = [(batch.await_time, True, index) for index, batch in enumerate(batches)]
    events = sorted(submissions + waits)
    pool = SimulatedPool(worker_count, dispatch_seconds)
    previous_event_time = events[0][0]
    for event_time, is_wait, batch_index in events:
        pool.advance_to(pool.time + event_time - previous_event_time)
        previous_event_time = event_time
        if is_wait:
            pool.advance_to(pool.wait_for_batch(batch_index) + latency)
        else:
            pool.submit_batch(batch_index, batches[batch_index])
    return pool.time


@click.command(help=__doc__)
@click.argument("run_directory", metavar="RUN", type=Path)
@click.option("--workers", "worker_count", default=64, type=click.IntRange(1), show_default=True)
def main(run_directory: Path, worker_count: int) -> None:
    """Print the estimated time of the run in `run_directory` on `worker_count` workers."""
    run = RunDirectory(run_directory)
    try:
        batches = list(run.read_events(BatchEvent))
        end_events = list(run.read_events(EndEvent))
        if not (run.is_finished and batches and len(end_events) == 1):
            raise InputError(
                f"{run_directory} has no whole schedule. Give a run of this release that was never resumed."
            )
    except InputError as error:
        raise click.UsageError(str(error)) from None

    # Reading the table and saving the front take no less time with more workers, apart from the final fits.
    final_batches = [batch for batch in batches if batch.final_wait_seconds is not None]
    search_batches = [batch for batch in batches if batch.final_wait_seconds is None]
    startup_seconds = next(run.read_events(StartEvent)).seconds
    saving_seconds = run.metadata.summary.seconds - end_events[0].seconds
    fixed_seconds = (
        startup_seconds + saving_seconds - sum(batch.final_wait_seconds for batch in final_batches)
    )
    task_seconds = [seconds for batch in batches for seconds in batch.task_seconds]
    search_seconds = search_batches[-1].await_time - min(batch.submit_time for batch in search_batches)
    serial_seconds = fixed_seconds + search_seconds + sum(task_seconds)
    parallel_seconds = fixed_seconds + sum(
        replay_schedule(schedule, worker_count, ROUND_TRIP_SECONDS, DISPATCH_SECONDS)
        for schedule in (search_batches, *([batch] for batch in final_batches))
    )
    speedup = serial_seconds / parallel_seconds
    click.echo(
        f"{len(task_seconds):,} evaluations in {len(batches):,} batches: {sum(task_seconds):,.1f} s of work"
    )
    click.echo(f"The search's own work: {search_seconds:,.1f} s. Starting and saving: {fixed_seconds:,.1f} s")
    click.echo(
        f"Estimate on {worker_count}: {parallel_seconds:,.1f} s, {speedup:.1f} times as fast as one core"
    )


if __name__ == "__main__":
    main()
