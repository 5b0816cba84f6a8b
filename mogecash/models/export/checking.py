"""Writes a model as SQL or ONNX, and compares the file with the model before it is returned."""

from importlib import import_module

import numpy as np
import pandas as pd

from mogecash.data.table import Table
from mogecash.learners import DEFAULT_THRESHOLD
from mogecash.models.export.graph import Graph, find_calibration
from mogecash.models.export.trial_rows import make_trial_table
from mogecash.models.saved import ModelBundle
from mogecash.utils.errors import InputError
from mogecash.utils.typing import Floats

_WRITERS = {".onnx": "onnx_graph", ".sql": "sql"}
# The decimal marks of the trial tables, where None stands for typed numbers.
_DECIMAL_MARKS = {".onnx": (None, None, None), ".sql": (None, ".", ",")}
_MIN_TOLERANCE = 1e-9
_MAX_UNDECIDED_FRACTION = 0.005
# The calibration curve can be steep, which magnifies the rounding error of a score by up to this factor.
_MAX_CALIBRATION_SLOPE = 1000


def write_checked_file(models: ModelBundle, model_id: str, suffix: str) -> bytes:
    """Return `model_id` in the format of `suffix`. Raise InputError unless the file decides as the model does."""
    try:
        writer = import_module(f"mogecash.models.export.{_WRITERS[suffix]}")
    except ImportError:
        raise InputError("ONNX needs more libraries: pip install 'mogecash[onnx]'") from None
    frames = [make_trial_table(models, seed, mark) for seed, mark in enumerate(_DECIMAL_MARKS[suffix])]
    expected = pd.concat([_predict_outputs(models, model_id, frame) for frame in frames], ignore_index=True)
    for name in models.list_fit_names([model_id]):
        models.get_estimator(name)  # A fit that cannot be loaded has a remedy of its own.
    try:
        content, tolerance = writer.write_graph(Graph(models, model_id, writer.INPUT_TYPE))
        actual = writer.run_file(content, pd.concat(frames, ignore_index=True))
        _compare_outputs(actual, expected, tolerance)
    except InputError as error:
        other_suffixes = ".onnx or .skops" if suffix == ".sql" else ".skops"
        raise InputError(
            f"{model_id} cannot be written as {suffix}: {error}. End --out with {other_suffixes}, "
            "choose another model, or search with --grammar grammars/interpretable.bnf."
        ) from None
    return content


def _predict_outputs(models: ModelBundle, model_id: str, frame: pd.DataFrame) -> pd.DataFrame:
    """Return the margin, probability and prediction that `model_id` of `models` gives each row of `frame`."""
    table = Table.from_frame(frame)
    (margins,), _ = models.decision_function(table, [model_id], allow_changes=True)
    probabilities: Floats | float = np.nan
    if find_calibration(models, model_id):
        probabilities = models.compute_probabilities(model_id, margins, table)
    predictions = np.array(models.target.labels, object)[(margins > 0).astype(int)]
    return pd.DataFrame({"margin": margins, "probability": probabilities, "prediction": predictions})


def _compare_outputs(actual: pd.DataFrame, expected: pd.DataFrame, tolerance: float) -> None:
    """Raise InputError unless `actual` is `expected`. A row within `tolerance` of the threshold may be undecided."""
    margins = expected["margin"].to_numpy()
    scores = actual["score"].to_numpy(float)
    is_undecided = np.isnan(scores) & (np.abs(margins) < 2 * tolerance)
    tie_count = np.count_nonzero(is_undecided & (np.abs(margins) < _MIN_TOLERANCE))
    if tie_count > 1 or is_undecided.mean() > _MAX_UNDECIDED_FRACTION:
        raise InputError(
            "its threshold lies on a score that many rows share, and rounding would decide those rows"
        )
    score_tolerance = max(tolerance, _MIN_TOLERANCE)
    is_equal = np.isclose(scores, margins + DEFAULT_THRESHOLD, rtol=score_tolerance, atol=score_tolerance)
    is_equal &= actual["prediction"].to_numpy(object) == expected["prediction"].to_numpy(object)
    is_equal &= np.isclose(
        actual["probability"].to_numpy(float),
        expected["probability"],
        atol=_MAX_CALIBRATION_SLOPE * score_tolerance,
        equal_nan=True,
    )
    mismatch_count = np.count_nonzero(~is_equal & ~is_undecided)
    if mismatch_count:
        raise InputError(
            f"the file would differ from the model in {mismatch_count} of {len(actual):,} trial rows"
        )
