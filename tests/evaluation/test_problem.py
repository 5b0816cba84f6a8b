import numpy as np
import pandas as pd
import pytest

from mogecash.data import splits
from mogecash.evaluation.membership import estimate_membership
from mogecash.evaluation.problem import Problem, build_validation_set
from mogecash.grammar import read_grammar
from mogecash.search.assembly import SearchInputs
from mogecash.search.clock import Clock
from mogecash.search.runner import open_search
from mogecash.storage.journal import Journal
from mogecash.utils.errors import InputError


def search_front(problem: Problem, grammar_path, run_directory):
    journal = Journal(run_directory, len(problem.cross_validator.validation_indices))
    _, membership = estimate_membership(problem)
    validation = build_validation_set(problem, membership)
    with open_search(
        SearchInputs(problem, validation, read_grammar(grammar_path), journal, Clock())
    ) as search:
        return search.archive.front


@pytest.mark.slow
@pytest.mark.usefixtures("shrink_generations")
def test_front_does_not_depend_on_test_rows(
    make_problem, make_loan_data, quick_grammar, tmp_path_factory, monkeypatch
):
    options = {
        "population": 6,
        "generations": 2,
        "folds": 2,
        "jobs": 1,
        "mode": "inferred",
        "positive": "approve",
    }
    frame = make_loan_data(700)
    original: Problem = make_problem(frame, **options)

    # Keep the same split, and shuffle each column of the test rows independently.
    test_indices = original.split.test_indices
    monkeypatch.setattr(splits, "select_holdout", lambda *_: np.isin(np.arange(len(frame)), test_indices))
    for seed, name in enumerate(frame):
        frame.loc[test_indices, name] = np.random.default_rng(seed).permutation(frame.loc[test_indices, name])
    shuffled = make_problem(frame, **options)

    expected = search_front(original, quick_grammar, tmp_path_factory.mktemp("run"))
    assert search_front(shuffled, quick_grammar, tmp_path_factory.mktemp("run")) == expected


def test_problem_keeps_duplicate_rows_on_one_side_of_every_split(make_problem, make_loan_data):
    problem: Problem = make_problem(pd.concat([make_loan_data(500)] * 2))
    split = problem.split
    assert not set(split.test_indices % 500) & set(split.train_indices % 500)
    assert len(split.test_indices) + len(split.train_indices) == 1000
    for train_indices, validation_indices in problem.cross_validator.folds:
        assert not set(split.train_indices[train_indices] % 500) & set(
            split.train_indices[validation_indices] % 500
        )


@pytest.mark.parametrize("mode", ["blind", "aware"])
def test_problem_keeps_duplicate_rows_together_across_groups(make_problem, make_loan_data, mode):
    women = make_loan_data(600).assign(sex="female")
    frame = pd.concat([women, women.assign(sex="male")], ignore_index=True)
    problem: Problem = make_problem(frame, mode=mode)
    validation_folds = [problem.split.train_indices[indices] for _, indices in problem.cross_validator.folds]
    for indices in (problem.split.test_indices, *validation_folds):
        assert set(indices[indices < 600]) == set(indices[indices >= 600] - 600)


def test_problem_replaces_gap_objective_without_two_eligible_groups(make_problem, make_loan_data):
    problem: Problem = make_problem(make_loan_data(200))
    assert problem.objectives.names == ("accuracy", "fpr_gap", "spd", "subgroup")
    assert any("sex = female (" in note for note in problem.notes)


def test_problem_rejects_too_few_rows(make_problem, make_loan_data):
    with pytest.raises(InputError, match="needs 10 of each label"):
        make_problem(make_loan_data(16))


def test_problem_rejects_respelled_group_in_test_file(make_problem, make_loan_data):
    test_frame = make_loan_data(200, seed=1).replace({"sex": {"female": "F"}})
    with pytest.raises(InputError, match=r"--test-data: Column 'sex' holds 'F'.*'female'"):
        make_problem(make_loan_data(400), test_frame)
    problem: Problem = make_problem(make_loan_data(400), test_frame, allow_changes=True)
    assert any("Only the test rows have sex = 'F'" in note for note in problem.notes)


def test_problem_explains_undefined_test_values(make_problem, make_loan_data):
    problem: Problem = make_problem(make_loan_data(400), make_loan_data(200, seed=1).assign(sex="male"))
    expected = "No value for spd on the test rows: it needs rows in two groups of one protected column."
    assert expected in problem.notes


def test_problem_keeps_group_thresholds_by_base_column_with_intersections(make_problem, make_loan_data):
    frame = make_loan_data(600)
    problem: Problem = make_problem(frame, protected=("sex", "race"), intersections=True, mode="aware")
    columns = problem.cross_validator.labels.cells.columns
    assert [column.name for column in columns] == ["sex", "race", "sex and race"]
    assert {group.column_index for group in problem.groups} == {0, 1}
    assert len(problem.groupings) == 2


@pytest.mark.parametrize(
    ("options", "message"),
    [({"intersections": True}, "Name a second"), ({"positive_decision": "1"}, "Add --incumbent")],
)
def test_problem_rejects_option_without_its_column(make_problem, make_loan_data, options, message):
    with pytest.raises(InputError, match=message):
        make_problem(make_loan_data(200), **options)
