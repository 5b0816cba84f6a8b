"""A task handler for the tests of the pools. It imports no library, so a worker process loads it quickly."""

import os
import signal
import time
from dataclasses import dataclass

SLOW_TASK_SECONDS = 0.3
HANG_SECONDS = 600


@dataclass
class ScriptedHandler:
    """Runs tasks of the form (index, behavior). A negative `startup_seconds` makes `prepare` raise."""

    startup_seconds: float = 0

    def load_dependencies(self):
        time.sleep(self.startup_seconds)

    def __call__(self, task):
        _, behavior = task
        if behavior == "get_pid":
            return os.getpid()
        if behavior == "crash":
            os.kill(os.getpid(), signal.SIGKILL)
        elif behavior == "hang":
            time.sleep(HANG_SECONDS)
        elif behavior == "sleep":
            time.sleep(SLOW_TASK_SECONDS)
        return "ok"
