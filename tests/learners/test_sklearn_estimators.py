"""Every estimator of scikit-learn can be fitted, saved, loaded and scored, except those that the docs list."""

import re
from pathlib import Path

import numpy as np
import pytest
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import KBinsDiscretizer, StandardScaler
from sklearn.svm import SVC
from sklearn.utils import all_estimators

from mogecash.data.notation import ValueFormat
from mogecash.data.schema import Feature, Schema
from mogecash.evaluation.cross_validator import CrossValidator
from mogecash.evaluation.dry_run import try_configuration
from mogecash.grammar import parse_phenotype
from mogecash.learners import registry
from mogecash.learners.adapters import get_constructor_params
from mogecash.metrics.contingency import SensitiveFeature
from mogecash.metrics.labels import GroupedLabels, SensitiveFeatureValues
from mogecash.storage.fit_files import dump_fits, load_fits
from mogecash.utils.errors import InputError

pytestmark = pytest.mark.filterwarnings("ignore")

ROW_COUNT = 60
TRAIN_INDICES = np.arange(48)
# Each is given to every class that has the parameter, to meet a requirement or to shorten the fit.
COMMON_PARAMS = {
    "estimator": "LogisticRegression()",
    "estimators": "[(a, LogisticRegression()), (b, GaussianNB())]",
    "n_components": "1",
    "n_estimators": "2",
    "max_iter": "3",
    "cv": "2",
}
PARAMS_BY_CLASS = {
    "AdaBoostRegressor": {"estimator": "Ridge()"},
    "BaggingRegressor": {"estimator": "Ridge()"},
    "ColumnTransformer": {"transformers": "[(a, MinMaxScaler(), (0, 1))]"},
    "FeatureUnion": {"transformer_list": "[(a, PCA()), (b, MinMaxScaler())]"},
    "IsotonicRegression": {"out_of_bounds": "clip"},
    "LabelPropagation": {"gamma": "1"},
    "LabelSpreading": {"gamma": "1"},
    "MissingIndicator": {"features": "all"},
    "MultiOutputRegressor": {"estimator": "Ridge()"},
    "OneHotEncoder": {"handle_unknown": "ignore"},
    "OrdinalEncoder": {"handle_unknown": "use_encoded_value", "unknown_value": "-1"},
    "RANSACRegressor": {"estimator": "Ridge()", "min_samples": "10", "residual_threshold": "1"},
    "RadiusNeighborsClassifier": {"radius": "9"},
    "RadiusNeighborsRegressor": {"radius": "9"},
    "RegressorChain": {"estimator": "Ridge()"},
    "SelectFdr": {"alpha": "1"},
    "SparseCoder": {"dictionary": "((1, 0, 0), (0, 1, 0))"},
    "StackingRegressor": {"estimators": "[(a, Ridge()), (b, SVR())]"},
    "TSNE": {"max_iter": "250"},
    "TheilSenRegressor": {"max_subpopulation": "20"},
    "VotingRegressor": {"estimators": "[(a, Ridge()), (b, SVR())]"},
}
PREFIXES_BY_CLASS = {"IsotonicRegression": "SelectKBest(k=1) >> "}


@pytest.fixture(scope="module")
def cross_validator():
    rng = np.random.default_rng(0)
    matrix = rng.normal(size=(ROW_COUNT, 3)).astype(np.float32)
    y = matrix[:, 0] > 0.5 * rng.normal(size=ROW_COUNT)
    groups = SensitiveFeatureValues(SensitiveFeature("group", ("a", "b")), np.arange(ROW_COUNT) % 2)
    schema = Schema(tuple(Feature(name, ValueFormat(), ()) for name in "abc"))
    folds = [(TRAIN_INDICES, np.arange(len(TRAIN_INDICES), ROW_COUNT))]
    labels = GroupedLabels(y, [groups])
    return CrossValidator(matrix, schema, labels, folds, registry.EstimatorRegistry(), seed=0)


def predict_after_reload(phenotype, cross_validator):
    """Return the scores of `phenotype` once it is saved and loaded, which must equal those before."""
    fit = cross_validator.fit(parse_phenotype(phenotype))
    cross_validator.predict_out_of_fold(fit)
    # A run reads both of these for each model on its front.
    assert fit.complexity >= 0
    cross_validator.contains_training_data(fit)
    scores = load_fits(dump_fits(fit), Path(), ()).predict_scores(cross_validator.matrix)
    np.testing.assert_allclose(scores, fit.predict_scores(cross_validator.matrix), atol=1e-6, equal_nan=False)
    return scores


def format_phenotype(name, estimator_class, is_learner):
    valid_names = get_constructor_params(estimator_class)
    params = {param: value for param, value in COMMON_PARAMS.items() if param in valid_names}
    params |= PARAMS_BY_CLASS.get(name, {})
    arguments = ", ".join(f"{param}={value}" for param, value in params.items())
    prefix = PREFIXES_BY_CLASS.get(name, "MinMaxScaler(clip=True) >> ")
    return f"{prefix}{name}({arguments})" + ("" if is_learner else " >> DecisionTreeClassifier()")


