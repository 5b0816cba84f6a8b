import numpy as np
import pytest

from mogecash.config.builder import build_config
from mogecash.data.table import Table
from mogecash.estimator import FairSearch
from mogecash.evaluation.cross_validator import CrossValidator
from mogecash.grammar import parse_phenotype
from mogecash.models.inspection import describe_fit
from mogecash.workflows.problem_setup import prepare_problem


@pytest.fixture(scope="module")
def cross_validator(make_edge_case_data):
    config = build_config(target="loan", protected=("sex",), folds=1, test_size=0)
    return prepare_problem(Table.from_frame(make_edge_case_data()), config).cross_validator


def evaluate_tree_text(lines, row):
    """Return the leaf that `row` reaches in the nested if and else of `lines`."""
    indent, _, header = lines[0].partition("if ")
    name, _, threshold = header.partition(":")[0].partition(" <= ")
    else_index = next(index for index, line in enumerate(lines) if line.startswith(indent + "else"))
    goes_left = np.float32(row[name]) <= np.float32(threshold)
    branch = lines[:else_index] if goes_left else lines[else_index:]
    leaf = branch[0].partition(":")[2]
    return float(leaf) if leaf else evaluate_tree_text(branch[1:], row)


@pytest.mark.parametrize("transformer", ["", "Decorrelate() >> ", "SelectKBest(k=3) >> "])
def test_describe_fit_gives_coefficients_in_column_units(
    cross_validator: CrossValidator, make_edge_case_data, transformer
):
    fit = cross_validator.fit(
        parse_phenotype(f"KeepColumns(columns=(hobby, age, job)) >> {transformer}Ridge()")
    )
    frame = make_edge_case_data(50, 1).assign(job="Cöok (é)")
    values = {"(intercept)": 1, "hobby": frame["hobby"], "age": frame["age"], "job=Cöok (é)": 1}
    scores = sum(coefficient * values.get(name, 0) for name, coefficient in describe_fit(fit)["rows"])
    expected = fit.predict_scores(cross_validator.schema.transform(Table.from_frame(frame)))
    np.testing.assert_allclose(scores, expected, atol=1e-4)


@pytest.mark.slow
def test_front_stores_one_tree_that_reproduces_scores(fit_configuration, make_edge_case_data):
    search: FairSearch = fit_configuration(
        "KeepColumns(columns=(hobby, age)) >> DecisionTreeClassifier(max_depth=3)"
    )
    entry = search._front.get_model("m01")
    [(fit_name, _)] = entry.members
    [tree_text] = search._front.fit_descriptions[fit_name]["texts"]
    frame = make_edge_case_data(50, 1)
    scores = np.array([evaluate_tree_text(tree_text.split("\n"), row) for _, row in frame.iterrows()])
    np.testing.assert_allclose(
        scores - entry.threshold, -search.decision_function(frame, model="m01"), atol=1e-4
    )
