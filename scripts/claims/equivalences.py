"""Claim: equivalent inputs, and equivalent ways to ask, give the same answer."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import norm

import mogecash
from claims import commands
from claims.figures import compute_metric_distributions, read_metric_values
from claims.generator import TARGET
from claims.resampling import LEVEL
from claims.results import ClaimResult, compare_arrays, make_result
from claims.trial import SCORE_THRESHOLD, Run, Trial

_ROW_COUNT = 1000
_FIGURE_TOLERANCE = 2e-6  # A front rounds its figures to 6 decimals.
_SCORE_TOLERANCE = 1e-8
_NOISE_COLUMN = "noise"
_NEW_COLUMN_NAMES = {
    "income": "Yearly pay",
    "debt_ratio": "x2",
    "commute": "Anfahrt_Länge",
    "job": "a-trade",
    "region": "order",
    TARGET: "y",
}


def check_equivalence(trial: Trial) -> Iterator[ClaimResult]:
    """Check the one equivalence that the scenario of `trial` names."""
    checks = {
        "recoded_labels": _check_recoded_labels,
        "renamed_columns": _check_renamed_columns,
        "noise_column": _check_noise_column,
        "audit": _check_audit,
        "python": _check_python,
    }
    name = trial.scenario.equivalence
    try:
        yield from checks[name](trial)
    except commands.REFUSALS as error:
        # With a noise column the scores differ, so a refusal for tied scores is possible.
        if name == "noise_column":
            raise
        yield make_result(name, False, f"only the equivalent request is refused: {error}")


def _check_recoded_labels(trial: Trial) -> Iterator[ClaimResult]:
    positive = 1 if trial.population.labels[1] == 0 else 0
    labels = np.where(trial.encode_labels(trial.table[TARGET]), positive, 1 - positive)
    labels = np.where(trial.table[TARGET].notna(), labels, None)
    run = trial.run_search(
        "recoded", trial.table.assign(**{TARGET: labels}), trial.options | {"positive": positive}
    )
    yield from _compare_runs(trial, "recoded_labels", run, trial.fresh_table.head(_ROW_COUNT), positive)


def _check_renamed_columns(trial: Trial) -> Iterator[ClaimResult]:
    options = trial.options | {"target": _NEW_COLUMN_NAMES[TARGET]}
    if "monotone" in options:
        options["monotone"] = {_NEW_COLUMN_NAMES[name]: sign for name, sign in options["monotone"].items()}
    run = trial.run_search("renamed", trial.table.rename(columns=_NEW_COLUMN_NAMES), options)
    table = trial.fresh_table.head(_ROW_COUNT).rename(columns=_NEW_COLUMN_NAMES)
    yield from _compare_runs(trial, "renamed_columns", run, table, options["positive"])


def _check_noise_column(trial: Trial) -> Iterator[ClaimResult]:
    """Fit one configuration of the front again, since a search over other columns would take another path."""
    model_id = trial.model_ids[0]
    original = trial.run.front.loc[model_id]
    table = trial.table.copy()
    table.insert(
        len(table.columns) - 1, _NOISE_COLUMN, trial.create_rng("noise").normal(size=len(table)).round(2)
    )
    options = {
        name: value for name, value in trial.options.items() if name not in ("population", "generations")
    }
    run = trial.run_search("noise", table, options | {"configuration": original["configuration"]})
    roles = _read_roles(run)
    expected_roles = _read_roles(trial.run)
    expected_roles["features"].append(_NOISE_COLUMN)
    yield make_result("noise_column_roles", roles == expected_roles, f"{roles}, expected {expected_roles}")
    for name, distribution in compute_metric_distributions(trial, model_id, ["accuracy", "spd"]).items():
        value = run.front[f"val_{name}"].iloc[0]
        expected = original[f"val_{name}"]
        # Both figures have sampling error.
        excess = abs(value - expected) / (np.sqrt(2) * distribution.standard_error) - norm.isf(LEVEL / 2)
        detail = f"{model_id}: val_{name} is {value:.4f} with the noise column, and {expected:.4f} without it"
        yield make_result("noise_column_figures", excess <= 0, detail, LEVEL, max(excess, 0))


def _check_audit(trial: Trial) -> Iterator[ClaimResult]:
    """Audit the test rows, from the saved model and from a column of its decisions."""
    model_id = trial.model_ids[0]
    table = trial.test_table.assign(decision=trial.predictor.predict(trial.test_table, model=model_id))
    options = trial.build_audit_options("test_rows", table)
    # An audit has no shares of approvals, and gives each estimator's gap under another key.
    metric_values = read_metric_values(trial, model_id, "test").filter(
        regex="^(?!.*_(share|regression|weighting)$)"
    )
    model_options = {"model": trial.run.directory, "model_id": model_id}
    yield from _compare_audit(f"{model_id} by --model", options | model_options, metric_values)
    column_options = {"predictions": "decision", "positive_decision": options["positive"]}
    decision_values = metric_values[["accuracy", "aod", "spd", "subgroup", "selection_rate"]]
    yield from _compare_audit(f"{model_id} by --predictions", options | column_options, decision_values)


def _check_python(trial: Trial) -> Iterator[ClaimResult]:
    options = dict(trial.options)
    protected = options.pop("protected")
    search = mogecash.FairSearch(grammar=trial.grammar_path, n_jobs=1, **options)
    features = trial.population.hide_true_groups(trial.table).drop(columns=TARGET)
    search.fit(features, trial.table[TARGET], sensitive_features=protected)
    yield _compare_fronts("python", search.front_, trial.run.front)
    model_id = trial.model_ids[0]
    if model_id not in search.front_.index:
        return
    table = trial.fresh_table.head(_ROW_COUNT)
    output, _ = trial.run_predict(trial.run, table, "--probabilities")
    decisions = trial.encode_labels(search.predict(table, model=model_id))
    yield compare_arrays("python", "decisions", decisions, trial.encode_labels(output["prediction"]))
    probabilities = search.predict_proba(table, model=model_id)[
        :, trial.encode_labels(search.classes_).argmax()
    ]
    yield compare_arrays("python", "probabilities", probabilities, output["probability"], _SCORE_TOLERANCE)


def _read_roles(run: Run) -> dict[str, Any]:
    roles = run.read_json("run.json")["roles"]
    names = ("protected", "audit", "features", "group_by", "weight", "incumbent", "split_by", "merged")
    return {name: roles[name] for name in names}


def _compare_audit(
    subject: str, options: Mapping[str, Any], metric_values: pd.Series
) -> Iterator[ClaimResult]:
    arguments = commands.format_arguments(options)
    report = json.loads(commands.invoke_command("audit", "--json", *arguments).stdout)
    for name, figure in metric_values.items():
        yield compare_arrays("audit", f"{subject}, test_{name}", [figure], [report[name]], _FIGURE_TOLERANCE)


def _compare_fronts(kind: str, front: pd.DataFrame, expected: pd.DataFrame) -> ClaimResult:
    metric_values, expected_values = (table.filter(regex="^(val|test)_") for table in (front, expected))
    return compare_arrays(kind, "figures of the front", metric_values, expected_values, _FIGURE_TOLERANCE)


def _compare_runs(
    trial: Trial, kind: str, run: Run, table: pd.DataFrame, positive: Any
) -> Iterator[ClaimResult]:
    """Compare `run` with the trial's own. `table` and `positive` are the fresh rows and the label in its coding."""
    yield _compare_fronts(kind, run.front, trial.run.front)
    if trial.model_ids[0] not in run.front.index:
        return
    output, _ = trial.run_predict(run, table, "--scores")
    scores = trial.predict_scores(trial.model_ids[0], trial.fresh_table.head(_ROW_COUNT))
    yield compare_arrays(kind, "scores", output["score"], scores, _SCORE_TOLERANCE)
    yield compare_arrays(kind, "decisions", output["prediction"] == positive, scores > SCORE_THRESHOLD)
