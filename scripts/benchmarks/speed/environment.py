"""Runs a command as a user would, and measures its time and memory."""

import os
import subprocess
import sys
import sysconfig
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

import click
import pandas as pd
import psutil

from benchmarks.trials import MAX_ERROR_LENGTH
from mogecash.examples import ADULT_PATH
from mogecash.storage.run_directory import RunDirectory

BANK_FILE = "wild/bank_semicolon.csv"
COMPAS_FILE = "compas.csv.gz"
GERMAN_FILE = "german.csv.gz"
HEART_FULL_FILE = "heart_full.csv.gz"
CORE_COUNT = 2
_MEMORY_POLL_SECONDS = 0.5
_WARM_UP_ROW_COUNT = 1000

# What a section yields: the label and the result in each row of its table.
ResultRows = Iterator[tuple[str, str]]


class CommandResult(NamedTuple):
    """A command's wall `seconds` and `output`, and the peak `gigabytes` of its processes, sharing counted once."""

    seconds: float
    gigabytes: float
    output: str

    def __str__(self) -> str:
        return f"{self.seconds:.1f} s, {self.gigabytes:.2f} GB"


@dataclass(frozen=True)
class BenchmarkEnvironment:
    """The `working_directory`, mogecash `executable` and extra environment `variables` of a section's commands."""

    working_directory: Path
    seed_count: int
    other_executable: Path | None = None
    executable: Path = Path(sysconfig.get_path("scripts"), "mogecash")
    variables: Mapping[str, str] = field(default_factory=dict)
    genome_count: int = 1000

    def prepare_releases(self) -> dict[str, "BenchmarkEnvironment"]:
        """Return, by label, this environment and then one for `other_executable`, if there is one."""
        releases = {"this release": self}
        if self.other_executable:
            directory = self.working_directory / "against"
            directory.mkdir(exist_ok=True)
            releases["the other release"] = replace(
                self, working_directory=directory, executable=self.other_executable
            )
        return releases

    def run_command(self, *arguments: object) -> CommandResult:
        """Run and measure the command `arguments`. Raise a ClickException if it fails."""
        command = [str(argument) for argument in arguments]
        peak_bytes = 0
        has_exited = threading.Event()
        start_time = time.perf_counter()
        process = psutil.Popen(
            command,
            cwd=self.working_directory,
            env={**os.environ, **self.variables},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )

        def poll_memory() -> None:
            nonlocal peak_bytes
            while not has_exited.wait(_MEMORY_POLL_SECONDS):
                with suppress(psutil.Error):
                    process_tree = [process, *process.children(recursive=True)]
                    peak_bytes = max(
                        peak_bytes, sum(member.memory_full_info().pss for member in process_tree)
                    )

        threading.Thread(target=poll_memory, daemon=True).start()
        output = process.communicate()[0].decode()
        has_exited.set()
        if process.returncode:
            raise click.ClickException(f"{' '.join(command)} failed: {output[-MAX_ERROR_LENGTH:]}")
        return CommandResult(time.perf_counter() - start_time, peak_bytes / 1e9, output)

    def run_python(self, *arguments: object) -> CommandResult:
        """Run and measure this Python interpreter with `arguments`."""
        return self.run_command(sys.executable, *arguments)

    def run_mogecash(self, *arguments: object) -> CommandResult:
        """Run and measure the mogecash executable with `arguments`."""
        return self.run_command(self.executable, *arguments)

    def run_search(
        self, run_name: str, table_path: Path, *options: object
    ) -> tuple[CommandResult, RunDirectory]:
        """Search `table_path` with `options`. Return the measurements, and the run directory `run_name`."""
        result = self.run_mogecash("run", "--data", table_path, "--out", run_name, *options)
        return result, RunDirectory(self.working_directory / run_name)

    def fill_caches(self) -> None:
        """Run a small search to fill the caches of Numba and of the disk. The section first-run measures those."""
        table_path = self.working_directory / "warm-up.csv"
        pd.read_csv(ADULT_PATH, nrows=_WARM_UP_ROW_COUNT).to_csv(table_path, index=False)
        self.run_search("warm-up", table_path)


def format_fit_counts(run: RunDirectory) -> str:
    """Return the numbers of screening fits and of full fits in `run`, as text."""
    summary = run.metadata.summary
    return f"{summary.screened_count:,} fitted on the sample, {summary.fit_count:,} in full"
