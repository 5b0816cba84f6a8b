"""Runs the `mogecash` on PATH as a user would, and summarizes scores over seeds. Both referees use this."""

import shutil
import subprocess
import time
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import click
import numpy as np
import pandas as pd
from datasets.tasks import Task

RECORDED_DIRECTORY = Path(__file__).parent / "recorded"
MAX_ERROR_LENGTH = 600


class SearchOutput(NamedTuple):
    """The `front` indexed by model id, every model's `predictions`, and the wall `seconds` of `mogecash run`."""

    front: pd.DataFrame
    predictions: pd.DataFrame
    seconds: float


def run_mogecash(working_directory: Path, command: str, *arguments: str) -> None:
    """Run the mogecash `command` with `arguments` in `working_directory`. Raise a ClickException if it fails."""
    # The executable comes from PATH, so that any installed release can be scored.
    if not shutil.which("mogecash"):
        raise click.ClickException("There is no `mogecash` on PATH. Activate the environment that has it.")
    process = subprocess.run(
        ["mogecash", command, *arguments],
        cwd=working_directory,
        capture_output=True,
        text=True,
        encoding="utf-8",
    )
    if process.returncode:
        raise click.ClickException(f"mogecash {command} failed: {process.stderr.strip()[-MAX_ERROR_LENGTH:]}")


def search_and_predict(
    task: Task,
    train_table: pd.DataFrame,
    test_table: pd.DataFrame,
    seed: int,
    run_options: Sequence[str],
    *,
    include_scores: bool = False,
    output_directory: Path | None = None,
) -> SearchOutput:
    """Search `train_table` for `task` with `seed` and `run_options`, and predict `test_table` with every model.

    With `include_scores`, the predictions also have each model's scores. With `output_directory`, the run is
    retained in its subdirectory "run".
    """
    with nullcontext(output_directory) if output_directory else TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        train_table.to_csv(directory / "train.csv", index=False)
        test_table.to_csv(directory / "test.csv", index=False)
        feature_names = train_table.columns.drop([task.target, task.protected])
        start_time = time.perf_counter()
        run_mogecash(
            directory, "run", "--data", "train.csv", "--target", task.target, "--positive", task.positive,
            "--protected", task.protected, "--audit", "none", "--keep", ",".join(feature_names),
            "--test-size", "0", "--seed", str(seed), "--out", "run", *run_options,
        )  # fmt: skip
        seconds = time.perf_counter() - start_time

        predict_options = ["--model", "all", "--data", "test.csv", "--out", "predictions.csv"]
        if include_scores:
            predict_options.append("--scores")
        run_mogecash(directory, "predict", "run", *predict_options)
        front = pd.read_csv(directory / "run" / "front.csv", dtype={"id": str}).set_index("id")
        predictions = pd.read_csv(directory / "predictions.csv", dtype=None if include_scores else str)
    return SearchOutput(front, predictions, seconds)


def format_mean_and_error(scores: np.ndarray, digits: int) -> str:
    """Return the mean of `scores` and its standard error, each with `digits` decimals."""
    standard_error = scores.std() / np.sqrt(max(len(scores) - 1, 1))
    return f"{scores.mean():.{digits}f} ± {standard_error:.{digits}f}"


def format_recorded_means(file_name: str, seed_count: int, **filters: Sequence[str]) -> str:
    """Return a table of the peers' mean scores in `file_name`, over the seeds below `seed_count` that they ran.

    `filters` gives the values to select in each column. The table has a column for each combination.
    """
    rows = pd.read_csv(RECORDED_DIRECTORY / file_name)
    key_columns = list(filters)
    is_selected = rows[key_columns].isin(filters).all(axis=1) & (rows["seed"] < seed_count)
    rows = rows[is_selected]
    means = rows.pivot_table("score", "method", rows[key_columns].agg(" ".join, axis=1))
    return means.assign(mean=means.mean(axis=1, skipna=False)).to_string(float_format="%.2f", na_rep="")
