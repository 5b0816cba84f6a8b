"""One supervised worker process. A library's threads cannot be stopped, so a timeout kills the whole process."""

import gc
import os
import pickle
import signal
import subprocess
import sys
import threading
import time
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import IO, Any, NamedTuple, Protocol, cast

from threadpoolctl import threadpool_limits

from mogecash.utils.errors import InputError, format_exception
from mogecash.utils.garbage_collection import GC_THRESHOLD

POLL_SECONDS = 0.02
URGENT_PRIORITY = 0
_PARENT_POLL_SECONDS = 0.1
_STDIN_FD, _STDOUT_FD, _STDERR_FD = range(3)
# Processes start one at a time. Otherwise a child could inherit the pipe of another, and hide that one's exit.
_START_LOCK = threading.Lock()

# Given a task and its result, this returns a further task to run, or None.
SuccessorFunction = Callable[[Any, Any], Any]


class TaskHandler(Protocol):
    """The callable that computes a task's result in a worker process."""

    def load_dependencies(self) -> None:
        """Load whatever the tasks need, so that the loading counts toward no task's timeout."""

    def __call__(self, task: Any, /) -> Any:
        """Return the result of `task`, which must not be None."""


class TaskFailure(NamedTuple):
    """The result of a task that timed out or whose process crashed, after running for `seconds`."""

    timed_out: bool
    seconds: float


class WorkerPool(Protocol):
    """A pool of workers. Its length is the number of tasks that it can run at once."""

    def __len__(self) -> int: ...

    def run(
        self,
        tasks: Iterable[Any],
        get_timeout: Callable[[Any], float],
        should_stop: Callable[[], bool],
        priority: int = URGENT_PRIORITY,
        get_successor: SuccessorFunction | None = None,
    ) -> Iterator[tuple[Any, Any]]:
        """Start `tasks`, and iterate over each task with its result or `TaskFailure`, in order of completion.

        `get_timeout` gives a task's timeout in seconds. Once `should_stop` returns True, the unfinished tasks
        are cancelled and have no result. Calls may overlap: tasks start in ascending order of `priority`, and then
        in the order of submission.

        `get_successor` is called in another thread as each task ends. A task that it returns is urgent, and is
        yielded in place of the task that it follows.
        """


class _Process(NamedTuple):
    """The parent's interface to a child process, whether it was forked or spawned."""

    pid: int
    requests: IO[bytes]
    replies: IO[bytes]
    is_alive: Callable[[], bool]
    wait: Callable[[], object]


class Worker:
    """Runs one task at a time in a child process, and replaces that process after a crash or a timeout.

    A prepared `handler` is forked, so the child shares its memory. A pickled one is sent to a new interpreter.
    """

    def __init__(self, handler: TaskHandler | bytes) -> None:
        self._handler = handler
        self._process: _Process | None = None
        self._is_handler_loaded = False

    def run_task(self, task: Any, timeout: float, should_stop: Callable[[], bool]) -> Any:
        """Return the result of `task`, or None if `should_stop` returns True first.

        The result is a `TaskFailure` if the process crashes, or if the task takes over `timeout` seconds.
        """
        start_time = time.monotonic()
        try:
            if self._process and not self._process.is_alive():
                self._process = None  # It has been reaped, so its pid must not be signalled.
            self.start_process()
            self._load_handler(should_stop)
            start_time = time.monotonic()
            deadline = start_time + timeout
            return self._send_request(task, lambda: should_stop() or time.monotonic() > deadline)
        except (EOFError, OSError, pickle.UnpicklingError):
            seconds = time.monotonic() - start_time
            if should_stop():
                return None
            return TaskFailure(timed_out=seconds > timeout, seconds=min(seconds, timeout))

    def start_process(self) -> None:
        """Start the child process, unless there is one."""
        if self._process:
            return
        with _START_LOCK:
            if isinstance(self._handler, bytes):
                self._process = _spawn_process()
                self._is_handler_loaded = False
            else:
                self._process = _fork_process(self._handler)
                self._is_handler_loaded = True

    def close(self) -> None:
        """Kill and reap the child process, and close its pipes."""
        process = self._process
        if process is None:
            return
        self._kill_process()
        self._process = None
        for clean_up in process.wait, process.requests.close, process.replies.close:
            with suppress(OSError):
                clean_up()

    def _load_handler(self, should_stop: Callable[[], bool]) -> None:
        """Send the pickled handler to a newly spawned process, and wait until it has been prepared."""
        if self._is_handler_loaded:
            return
        error_message = self._send_request(self._handler, should_stop)
        if error_message:
            self.close()
            raise InputError(error_message)
        self._is_handler_loaded = True

    def _send_request(self, request: Any, should_kill: Callable[[], bool]) -> Any:
        """Send `request` to the process, and return its reply.

        A watchdog thread kills the process once `should_kill` returns True, which makes the read fail.
        """
        process = self._process
        if process is None:  # The watchdog killed it just as it answered the previous request.
            raise EOFError
        finished = threading.Event()
        failed = threading.Event()

        def watch_process() -> None:
            while not finished.wait(POLL_SECONDS):
                if should_kill():
                    failed.set()
                    self._kill_process()
                    return

        watchdog = threading.Thread(target=watch_process, daemon=True)
        watchdog.start()
        try:
            _write_message(request, process.requests)
            return pickle.load(process.replies)
        except BaseException:
            failed.set()
            raise
        finally:
            finished.set()
            watchdog.join()
            if failed.is_set():
                self.close()

    def _kill_process(self) -> None:
        if self._process:
            with suppress(OSError):
                os.kill(self._process.pid, getattr(signal, "SIGKILL", signal.SIGTERM))


