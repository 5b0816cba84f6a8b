"""The names in Python code for scikit-learn that a phenotype accepts, and the advice for those that it does not."""

import inspect

from mogecash.utils.errors import InputError
from mogecash.utils.sklearn_classes import load_sklearn_classes

PIPELINE_STEP = "Pipeline"
PIPELINE_CONSTRUCTORS = (PIPELINE_STEP, "make_pipeline")
SKIPPED_STEPS = ("None", "passthrough")

# The qualifiers that are dropped from a name. Any other could mean a different class of the same name.
_LIBRARY_NAMES = "sklearn lightgbm lgb lgbm xgboost xgb catboost mogecash"
_SKLEARN_MODULE_NAMES = (
    "calibration cluster compose cross_decomposition decomposition discriminant_analysis dummy ensemble "
    "feature_selection gaussian_process impute kernel_approximation kernel_ridge linear_model manifold "
    "model_selection multiclass naive_bayes neighbors neural_network pipeline preprocessing "
    "random_projection semi_supervised svm tree"
)
_KNOWN_MODULES = frozenset(_LIBRARY_NAMES.split() + _SKLEARN_MODULE_NAMES.split())
_NUMERIC_MODULES = ("np", "numpy", "scipy", "stats", "math", "random")
_NUMERIC_FUNCTIONS = ("range", "linspace", "logspace", "uniform", "loguniform", "randint", "int", "float")
_ADVICE_BY_FUNCTION = {
    "make_column_transformer": "write ApplyTo(columns=(age, income), steps=MinMaxScaler()) >> ... in its place",
    "make_union": "write FeatureUnion(transformer_list=[(a, PCA()), (b, SelectKBest())]) in its place",
}
_LIST_ADVICE = (
    "a configuration is one chain of steps, not a list. Join steps with >>, as in MinMaxScaler() >> GaussianNB(); "
    "separate alternatives with |; or combine learners as "
    "VotingClassifier(estimators=[(a, GaussianNB()), (b, LogisticRegression())], voting=soft)"
)
ADVICE_BY_OPENING_BRACKET = {
    "[": _LIST_ADVICE,
    "(": _LIST_ADVICE,
    "{": (
        "a configuration is one chain of steps, not a dictionary. Write each step as a call, and join them "
        "with >>, as in <scaler> >> GaussianNB() with <scaler> ::= MinMaxScaler() | None"
    ),
}


def strip_module(name: str) -> str:
    """Return `name` without a known module: SVC for sklearn.svm.SVC or svm.SVC."""
    parts = name.split(".")
    return parts[-1] if parts[0] in _KNOWN_MODULES else name


def resolve_step_name(name: str) -> str:
    """Return the step that a call of the possibly dotted `name` stands for, or raise an InputError."""
    step_name = strip_module(name)
    module, _, class_name = step_name.rpartition(".")
    if module.partition(".")[0] in _NUMERIC_MODULES or step_name in _NUMERIC_FUNCTIONS:
        raise InputError(
            f"{name} is not run, since a grammar is data. Write a number, or a range for the search to "
            "choose from, such as <log 0.001..1000>, <real 0..1 step 0.1> or <int 1..10>"
        )
    if module:
        raise InputError(
            f"{module} is not imported. Write {class_name}(...), and add --plugin {module}:{class_name}"
        )
    if step_name in _ADVICE_BY_FUNCTION:
        raise InputError(f"{step_name} is not a step; {_ADVICE_BY_FUNCTION[step_name]}")
    return step_name


def format_positional_advice(step_name: str, index: int, value_text: str) -> str:
    """Return how to write `value_text`, the positional argument at `index` of `step_name`, with its name."""
    estimator_class = load_sklearn_classes().get(step_name)
    param_names = list(inspect.signature(estimator_class).parameters) if estimator_class else []
    advice = f"{step_name} takes each parameter as name=value"
    if index < len(param_names):
        return f"{advice}. Write {param_names[index]}={value_text}"
    return f"{advice}, as in LogisticRegression(C=0.1). Give {value_text} its name"
