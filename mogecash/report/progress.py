"""Shows the progress of long work on standard error, and nothing if the work is short."""

import sys
import threading
import time
from typing import TYPE_CHECKING, Self

from mogecash.utils.text import escape_control_characters

if TYPE_CHECKING:
    from rich.progress import Progress

_TERMINAL_DELAY_SECONDS = 1.0
_LOG_INTERVAL_SECONDS = 10.0


class ProgressDisplay:
    """A context manager that shows the current stage of some work, starting with `stage`.

    On a terminal, a bar appears after a delay and vanishes at the end. A file or a pipe gets an occasional line.
    """

    def __init__(self, stage: str) -> None:
        self._start_time = self._last_log_time = time.monotonic()
        self._lock = threading.Lock()
        self._bar = _create_progress_bar() if sys.stderr.isatty() else None
        if self._bar:
            self._bar.add_task(stage, total=None)
            self._timer = threading.Timer(_TERMINAL_DELAY_SECONDS, self._bar.start)

    def __enter__(self) -> Self:
        if self._bar:
            self._timer.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def show_stage(self, stage: str, fraction: float | None = None) -> None:
        """Show that the work is at `stage`, of which `fraction` is done if that is known. Any thread may call this."""
        stage = escape_control_characters(stage)
        with self._lock:
            if not self._bar:
                self._log_stage(stage, fraction)
                return
            # `update` cannot make a total unknown again, so the task is changed directly.
            [task] = self._bar.tasks
            task.description = stage
            task.total = None if fraction is None else 1
            task.completed = fraction or 0

    def close(self) -> None:
        """Remove the bar, so that other output can follow."""
        if self._bar:
            self._timer.cancel()
            self._timer.join()
            if self._bar.live.is_started:
                self._bar.stop()

    def _log_stage(self, stage: str, fraction: float | None) -> None:
        now = time.monotonic()
        if now - self._last_log_time < _LOG_INTERVAL_SECONDS:
            return
        self._last_log_time = now
        percentage = "" if fraction is None else f", {fraction:.0%}"
        print(f"{now - self._start_time:.0f} s: {stage}{percentage}", file=sys.stderr)


def _create_progress_bar() -> "Progress":
    # Imported here, since a command whose output is piped may need no rich at all.
    from rich.progress import (
        BarColumn,
        Progress,
        SpinnerColumn,
        TaskProgressColumn,
        TextColumn,
        TimeElapsedColumn,
    )

    from mogecash.report.console import create_console

    return Progress(
        SpinnerColumn(),
        TimeElapsedColumn(),
        BarColumn(bar_width=12),
        TextColumn("{task.description}", markup=False),
        TaskProgressColumn(),
        console=create_console(stderr=True),
        transient=True,
        refresh_per_second=4,
        redirect_stdout=False,
        redirect_stderr=False,
    )
