"""Kill runs at random moments, resume them, and compare each front with that of an uninterrupted run.

    python scripts/benchmarks/check_kills.py --kills 30 -- --data data/german.csv.gz --generations 3 --population 8

Arguments after `--` go to `mogecash run`.
"""

import random
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import click

from mogecash.storage.journal_schema import EvaluationEvent
from mogecash.storage.run_directory import FRONT_CSV_FILE, GRAMMAR_FILE, RunDirectory


def run_search(run_directory: Path, run_options: Sequence[str], timeout: float | None = None) -> bool:
    """Start or resume the run in `run_directory`. Return False if it was killed after `timeout` seconds."""
    command = [sys.executable, "-m", "mogecash", "run", *run_options, "--out", str(run_directory), "--resume"]
    try:
        subprocess.run(command, timeout=timeout, check=True, capture_output=True)
    except subprocess.TimeoutExpired:  # The timeout sends SIGKILL.
        return False
    return True


def count_repeated_evaluations(run_directory: Path) -> int:
    """Return the number of evaluations in the journal of `run_directory` that repeat an earlier one."""
    events = RunDirectory(run_directory).read_events(EvaluationEvent, skip_candidates=True)
    counts = Counter((event.stage, event.name, event.threshold_grid_key) for event in events)
    return counts.total() - len(counts)


@click.command(help=__doc__)
@click.option("--kills", "requested_kill_count", default=30)
@click.argument("options", nargs=-1, required=True)
def main(requested_kill_count: int, options: tuple[str, ...]) -> None:
    """Kill and resume `requested_kill_count` runs with `options`, and print the running totals."""
    rng = random.Random(0)
    with TemporaryDirectory() as directory:
        reference_directory = Path(directory, "uninterrupted")
        start_time = time.time()
        run_search(reference_directory, options)
        run_seconds = time.time() - start_time
        # Nothing is written while the libraries load, so the kills fall after that.
        startup_seconds = (reference_directory / GRAMMAR_FILE).stat().st_mtime - start_time
        expected_front = (reference_directory / FRONT_CSV_FILE).read_bytes()

        kill_count = 0
        equal_count = 0
        repeat_count = 0
        while kill_count < requested_kill_count:
            run_directory = Path(directory, str(rng.random()))
            timeout = rng.uniform(0.9 * startup_seconds, run_seconds)
            has_finished = run_search(run_directory, options, timeout)
            if has_finished:
                continue
            kill_count += 1
            run_search(run_directory, options)
            if (run_directory / FRONT_CSV_FILE).read_bytes() == expected_front:
                equal_count += 1
            repeat_count += count_repeated_evaluations(run_directory)
            click.echo(
                f"{kill_count} kills, {equal_count} equal fronts, {repeat_count} repeated evaluations."
            )


if __name__ == "__main__":
    main()