def read_documented_exceptions():
    text = (Path(__file__).parents[2] / "docs/steps.md").read_text(encoding="utf-8")
    table = text.partition("| Cannot be a step |")[2].partition("\n\n")[0]
    return set(re.findall(r"`(\w+)`", table))


@pytest.mark.slow
def test_only_documented_estimators_fail(cross_validator, monkeypatch):
    assert set(registry.UNSUPPORTED_CLASSES) == read_documented_exceptions()
    monkeypatch.setattr(registry, "UNSUPPORTED_CLASSES", {})  # Each exception must fail by itself.
    learner_classes = dict(all_estimators(["classifier", "regressor"]))
    errors = {}
    transformer_classes = dict(all_estimators("transformer"))
    # This one is experimental, and is listed only after some import has enabled it.
    transformer_classes.pop("IterativeImputer", None)
    for name, estimator_class in (transformer_classes | learner_classes).items():
        phenotype = format_phenotype(name, estimator_class, name in learner_classes)
        try:
            predict_after_reload(phenotype, cross_validator)
        except Exception as error:
            errors[name] = str(error)[:200]
    exceptions = read_documented_exceptions()
    assert set(errors) == exceptions, "\n".join(
        f"{name}: {errors.get(name)}" for name in set(errors) ^ exceptions
    )


@pytest.mark.parametrize(
    "phenotype",
    [
        *[
            f"SelectKBest(score_func={name}, k=1) >> Ridge()"
            for name in ("f_regression", "mutual_info_classif", "sklearn.feature_selection.r_regression")
        ],
        "FeatureAgglomeration(pooling_func=np.median) >> Ridge()",
        "FunctionTransformer(func=np.tanh) >> Ridge()",
        "KBinsDiscretizer() >> StandardScaler() >> KNeighborsClassifier()",
        "KBinsDiscretizer() >> KNeighborsClassifier()",
        "PLSRegression(n_components=1) >> Ridge()",
        "TweedieRegressor(power=1.5, alpha=0.1)",
        "LogisticRegression(penalty=elasticnet, l1_ratio=0.5)",
        "VotingClassifier(estimators=[(a, make_pipeline(PCA(), SVC())), (b, GaussianNB())])",
    ],
)
def test_reloaded_configuration_predicts_labels(phenotype, cross_validator):
    scores = predict_after_reload(phenotype, cross_validator)
    assert np.corrcoef(scores, cross_validator.labels.y)[0, 1] > 0.3


@pytest.mark.parametrize(
    ("phenotype", "oracle_steps", "logit_scale"),
    [
        ("KBinsDiscretizer() >> SVC()", [KBinsDiscretizer(), SVC()], 2),
        ("LogisticRegression(penalty=l1)", [LogisticRegression(l1_ratio=1, solver="liblinear")], 1),
    ],
)
def test_scores_match_sklearn_pipeline(phenotype, oracle_steps, logit_scale, cross_validator):
    matrix = cross_validator.matrix
    oracle = make_pipeline(StandardScaler(), *oracle_steps)
    oracle.fit(matrix[TRAIN_INDICES], cross_validator.labels.y[TRAIN_INDICES])
    expected = expit(logit_scale * oracle.decision_function(matrix))
    assert predict_after_reload(phenotype, cross_validator) == pytest.approx(expected, abs=1e-3)


def test_mutual_information_depends_only_on_seed():
    tied_features = np.random.default_rng(0).integers(3, size=(ROW_COUNT, 3)).astype(float)
    scores = []
    for seed in (1, 1, 2):
        selector = registry.EstimatorRegistry().build_estimator(
            "SelectKBest", {"score_func": "mutual_info_classif", "k": 1}, seed
        )
        scores.append(selector.fit(tied_features, tied_features[:, 0] > 0).scores_.tolist())
    assert scores[0] == scores[1] != scores[2]


@pytest.mark.parametrize("name", ["VotingClassifier", "StackingClassifier"])
def test_ensemble_of_learners_gets_scaled_inputs(name, cross_validator):
    fit = cross_validator.fit(parse_phenotype(f"{name}(estimators=[(a, SVC()), (b, GaussianNB())])"))
    assert fit.folds[0].encoder.style == "scaled"


@pytest.mark.parametrize(
    ("phenotype", "expected"),
    [
        ("GammaRegressor()", "needs a positive target"),
        ("GridSearchCV(estimator=SVC())", "SVC(C=<log"),
        ("FixedThresholdClassifier(estimator=SVC(), threshold=0.3)", "Cutoff(rate="),
        ("IsolationForest()", "not a classifier, regressor or transformer"),
        ("SelectKBest(score_func=f_clasif) >> Ridge()", "Use one of chi2, f_classif"),
        ("FunctionTransformer(func=np.load) >> Ridge()", "cannot be np.load"),
        ("SelectKBest(score_func=chi2) >> Ridge()", "MinMaxScaler(clip=True) >>"),
        ("ColumnTransformer(transformers=[(a, PCA(), [x0, x1])]) >> Ridge()", "ApplyTo("),
    ],
)
def test_try_configuration_error_shows_remedy(phenotype, expected):
    with pytest.raises(InputError, match=re.escape(expected)):
        try_configuration(parse_phenotype(phenotype))
