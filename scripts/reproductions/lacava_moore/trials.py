"""One trial: a method is fitted to half of a table, and its models are measured on the other half."""

import json
import time
from itertools import product
from pathlib import Path

import click
import moocore
import numpy as np
import pandas as pd
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_limits

from mogecash.evolution.nsga2 import select_survivors
from mogecash.learners.gerryfair import GerryFairClassifier
from mogecash.learners.symbolic.finishing import refit_formula
from mogecash.learners.symbolic.formula import compute_logits
from mogecash.learners.symbolic.search import run_evolution
from mogecash.learners.training_data import TrainingData
from mogecash.metrics.linear_auditor import LinearAuditor
from mogecash.utils.typing import Bools, Floats

# The paper's name for each method, and the value of the parameter that selects it.
GERRYFAIR_LEARNERS = {"GerryFair": "linear", "GerryFairGB": "boosted"}
SYMBOLIC_SELECTIONS = {
    "Random": "random",
    "Tourn": "tournament",
    "LEX": "lexicase",
    "FLEX": "flex",
    "NSGA2": "nsga2",
    "FLEX-NSGA2": "flex_nsga2",
    "NSGA2-subgroup": "nsga2_subgroup",
}
METHODS = [*GERRYFAIR_LEARNERS, *SYMBOLIC_SELECTIONS]
GAMMAS = np.geomspace(0.001, 0.03, 10)
ERROR_RATE_LABELS = {"fp": 0, "fn": 1}  # The label whose rows each error rate is taken over.
MAX_PICKED_COUNT = 10
# The values in NAME_protected.csv.
FEATURE_ROLE = 0
PROTECTED_ROLE = 1
TARGET_ROLE = 2


def read_table(data_directory: Path, name: str) -> TrainingData:
    """Return the table `name` in `data_directory`: the rows of NAME*.csv, with the roles in NAME_protected.csv."""
    roles_path = data_directory / f"{name}_protected.csv"
    table_paths = sorted(set(data_directory.glob(f"{name}*.csv")) - {roles_path})
    if len(table_paths) != 1:
        raise click.UsageError(
            f"Found {len(table_paths)} tables for {roles_path}. Keep one {name}*.csv beside it."
        )
    table = pd.read_csv(table_paths[0])
    declared_roles = pd.read_csv(roles_path).iloc[0]

    def get_role(column: str) -> int | None:
        # The role of `race` covers race1, race2 and so on. A column without a role is a row number.
        return declared_roles.get(column, declared_roles.get(column.rstrip("0123456789")))

    def encode_role_columns(*roles: int) -> Floats:
        return _encode_columns(table[[column for column in table if get_role(column) in roles]])

    features = encode_role_columns(FEATURE_ROLE, PROTECTED_ROLE)
    labels = encode_role_columns(TARGET_ROLE)[:, 0]
    return TrainingData(features, labels, np.ones(len(table)), encode_role_columns(PROTECTED_ROLE))


def _encode_columns(table: pd.DataFrame) -> Floats:
    """Return `table` with text one-hot encoded. A column with two values gets one indicator."""
    parts = [pd.get_dummies(table[[name]], drop_first=table[name].nunique() == 2) for name in table]
    return pd.concat(parts, axis=1).to_numpy(float)


def fit_and_predict(
    method: str, train: TrainingData, features: Floats, seed: int, population: int, generations: int
) -> tuple[Floats, Bools]:
    """Fit `method` to `train`. Return its probabilities and decisions for `features`, as (model, row) matrices."""
    if method in GERRYFAIR_LEARNERS:
        learner = GERRYFAIR_LEARNERS[method]
        models = [GerryFairClassifier(gamma=gamma, learner=learner, max_iter=generations) for gamma in GAMMAS]
        for model in models:
            model.fit(train.features, train.labels, sensitive_features=train.sensitive_features)
        probabilities = np.array([model.predict_proba(features)[:, 1] for model in models])
        # The paper's GerryFair is the randomised mixture.
        return probabilities, np.random.default_rng([seed, 1]).random(probabilities.shape) < probabilities
    result = run_evolution(
        train,
        selection=SYMBOLIC_SELECTIONS[method],
        seed=seed,
        population=population,
        generations=generations,
        max_depth=6,
        max_dim=20,
    )
    formulas = [
        refit_formula(member.terms, result.scaler, train, prune=False)[0] for member in result.individuals
    ]
    scores = np.array([compute_logits(formula, features) for formula in formulas])
    return expit(scores), scores > 0


