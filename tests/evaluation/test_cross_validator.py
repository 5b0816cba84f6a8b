import io
import zipfile
from fractions import Fraction

import numpy as np
import pytest
from sklearn.linear_model import Ridge
from sklearn.metrics import roc_auc_score
from threadpoolctl import threadpool_limits

from mogecash.evaluation.cross_validator import CrossValidator
from mogecash.evaluation.dry_run import try_configuration
from mogecash.grammar import parse_phenotype
from mogecash.learners.complexity import compute_complexity
from mogecash.metrics.registry import BUILTIN_METRICS
from mogecash.models.fit import FoldEnsemble
from mogecash.storage import fit_files
from mogecash.utils.errors import InputError

LEARNERS = [
    "LogisticRegression(C=0.5)",
    "LogisticRegression(penalty=l1, solver=saga, C=0.5)",
    "LogisticRegression(penalty=None)",
    "DecisionTreeClassifier(max_depth=4, class_weight={0: 0.4, 1: 0.6})",
    "KNeighborsClassifier(n_neighbors=25)",
    "KNeighborsClassifier(n_neighbors=25, algorithm=ball_tree, p=1)",
    "MLPClassifier(hidden_layer_sizes=(8,), learning_rate_init=0.05, max_iter=20)",
    "SVC(kernel=rbf)",
    "Nystroem(n_components=30, gamma=0.05) >> LinearSVC()",
    "LGBMClassifier(n_estimators=20)",
    "LGBMRegressor(n_estimators=20, extra_trees=True)",
    "ExtraTreesClassifier(n_estimators=10, min_samples_leaf=5)",
    pytest.param("HistGradientBoostingClassifier(max_iter=10)", marks=pytest.mark.slow),
    "GradientBoostingClassifier(n_estimators=10)",
    "AdaBoostClassifier(estimator=DecisionTreeClassifier(max_depth=2), n_estimators=10)",
    "CalibratedClassifierCV(estimator=SGDClassifier(), cv=2)",
    "SelectKBest(score_func=f_classif, k=3) >> GaussianNB()",
    "PCA(n_components=5) >> LinearDiscriminantAnalysis()",
    "Decorrelate(strength=0.5) >> DropProxies() >> RidgeClassifier()",
    "SplineTransformer() >> LogisticRegression()",
    "VotingClassifier(estimators=[(a, LogisticRegression()), (b, GaussianNB())], voting=soft)",
    "StackingClassifier(estimators=[(a, KNeighborsClassifier()), (b, GaussianNB())], cv=2)",
    "BaggingClassifier(estimator=GerryFairClassifier(), n_estimators=2)",
    "CalibratedClassifierCV(estimator=KNeighborsClassifier(n_neighbors=25), cv=2)",
    "SelectKBest(k=3) >> Isomap(n_components=3) >> LogisticRegression()",
]
STEPS_THAT_STORE_ROWS = "KNeighbors", "SVC(kernel", "Nystroem", "Isomap"


@pytest.fixture(scope="module")
def cross_validator(make_problem):
    return make_problem(folds=1, test_size=0).cross_validator


@pytest.fixture(scope="module")
def small_validator(make_problem, make_loan_data):
    return make_problem(make_loan_data(600), folds=1, test_size=0).cross_validator


@pytest.fixture(scope="module")
def large_validator(make_problem, make_loan_data):
    return make_problem(make_loan_data(8000), folds=2, test_size=0).cross_validator


def predict_phenotype(cross_validator: CrossValidator, phenotype):
    """Return the out-of-fold scores of `phenotype`."""
    return cross_validator.predict_out_of_fold(cross_validator.fit(parse_phenotype(phenotype)))


def compute_parity_gap(cross_validator: CrossValidator, phenotype):
    """Return the difference between the sexes' selection rates when `phenotype` selects 40% of the rows."""
    scores = predict_phenotype(cross_validator, phenotype)
    is_selected = scores > np.quantile(scores, 0.6)
    sex_codes = cross_validator.labels.sensitive_features[0].codes[cross_validator.validation_indices]
    return is_selected[sex_codes == 1].mean() - is_selected[sex_codes == 0].mean()


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("phenotype", LEARNERS)
def test_learner_fits_tilted_targets_and_survives_saving(
    small_validator: CrossValidator, phenotype, tmp_path
):
    fit = small_validator.fit(parse_phenotype(f"Tilt(toward=aod, strength=0.2) >> {phenotype}"))
    y = small_validator.labels.y[small_validator.validation_indices]
    assert roc_auc_score(y, small_validator.predict_out_of_fold(fit)) > 0.75
    assert compute_complexity(fit.folds[0].steps) > 0
    assert small_validator.contains_training_data(fit) == any(
        name in phenotype for name in STEPS_THAT_STORE_ROWS
    )

    content = fit_files.dump_fits(fit)
    assert b"mogecash" not in zipfile.ZipFile(io.BytesIO(content)).read("schema.json")
    loaded_fit: FoldEnsemble = fit_files.load_fits(content, tmp_path, ())
    matrix = small_validator.matrix[:50]
    assert loaded_fit.predict_scores(matrix).tolist() == fit.predict_scores(matrix).tolist()


