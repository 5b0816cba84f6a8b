"""Cross-validates configurations on a table as a run would, and caches their out-of-fold scores."""

import hashlib
import warnings
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from datasets.locations import find_table
from datasets.tasks import Task

from benchmarks.warm_start.pool import GAPS
from mogecash.config.builder import build_config
from mogecash.data.reading import read_table
from mogecash.evaluation.problem import Problem
from mogecash.grammar import Configuration
from mogecash.workflows.problem_setup import prepare_problem

FOLD_COUNT = 3  # A run has 5 on a small table, which would nearly double the cost.


def build_task_problem(task: Task, seed: int) -> Problem:
    """Return the problem of `task` with the referee's options and `seed`, and with every gap as an objective."""
    table = read_table(find_table(task.file_name))
    config = build_config(
        target=task.target,
        positive=task.positive,
        protected=task.protected,
        audit="none",
        keep=[name for name in table.names if name not in (task.target, task.protected)],
        objectives=("accuracy", *GAPS),
        test_size=0,
        folds=FOLD_COUNT,
        seed=seed,
    )
    return prepare_problem(table, config)


def compute_scores(
    problem: Problem, configurations: Sequence[Configuration], cache_directory: Path
) -> np.ndarray:
    """Return the out-of-fold scores on `problem` by (configuration, row). `cache_directory` retains each fit's."""
    cross_validator = problem.cross_validator
    arrays = (
        cross_validator.matrix,
        cross_validator.labels.flat_cell_index,
        cross_validator.validation_indices,
    )
    problem_digest = hashlib.sha256(b"".join(array.tobytes() for array in arrays)).hexdigest()
    cache_directory.mkdir(parents=True, exist_ok=True)
    scores = []
    for configuration in configurations:
        digest = hashlib.sha256(f"{problem_digest} {configuration}".encode()).hexdigest()
        path = cache_directory / f"{digest}.npy"
        if not path.exists():
            with warnings.catch_warnings(action="ignore"):
                np.save(path, cross_validator.predict_out_of_fold(cross_validator.fit(configuration)))
        scores.append(np.load(path))
    return np.array(scores)
