"""`FairSearch`: the search as a scikit-learn estimator. It runs the same code as `mogecash run`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Self

import numpy as np
import pandas as pd
from joblib import effective_n_jobs
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from mogecash.config.builder import build_config
from mogecash.config.run_config import OPTIONS
from mogecash.config.spelling import translate_option_names
from mogecash.data.missing import mask_declared_values
from mogecash.data.reading import read_table
from mogecash.data.table import Table
from mogecash.predictor import Bounds, Predictor, wrap_python_call
from mogecash.report.outputs import write_report
from mogecash.search.clock import Clock
from mogecash.storage import history
from mogecash.utils.errors import InputError
from mogecash.utils.frames import WEIGHT_COLUMN, as_frame, build_labeled_frame
from mogecash.utils.typing import Bools
from mogecash.workflows.run import RunRequest, run_search

_FRAME_NAME = "a DataFrame"  # Stands for a file's name in what a run records of its table.


@dataclass(kw_only=True, eq=False, repr=False)
class FairSearch(Predictor, ClassifierMixin, BaseEstimator):
    """A search for the best trade-offs between accuracy and fairness.

    Each parameter is the option of `mogecash run` with the same name (docs/running.md), and None takes that
    option's default. docs/python.md has examples.

    Parameters
    ----------
    grammar : str or Path, optional
        The file of the search space. The default is the shipped cash.bnf.
    objectives : list of str, optional
        The metrics that models compete on.
    mode : {"neutral", "blind", "inferred", "aware"}, optional
        What a model may know of the groups. The default is "blind".
    max, min : mapping of str to float, optional
        Upper and lower bounds, by metric.
    positive : label, list of labels or str, optional
        The favorable label, several of them, or a comparison such as ">=10".
    audit, drop, keep, categorical, numeric : list of str, optional
        Columns to withhold and audit, to leave out, to use as they are, to read as codes, and to read as quantities.
    group_by : str, optional
        The column whose equal values stay on one side of every split, or "none".
    incumbent : str, optional
        The column of decisions or scores of the model in use today.
    positive_decision : label, optional
        The value in the `incumbent` column that is the favorable decision.
    missing : mapping, optional
        For each column, a code or a list of codes to read as missing, as in {"income": -999}.
    group_probabilities : mapping, optional
        For a protected attribute whose groups are estimated, the columns of `X` that hold their probabilities, as
        in {"race": ["p_white", "p_black"]}.
    intersections : bool, optional
        Whether every gap also covers the intersections of the protected columns.
    rate : float, "incumbent" or "any", optional
        The fraction of rows that every model selects.
    cost : mapping, optional
        The price of each kind of error, as in {"fp": 5, "fn": 1}.
    reference : mapping, optional
        For a protected column, the group that gaps are measured against.
    monotone : "auto", mapping or list of those, optional
        For a column, "+" or 1 if scores must rise with it, "-" or -1 if they must fall, or a list of its categories
        from the lowest score to the highest. With "auto", as in `["auto", {"income": 1}]`, every other column keeps
        the direction of its effect on the outcome, or is left out if it has none; 0 exempts a column from that.
    weight, split_by : str, optional
        The column of row weights, and the column of times by which the latest rows are the test.
    test_data : str, Path, DataFrame or tuple, optional
        The test rows: a file, a frame that has the target, or (X, y) with any sensitive features and weights.
    allow_changes : bool, optional
        Whether to accept `test_data` in which a whole column is unlike the training table's.
    method : str, optional
        "moge", or a baseline: "random", "defaults", "exponentiated-gradient" or "gerryfair".
    preset : "paper", optional
        Chen et al.'s method as published.
    population, generations : int, optional
        The genomes in each generation, and the number of generations.
    screening, starting_genomes, shrinkage : bool, optional
        Whether to drop weak genomes early, to begin with strong ones, and to floor gaps at their noise.
    ge : mapping, optional
        Settings of evolution, as in {"crossover": 0.9}.
    start : str, Path or list, optional
        Genomes or configurations to begin with, or a file of them.
    configuration : str, optional
        One model to evaluate in place of a search.
    time, fit_timeout : float, optional
        The seconds for the whole search, and for one fit.
    test_size : float, optional
        The fraction of rows that is held back for the test.
    folds, min_rows, front_size : int, optional
        The folds of cross-validation, the rows that a group needs to steer the search, and the most models to save.
    plugins : list of str, optional
        Estimators and metrics of your own, each as "module:name".
    out : str or Path, optional
        Where to keep the run directory and its report.
    resume : bool, default=False
        Whether to continue the run in `out`.
    n_jobs : int, optional
        The number of worker processes. The default is one for each core.
    scheduler : str, optional
        The address of a Dask scheduler to evaluate on.
    random_state : int, RandomState or Generator, optional
        The seed of the splits, the search and every fit. The default is 0.

    Attributes
    ----------
    front_ : DataFrame
        The table of front.csv, indexed by id.
    history_ : DataFrame or None
        One row for each individual that the search bred.
    notes_ : list of str
        The caveats to read before the results.
    classes_ : ndarray of shape (2,)
        The two labels, sorted.
    n_features_in_ : int
        The number of columns of X.
    """

    grammar: str | Path | None = None
    objectives: Sequence[str] | None = None
    mode: str | None = None
    max: Bounds = None
    min: Bounds = None
    positive: Any = None
    audit: Sequence[str] | None = None
    drop: Sequence[str] | None = None
    keep: Sequence[str] | None = None
    categorical: Sequence[str] | None = None
    numeric: Sequence[str] | None = None
    group_by: str | None = None
    incumbent: str | None = None
    positive_decision: Any = None
    missing: Mapping[str, Any] | None = None
    group_probabilities: Mapping[str, Sequence[str]] | None = None
    intersections: bool | None = None
    rate: float | str | None = None
    cost: Mapping[str, float] | None = None
    reference: Mapping[str, Any] | None = None
    monotone: str | Mapping[str, Any] | Sequence[str | Mapping[str, Any]] | None = None
    weight: str | None = None
    split_by: str | None = None
    test_data: Any = None
    allow_changes: bool | None = None
    method: str | None = None
    preset: str | None = None
    population: int | None = None
    generations: int | None = None
    screening: bool | None = None
    ge: Mapping[str, Any] | None = None
    starting_genomes: bool | None = None
    start: str | Path | Sequence[Any] | None = None
    shrinkage: bool | None = None
    configuration: str | None = None
    time: float | None = None
    fit_timeout: float | None = None
    test_size: float | None = None
    folds: int | None = None
    min_rows: int | None = None
    front_size: int | None = None
    plugins: Sequence[str] | None = None
    out: str | Path | None = None
    resume: bool = False
    n_jobs: int | None = None
    scheduler: str | None = None
    random_state: int | None = None

    @wrap_python_call()
    def fit(self, X: Any, y: Any, sensitive_features: Any = None, sample_weight: Any = None) -> Self:
        """Run the search, and keep the models of its front.

        Parameters
        ----------
        X : DataFrame or array of shape (n_samples, n_features)
            The training rows.
        y : array-like of shape (n_samples,)
            The labels. None or NaN marks a row without an outcome, which counts in selection rates and their gaps.
        sensitive_features : str, list of str, DataFrame, Series or array, optional
            The names of the protected columns of `X`, or those columns themselves.
        sample_weight : array-like of shape (n_samples,), optional
            The weight of each row.

        Returns
        -------
        FairSearch
            This estimator.
        """
        clock = Clock()
        if y is None:
            raise InputError("FairSearch requires y to be passed, but the target y is None. Give the labels.")
        if sample_weight is not None and self.weight:
            raise InputError("Give either sample_weight or the column `weight`, not both.")
        target_name = str(getattr(y, "name", None) or "target")
        frame, protected_names = build_labeled_frame(X, y, target_name, sensitive_features, sample_weight)
        table = Table.from_frame(frame)
        options = self._collect_options() | {"target": target_name, "protected": protected_names or None}
        if sample_weight is not None:
            options["weight"] = WEIGHT_COLUMN
        config = build_config(**options)
        grammar_path = None if self.grammar is None else Path(self.grammar)
        test_table, test_name = self._read_test_data(target_name)
        request = RunRequest(
            table, _FRAME_NAME, grammar_path, config, test_table=test_table, test_name=test_name
        )
        with TemporaryDirectory() as temporary_directory:
            run_directory = run_search(request, Path(self.out or temporary_directory), self.resume, clock)
            if self.out:
                write_report(run_directory)
            self._load_models(run_directory.path, config.plugins)
            has_history = run_directory.has_history and not self.configuration
            self.history_ = pd.DataFrame(history.tabulate_individuals(run_directory)) if has_history else None
            self.notes_: list[str] = list(map(translate_option_names, run_directory.metadata.notes))
        self.n_features_in_ = as_frame(X).shape[1]
        is_favorable, is_labeled = self._models.target.read_outcomes(
            mask_declared_values(table, config.missing)
        )
        labels = _select_labels(y, is_labeled)
        if len(pd.unique(labels)) == 2:
            is_favorable = is_favorable[is_labeled]
            self._set_classes(labels[[is_favorable.argmin(), is_favorable.argmax()]])
        return self

    def _read_test_data(self, target_name: str) -> tuple[Table | None, str]:
        """Return the table that `test_data` gives, if any, and the name to record for it."""
        if self.test_data is None:
            return None, ""
        if isinstance(self.test_data, str | Path):
            return read_table(Path(self.test_data)), str(self.test_data)
        frame = self.test_data
        if isinstance(frame, tuple):
            test_X, test_y, *further_columns = frame
            frame = build_labeled_frame(test_X, test_y, target_name, *further_columns)[0]
        return Table.from_frame(as_frame(frame)), _FRAME_NAME

    def _collect_options(self) -> dict[str, Any]:
        """Return the parameters that are options of a run, by their names in RunConfig."""
        parameters = self.get_params()
        if isinstance(self.random_state, np.random.RandomState | np.random.Generator):
            parameters["random_state"] = int.from_bytes(self.random_state.bytes(3))
        if self.n_jobs:
            parameters["n_jobs"] = effective_n_jobs(self.n_jobs)
        options = {name: parameters.get(option.parameter) for name, option in OPTIONS.items()}
        return {
            name: value.item() if isinstance(value, np.generic) else value for name, value in options.items()
        }

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        tags.input_tags.allow_nan = tags.input_tags.sparse = tags.input_tags.string = True
        return tags

    def _check_fitted(self) -> None:
        check_is_fitted(self, "classes_")


def _select_labels(y: Any, is_labeled: Bools) -> np.ndarray:
    """Return the elements of `y` that `is_labeled` marks, in the type that they would have without the others."""
    if is_labeled.all():
        return np.asarray(y).reshape(-1)
    return pd.Series(np.asarray(y, dtype=object).reshape(-1)[is_labeled]).infer_objects().to_numpy()