@pytest.mark.parametrize(
    "learner", ["Ridge()", "LogisticRegression()", "KNeighborsClassifier(n_neighbors=60)"]
)
@pytest.mark.parametrize(
    "step", ["Tilt(toward=spd)", "Reweigh(strength=2)", "Decorrelate()", "DropProxies(count=2)"]
)
def test_mitigation_reduces_parity_gap(cross_validator, step, learner):
    mitigated_gap = compute_parity_gap(cross_validator, f"{step} >> {learner}")
    assert abs(mitigated_gap) < 0.75 * compute_parity_gap(cross_validator, learner)


@pytest.mark.parametrize("gap_name", ["aod", "eod", "fpr_gap", "subgroup"])
def test_tilt_reduces_named_gap(large_validator: CrossValidator, gap_name):
    labels = large_validator.labels.take_rows(large_validator.validation_indices)
    plain_scores = predict_phenotype(large_validator, "Ridge()")
    tilted_scores = predict_phenotype(large_validator, f"Tilt(toward={gap_name}) >> Ridge()")
    decisions = np.array([plain_scores, tilted_scores]) > 0.5
    plain_gap, tilted_gap = labels.compute_metrics(decisions, BUILTIN_METRICS.select_metrics([gap_name]))[
        gap_name
    ]
    assert tilted_gap < 0.6 * plain_gap


def test_scores_of_tied_neighbors_ignore_thread_count(make_problem, make_loan_data, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "4")
    frame = make_loan_data(3000).round({"skill": 0, "hobby": 0})
    cross_validator: CrossValidator = make_problem(frame, drop=("income",), folds=1).cross_validator
    fit = cross_validator.fit(parse_phenotype("KNeighborsClassifier(algorithm=brute)"))
    scores = []
    for thread_count in (1, 4):
        with threadpool_limits(thread_count):
            scores.append(fit.predict_scores(cross_validator.matrix[:200], thread_count).tolist())
    assert scores[0] == scores[1]


def test_fit_depends_only_on_phenotype_and_seed(make_problem, make_loan_data):
    frame = make_loan_data(400)
    validators: list[CrossValidator] = [
        make_problem(frame, seed=seed, folds=1).cross_validator for seed in (0, 0, 1)
    ]
    validators[1].fit(parse_phenotype("Ridge()"))
    forest = parse_phenotype("ExtraTreesClassifier(n_estimators=3)")
    matrix = validators[0].matrix[:200]
    scores = [validator.fit(forest).predict_scores(matrix).tolist() for validator in validators]
    assert scores[0] == scores[1] != scores[2]


@pytest.mark.parametrize(
    ("phenotype", "message"),
    [
        ("LogisticRegresion()", "Did you mean LogisticRegression"),
        ("DecisionTreeClassifier(max_dept=3)", "Did you mean max_depth"),
        ("LogisticRegression(C=-1)", "C.* must be"),
        ("StandardScaler()", "not a learner"),
        ("Ridge() >> Ridge()", "only a Cutoff"),
        ("Cutoff() >> Ridge()", "last step"),
        ("Ridge() >> Cutoff(rat=0.5)", "Did you mean rate"),
        ("Tilt(toward=sdp) >> Ridge()", "not a gap"),
        ("LGBMClassifier(output_model=x)", "no parameter output_model"),
        ("LGBMClassifier(machines=x)", "no parameter machines"),
        ("LGBMClassifier(objective='binary forcedsplits_filename=x')", "one number or word"),
        ("FeatureAgglomeration(memory=x) >> Ridge()", "touch files"),
        ("BaggingClassifier(estimator=LGBMClassifier(data=x))", "no parameter data"),
        ("HashingVectorizer(input=filename) >> Ridge()", "touch files"),
        ("LGBMClassifier(subsample=0.3)", "does nothing.*subsample_freq"),
        ("SymbolicClassifier(max_depth=99)", "max_depth must be a whole number from 1 to 10"),
        ("Pipeline(memory=x)", "no learner|touch files"),
    ],
)
def test_try_configuration_rejects_invalid_or_unsafe_steps(phenotype, message):
    with pytest.raises(InputError, match=message):
        try_configuration(parse_phenotype(phenotype))


class RowStoringRidge(Ridge):
    def fit(self, X, y):
        self.extras = {"rows": X[::7].copy(), "untrusted_value": Fraction(1, 2)}
        return super().fit(X, y)


def test_plugin_is_checked_for_stored_rows_and_untrusted_types(cross_validator: CrossValidator, monkeypatch):
    monkeypatch.setitem(cross_validator.registry.plugins, "RowStoringRidge", RowStoringRidge)
    fit = cross_validator.fit(parse_phenotype("RowStoringRidge()"))
    assert cross_validator.contains_training_data(fit)
    with pytest.raises(InputError, match="cannot be saved safely"):
        fit_files.check_storable(fit, ())