def compute_average_precision(scores: Floats, labels: Floats) -> float:
    """Return the average precision of `scores` for `labels`.

    scikit-learn's function gives the same value, but its input checks would cost more than a GerryFair fit.
    """
    all_scores = np.sort(-scores)
    positive_scores = np.sort(-scores[labels == 1])
    true_positive_counts = positive_scores.searchsorted(positive_scores, "right")
    selected_counts = all_scores.searchsorted(positive_scores, "right")
    return float(np.mean(true_positive_counts / selected_counts))


def compute_metrics(probabilities: Floats, decisions: Bools, data: TrainingData) -> dict[str, Floats]:
    """Return each model's violations, accuracy and average precision on `data`.

    `probabilities` and `decisions` are (model, row) matrices.
    """
    metric_values = {
        rate: LinearAuditor(data.sensitive_features, data.labels == label).compute_violations(decisions)
        for rate, label in ERROR_RATE_LABELS.items()
    }
    metric_values["accuracy"] = (decisions == data.labels).mean(axis=1)
    metric_values["aps"] = np.array(
        [compute_average_precision(scores, data.labels) for scores in probabilities]
    )
    return metric_values


def compute_paper_hypervolume(violations: Floats, scores: Floats) -> float:
    """Return the authors' hypervolume of all models' test `violations` and `scores`, against the point (1, 1)."""
    return moocore.hypervolume(np.column_stack([violations, -scores]), ref=[1, 1])


def compute_picked_hypervolume(train_losses: Floats, test_losses: Floats, reference_point: Floats) -> float:
    """Return the fraction of the box below `reference_point` that is dominated in `test_losses`.

    Only models picked from the front of `train_losses` count. Each row of losses is a violation and an error rate.
    """
    if not reference_point.all():
        return 0.0
    front_indices = np.flatnonzero(moocore.is_nondominated(train_losses))
    picked_indices = front_indices[select_survivors(train_losses[front_indices], MAX_PICKED_COUNT)]
    return moocore.hypervolume(test_losses[picked_indices], ref=reference_point) / reference_point.prod()


def compute_reference_points(train: TrainingData, test: TrainingData) -> dict[str, Floats]:
    """Return, by error rate, the violation of logistic regression on `train` and the error of a constant, on `test`."""
    model = make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000))
    model.fit(train.features, train.labels)
    probabilities = model.predict_proba(test.features)[None, :, 1]
    metric_values = compute_metrics(probabilities, probabilities > 0.5, test)
    constant_error = min(test.labels.mean(), 1 - test.labels.mean())
    return {rate: np.array([metric_values[rate][0], constant_error]) for rate in ERROR_RATE_LABELS}


@threadpool_limits.wrap(1)
def run_trial(
    data: TrainingData, method: str, seed: int, population: int, generations: int, output_path: Path
) -> None:
    """Split `data` by `seed`, fit `method` to one half, and write its results to `output_path` as JSON."""
    train_indices, test_indices = np.array_split(np.random.default_rng(seed).permutation(len(data.labels)), 2)
    train = data.take_rows(train_indices, data.weights[train_indices])
    test = data.take_rows(test_indices, data.weights[test_indices])
    start_time = time.process_time()
    probabilities, decisions = fit_and_predict(method, train, data.features, seed, population, generations)
    train_metrics = compute_metrics(probabilities[:, train_indices], decisions[:, train_indices], train)
    test_metrics = compute_metrics(probabilities[:, test_indices], decisions[:, test_indices], test)
    measures = {"cpu_seconds": time.process_time() - start_time}

    for rate, score_name in product(ERROR_RATE_LABELS, ["aps", "accuracy"]):
        measures[f"hv_{rate}_{score_name}"] = compute_paper_hypervolume(
            test_metrics[rate], test_metrics[score_name]
        )
    for rate, reference_point in compute_reference_points(train, test).items():
        train_losses = np.column_stack([train_metrics[rate], 1 - train_metrics["accuracy"]])
        test_losses = np.column_stack([test_metrics[rate], 1 - test_metrics["accuracy"]])
        measures[f"prepicked_{rate}"] = compute_picked_hypervolume(train_losses, test_losses, reference_point)
    measures["best_test_aps"] = test_metrics["aps"].max()

    model_metrics = {name: values.tolist() for name, values in test_metrics.items()}
    # The rename is atomic, so an interrupted trial leaves no file that a later run would take for a result.
    temporary_path = output_path.with_suffix(".part")
    temporary_path.write_text(json.dumps({"measures": measures, "models": model_metrics}), encoding="utf-8")
    temporary_path.replace(output_path)