def _spawn_process() -> _Process:
    """Start a new interpreter that runs `main`."""
    child = subprocess.Popen(
        [sys.executable, "-P", "-c", f"from {__name__} import main; main({os.getpid()})"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
    )
    return _Process(
        child.pid,
        requests=cast(IO[bytes], child.stdin),
        replies=cast(IO[bytes], child.stdout),
        is_alive=lambda: child.poll() is None,
        wait=child.wait,
    )


def _fork_process(handler: TaskHandler) -> _Process:
    """Fork a child that passes requests to `handler`."""
    request_read_fd, request_write_fd = os.pipe()
    reply_read_fd, reply_write_fd = os.pipe()
    parent_pid = os.getpid()
    with warnings.catch_warnings():
        # Python 3.12 warns of any fork in a process that has threads.
        warnings.filterwarnings("ignore", category=DeprecationWarning, module=__name__)
        pid = os.fork()
    if pid == 0:
        _serve_requests(
            handler, os.fdopen(request_read_fd, "rb"), os.fdopen(reply_write_fd, "wb"), parent_pid
        )
    os.close(request_read_fd)
    os.close(reply_write_fd)
    return _Process(
        pid,
        requests=os.fdopen(request_write_fd, "wb"),
        replies=os.fdopen(reply_read_fd, "rb"),
        is_alive=lambda: os.waitpid(pid, os.WNOHANG)[0] == 0,
        wait=lambda: os.waitpid(pid, 0),
    )


def main(parent_pid: int) -> None:
    """Serve `parent_pid` over standard input and output. Its first request is the pickled handler."""
    gc.set_threshold(GC_THRESHOLD)
    _serve_requests(None, os.fdopen(os.dup(_STDIN_FD), "rb"), os.fdopen(os.dup(_STDOUT_FD), "wb"), parent_pid)


def _serve_requests(handler: Any, requests: IO[bytes], replies: IO[bytes], parent_pid: int) -> None:
    """Answer `requests` on `replies` until the process exits. A `handler` of None is read from `requests`."""
    try:
        # The parent handles the signals that are sent to the whole process group.
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        _discard_output()
        threading.Thread(target=_exit_with_parent, args=(parent_pid,), daemon=True).start()
        if handler is None:
            try:
                handler = pickle.loads(pickle.load(requests))
                handler.load_dependencies()
                _write_message(None, replies)
            except Exception as error:  # Most often a plugin that this machine lacks.
                _write_message(f"A worker cannot load the search ({format_exception(error)})", replies)
        with threadpool_limits(1):
            while True:
                task = pickle.load(requests)
                _write_message(handler(task), replies)
    finally:
        os._exit(1)


def _discard_output() -> None:
    """Redirect standard output and error to the null device, so that a task cannot print among the results."""
    null_fd = os.open(os.devnull, os.O_WRONLY)
    os.dup2(null_fd, _STDOUT_FD)
    os.dup2(null_fd, _STDERR_FD)
    sys.stdout = sys.stderr = os.fdopen(null_fd, "w", encoding="utf-8", errors="replace")


def _write_message(message: Any, stream: IO[bytes]) -> None:
    pickle.dump(message, stream, pickle.HIGHEST_PROTOCOL)
    stream.flush()


def _exit_with_parent(parent_pid: int) -> None:
    """Exit once `parent_pid` is no longer the parent of this process."""
    # On Windows the parent may be a launcher, so there the process exits only when its request pipe closes.
    while os.getppid() == parent_pid or os.name == "nt":
        time.sleep(_PARENT_POLL_SECONDS)
    os._exit(1)
