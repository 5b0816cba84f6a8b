"""Support for the boosting libraries: XGBoost and CatBoost as plugins, and LightGBM's text format."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

# With these, CatBoost reads or writes files, runs a script, or opens a port.
FILE_PARAMETERS = {
    "allow_writing_files",
    "file_with_hosts",
    "input_borders",
    "node_port",
    "node_type",
    "output_borders",
    "roc_file",
    "save_snapshot",
    "snapshot_file",
    "train_dir",
    "training_options_file",
}
# The bits of a LightGBM split's decision_type.
IS_CATEGORICAL = 1
MISSING_GOES_LEFT = 2
ZERO_IS_MISSING = 4
NAN_IS_MISSING = 8
_PLUGIN_LIBRARIES = ("xgboost", "catboost")
_SEED_PARAMS = ("random_state", "random_seed", "seed")
_XGBOOST_FIXED_PARAMS = {"n_jobs": 1, "verbosity": 0}
_CATBOOST_FIXED_PARAMS = {"thread_count": 1, "allow_writing_files": False, "logging_level": "Silent"}
_CATBOOST_LOGGING_PARAMS = ("verbose", "silent", "logging_level")


def get_booster_library(estimator_class: type) -> str | None:
    """Return "xgboost" or "catboost" if that library defines `estimator_class`, and otherwise None."""
    package_name = estimator_class.__module__.partition(".")[0]
    return package_name if package_name in _PLUGIN_LIBRARIES else None


def complete_params(estimator_class: type, params: dict[str, Any], seed: int) -> dict[str, Any]:
    """Return `params` for a silent, single-threaded `estimator_class`, with `seed` unless they have one."""
    seed_params = {"random_state": seed} if params.keys().isdisjoint(_SEED_PARAMS) else {}
    if get_booster_library(estimator_class) == "xgboost":
        return seed_params | params | _XGBOOST_FIXED_PARAMS
    model_params = {name: value for name, value in params.items() if name not in _CATBOOST_LOGGING_PARAMS}
    return seed_params | model_params | _CATBOOST_FIXED_PARAMS


def to_bytes(model: Any) -> Any:
    """Return `model` as an array of bytes in its library's own format, UBJSON or CBM, which needs no pickle."""
    file_name = "model.ubj" if get_booster_library(type(model)) == "xgboost" else "model.cbm"
    with TemporaryDirectory() as directory:
        path = str(Path(directory, file_name))
        model.save_model(path)
        return np.fromfile(path, np.uint8)


def from_bytes(estimator_class: type, content: Any) -> Any:
    """Return the model of `estimator_class` that `to_bytes` stored as `content`."""
    model = estimator_class(**complete_params(estimator_class, {}, seed=0))
    if get_booster_library(estimator_class) == "xgboost":
        model.load_model(bytearray(content))
    else:
        model.load_model(blob=content.tobytes())
    return model


def count_nodes(model: Any) -> int:
    """Return the number of nodes in the trees of the XGBoost or CatBoost `model`."""
    if get_booster_library(type(model)) == "xgboost":
        return sum(tree.count("\n") for tree in model.get_booster().get_dump())
    return int((2 * model.get_tree_leaf_counts() - 1).sum())


def parse_lightgbm_trees(booster: Any) -> list[dict[str, list[str]]]:
    """Return the fields of each tree of `booster`, as in LightGBM's text format, which is its fastest dump."""
    trees_text = booster.model_to_string().split("end of trees")[0]
    return [_parse_tree_fields(block) for block in trees_text.split("\nTree=")[1:]]


def _parse_tree_fields(block: str) -> dict[str, list[str]]:
    assignments = (line.partition("=") for line in block.splitlines())
    return {name: values.split() for name, _, values in assignments}
