"""Attributes the scores of saved models to columns: the contributions of their fits and of their group offsets."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from mogecash.learners import DEFAULT_THRESHOLD
from mogecash.models.background import build_background_rows
from mogecash.models.chunks import CHUNK_ROW_COUNT, map_chunks
from mogecash.models.contributions import compute_contributions
from mogecash.models.membership import compute_group_shifts
from mogecash.models.plain_fit import AnyFit
from mogecash.models.saved import EncodedBatch, ModelBundle
from mogecash.models.shapley import Contributions
from mogecash.utils.progress import ProgressCallback, ignore_progress
from mogecash.utils.typing import Floats, Ints

_MAX_CHUNK_CELL_COUNT = 500_000


def compute_model_contributions(
    models: ModelBundle,
    batch: EncodedBatch,
    model_ids: Sequence[str],
    threads: int = 1,
    on_progress: ProgressCallback = ignore_progress,
) -> list[Contributions]:
    """Return the contributions of the schema's columns to the scores of `batch`, for each of `model_ids`.

    A fit that several of `models` share is explained once, using up to `threads` threads, which call `on_progress`.
    """
    background = build_background_rows(models.get_background())
    fit_weights = [models.compute_fit_weights(model_id) for model_id in model_ids]
    baselines = [DEFAULT_THRESHOLD - models.get_rule(model_id).threshold for model_id in model_ids]
    values = [np.zeros(batch.matrix.shape) for _ in model_ids]
    fit_names = models.list_fit_names(model_ids)
    explained_counts: list[int] = []

    def count_explained_rows(row_count: int) -> None:
        explained_counts.append(row_count)
        fraction = sum(explained_counts) / (len(fit_names) * len(batch.matrix))
        on_progress("Explaining the scores", fraction)

    on_progress("Explaining the scores", 0)
    for fit_name in fit_names:
        fit_contributions = _explain_in_chunks(
            models.get_scorer(fit_name), batch.matrix, background, threads, count_explained_rows
        )
        for index, weights in enumerate(fit_weights):
            if fit_name in weights:
                baselines[index] += weights[fit_name] * fit_contributions.baseline
                values[index] += weights[fit_name] * fit_contributions.values
    if models.mode == "aware":
        for model_id, model_values in zip(model_ids, values, strict=True):
            _add_group_shifts(model_values, models, model_id, batch.group_codes)
    return list(map(Contributions, baselines, values))


def describe_baseline(models: ModelBundle, model_id: str) -> str:
    """Return the row whose score is the baseline of the contributions of `model_id`."""
    fits = [models.get_scorer(name) for name, _ in models.metadata.models[model_id].members]
    if all(type(fit.folds[0].learner).__name__ == "BinnedScorecard" for fit in fits):
        return "a row in the best bin of every column"
    return "the average row of the training table"


def _explain_in_chunks(
    fit: AnyFit, matrix: Floats, background: Floats, threads: int, on_chunk: Callable[[int], None]
) -> Contributions:
    """Return the contributions to the scores of `fit` for `matrix`. `on_chunk` gets the size of each finished chunk."""

    def explain_chunk(chunk: Floats) -> Contributions:
        contributions = compute_contributions(fit, chunk, background)
        on_chunk(len(chunk))
        return contributions

    chunk_row_count = CHUNK_ROW_COUNT
    if fit.folds[0].encoder.style == "native":  # Boosted trees solve the equal rows of a chunk only once.
        max_row_count = min(_MAX_CHUNK_CELL_COUNT // matrix.shape[1], math.ceil(len(matrix) / threads))
        chunk_row_count = max(chunk_row_count, max_row_count)
    chunks = map_chunks(explain_chunk, matrix, threads, chunk_row_count)
    return Contributions(chunks[0].baseline, np.concatenate([chunk.values for chunk in chunks]))


def _add_group_shifts(
    values: Floats, models: ModelBundle, model_id: str, group_codes: Sequence[Ints]
) -> None:
    """Add to `values`, in place, the threshold offsets of `model_id` as contributions of the protected columns."""
    shifts = compute_group_shifts(models.groups, models.get_rule(model_id).offsets)
    for (grouping_index, code), shift in shifts.items():
        column_index = models.schema.names.index(models.groupings[grouping_index].name)
        values[group_codes[grouping_index] == code, column_index] += shift
