"""Tests the detectors of proxies, leaks and identifiers as a run applies them, before and after its split."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from mogecash.config.builder import build_config
from mogecash.config.run_config import RunConfig
from mogecash.data.review import review_roles
from mogecash.data.roles import Roles, choose_roles
from mogecash.data.table import Table
from mogecash.evaluation.problem import Problem
from mogecash.storage.index_schema import decode_schema, encode_schema
from mogecash.storage.roles_schema import decode_roles, encode_roles
from mogecash.utils.errors import InputError
from mogecash.workflows.problem_setup import prepare_problem

ROW_COUNT = 2000


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def frame(rng):
    return pd.DataFrame(
        {
            "x": rng.normal(size=ROW_COUNT),
            "sex": rng.choice(["F", "M"], ROW_COUNT),
            "y": rng.choice(["good", "bad"], ROW_COUNT),
        }
    )


def make_problem(frame, test_frame=None, **options) -> Problem:
    test_table = None if test_frame is None else Table.from_frame(test_frame)
    return prepare_problem(Table.from_frame(frame), build_config(target="y", **options), test_table)


def review_first_rows(frame, train_count=1600) -> Roles:
    options = RunConfig(target="y", positive="good")
    draft, table = choose_roles(Table.from_frame(frame), options)
    return review_roles(draft, table, options, np.arange(train_count))[0]


def draw_labels(rng, probabilities):
    return np.where(rng.random(len(probabilities)) < probabilities, "good", "bad")


def make_job_frame(rng, female_jobs, male_jobs, row_count=ROW_COUNT):
    """Return a table from each sex's {job: (fraction of rows, probability of the good label)}."""
    frames = []
    for sex, jobs in {"F": female_jobs, "M": male_jobs}.items():
        fractions, probabilities = np.array(list(jobs.values())).T
        indices = rng.choice(len(jobs), row_count // 2, p=fractions)
        labels = draw_labels(rng, probabilities[indices])
        frames.append(pd.DataFrame({"job": np.array(list(jobs))[indices], "sex": sex, "y": labels}))
    return pd.concat(frames).sample(frac=1, random_state=0).assign(x=rng.normal(size=row_count))


def get_merged_sets(problem: Problem):
    """Return the sets of jobs that the stored schema reads as one category."""
    schema = decode_schema(encode_schema(problem.cross_validator.schema))
    jobs = problem.table["job"].get_labels()
    feature = schema.features[schema.names.index("job")]
    codes = feature.encode_column(Table.from_frame(pd.DataFrame({"job": jobs}))["job"]).values
    return sorted(sorted(group) for _, group in pd.Series(jobs).groupby(codes) if len(group) > 1)


OTHER_JOBS = {"clerk": (0.3, 0.9), "unemployed": (0.3, 0.05)}


@pytest.mark.parametrize(
    ("female_jobs", "male_jobs", "expected"),
    [
        ({"midwife": (0.03, 0.86), "cook": (0.37, 0.5)}, {"cook": (0.4, 0.5)}, []),
        ({"midwife": (0.4, 0.7)}, {"miner": (0.4, 0.25)}, []),
        ({"Wife": (0.4, 0.3)}, {"Husband": (0.4, 0.6)}, [["Husband", "Wife"]]),
        ({"Ehefrau": (0.4, 0.5)}, {"Ehemann": (0.4, 0.5)}, [["Ehefrau", "Ehemann"]]),
        (
            {"Wife": (0.2, 0.8), "Daughter": (0.2, 0.2)},
            {"Husband": (0.2, 0.8), "Son": (0.2, 0.2)},
            [["Daughter", "Son"], ["Husband", "Wife"]],
        ),
    ],
)
def test_build_problem_merges_only_related_categories(rng, female_jobs, male_jobs, expected):
    assert (
        get_merged_sets(make_problem(make_job_frame(rng, female_jobs | OTHER_JOBS, male_jobs | OTHER_JOBS)))
        == expected
    )


def test_build_problem_merges_pair_that_differs_only_as_the_groups_do(rng):
    frame = make_job_frame(rng, {"a1": (0.4, 0.5), "b": (0.6, 0.2)}, {"a2": (0.4, 0.8), "b": (0.6, 0.5)})
    assert get_merged_sets(make_problem(frame)) == [["a1", "a2"]]


def test_build_problem_merges_lone_category_with_one_of_equal_outcomes(rng):
    female_jobs = {"on leave": (0.3, 0.4), "active": (0.4, 0.4), "retired": (0.3, 0.9)}
    frame = make_job_frame(rng, female_jobs, {"active": (0.7, 0.7), "retired": (0.3, 0.9)}, 8000)
    assert get_merged_sets(make_problem(frame)) == [["active", "on leave"]]


@pytest.mark.slow
def test_review_roles_ignores_labels_of_test_rows(rng):
    frame = make_job_frame(rng, {"a1": (0.4, 0.5)} | OTHER_JOBS, {"a2": (0.4, 0.5)} | OTHER_JOBS)
    frame = frame.assign(flag=rng.integers(2, size=ROW_COUNT), case=rng.integers(300, size=ROW_COUNT))
    expected = review_first_rows(frame, 200)
    is_test = np.arange(ROW_COUNT) >= 200
    for is_good in (frame["flag"] == 1, frame["job"] == "a1", frame["case"] % 2 == 0):
        relabeled = frame.assign(y=np.where(is_test, np.where(is_good, "good", "bad"), frame["y"]))
        assert review_first_rows(relabeled, 200) == expected


def test_build_problem_rejects_leak_whatever_the_test_labels_are(frame):
    frame = frame.assign(day=np.arange(ROW_COUNT), copy=frame["y"])
    frame.loc[1600:, "y"] = frame.loc[1600:, "y"].map({"good": "bad", "bad": "good"})
    with pytest.raises(InputError, match="'copy' gives the target away"):
        make_problem(frame, split_by="day")


@pytest.mark.slow
def test_roles_are_invariant_to_noise_names_and_label_coding(rng):
    frame = make_job_frame(rng, {"a1": (0.4, 0.5)} | OTHER_JOBS, {"a2": (0.4, 0.5)} | OTHER_JOBS)
    frame = frame.assign(height=rng.normal(1.2 * (frame["sex"] == "M")), dummy=frame["sex"] == "F")
    expected = review_first_rows(frame)
    assert [*expected.merged_categories, *expected.excluded_columns, *expected.proxies["sex"]] == [
        "job",
        "dummy",
        "height",
    ]
    assert review_first_rows(frame.assign(y=frame["y"].map({"good": "bad", "bad": "good"}))) == expected
    renamed = review_first_rows(frame.rename(columns={"x": "z"}).assign(noise=rng.normal(size=ROW_COUNT)))
    assert replace(renamed, features=expected.features) == expected
    assert renamed.features == ("job", "z", "height", "noise")


@pytest.mark.slow
def test_build_problem_lists_no_noise_as_proxy_of_small_group(frame, rng):
    frame.loc[:24, "sex"] = "X"
    noise = pd.DataFrame(rng.normal(size=(ROW_COUNT, 60)).round(2)).add_prefix("noise")
    roles = make_problem(frame.join(noise)).roles
    assert roles.proxies == {"sex": {}}
    assert roles.excluded_columns == {}


def test_build_problem_retains_proxy_of_small_group_only_if_it_predicts_for_others(frame, rng):
    frame = frame.assign(tenure=rng.normal(size=ROW_COUNT), estimate=rng.random(ROW_COUNT) / 5)
    frame["y"] = draw_labels(rng, np.where(frame["tenure"] > 0, 0.8, 0.2))
    frame.loc[:31, ["sex", "tenure", "estimate", "y"]] = "X", -4, 0.9, "bad"
    problem = make_problem(frame)
    assert problem.roles.features == ("x", "tenure")
    assert problem.roles.excluded_columns == {"estimate": "gives sex away"}
    assert "tenure singles out a small group" in problem.notes[0]


@pytest.mark.parametrize("name", ["applicant_sex", "derived_race", "male", "IsFemale", "co-applicant_race-1"])
def test_choose_roles_audits_column_with_sensitive_name(frame, rng, name):
    frame = frame.rename(columns={"sex": "group"}).assign(**{name: rng.integers(2, size=ROW_COUNT)})
    roles = make_problem(frame, protected=("group",)).roles
    assert roles.audit == (name,)
    assert roles.features == ("x",)
    assert make_problem(frame).roles.protected == (name,)


def test_choose_roles_retains_features_with_similar_names(frame, rng):
    value_counts = {"essex": 2, "trace": 3, "race_time": 9, "sex_offense": 2, "pct_female": 100, "terrace": 2}
    frame = frame.assign(
        **{name: rng.integers(count, size=ROW_COUNT) for name, count in value_counts.items()}
    )
    assert make_problem(frame).roles.features == ("x", *value_counts)


@pytest.mark.parametrize(("name", "id_limit"), [("patient_nbr", 10**5), ("who", 10**5), ("who", 10**9)])
def test_build_problem_keeps_few_repeated_subjects_in_one_partition(frame, rng, name, id_limit):
    frame[name] = rng.choice(id_limit, ROW_COUNT, replace=False)
    visits = frame.iloc[[*range(1000), *np.repeat(range(200), 2)]].assign(x=rng.normal(size=1400))
    split = make_problem(visits).split
    assert not set(visits[name].iloc[split.test_indices]) & set(visits[name].iloc[split.train_indices])


def test_build_problem_requires_group_by_for_identifier_that_only_labels_reveal(frame):
    household = np.arange(ROW_COUNT) // 8
    frame = frame.assign(household=[f"h{number}" for number in household], y=frame["y"].to_numpy()[household])
    with pytest.raises(InputError, match="--group-by household"):
        make_problem(frame)


@pytest.mark.parametrize(
    ("name", "template", "value_count"),
    [("contact", "p{}@example.org", 200), ("note", "t{}", 1500), ("first", "n{}", 90)],
)
def test_choose_roles_excludes_personal_text(frame, rng, name, template, value_count):
    frame[name] = [template.format(number) for number in rng.integers(value_count, size=ROW_COUNT)]
    frame.loc[:99, name] = frame.loc[0, name]
    frame["town"] = [f"town {number}" for number in rng.integers(200, size=ROW_COUNT)]
    assert make_problem(frame).roles.features == ("x", "town")


def test_build_problem_tests_on_latest_rows_despite_detected_identifier(frame, rng):
    frame = frame.assign(day=np.arange(ROW_COUNT) // 4, dealer_id=rng.integers(120, size=ROW_COUNT))
    split = make_problem(frame, split_by="day").split
    assert split.train_indices.tolist() == [*range(1600)]
    assert split.test_indices.tolist() == [*range(1600, ROW_COUNT)]
    with pytest.raises(InputError, match="conflicts with --group-by"):
        make_problem(frame, split_by="day", group_by="dealer_id")


def test_build_problem_omits_earlier_rows_of_test_subjects(frame):
    frame = frame.assign(day=np.arange(ROW_COUNT), who=np.arange(ROW_COUNT) % 1900)
    problem = make_problem(frame, split_by="day", group_by="who")
    assert problem.split.train_indices.tolist() == [*range(100, 1600)]
    assert problem.split.test_indices.min() == 1600
    assert "100 earlier rows are unused" in problem.notes[0]


def test_build_problem_reads_special_code_as_missing_unless_kept(frame):
    frame.loc[:99, "x"] = -999
    problem = make_problem(frame)
    assert np.isnan(problem.cross_validator.schema.transform(Table.from_frame(frame))).sum() == 100
    assert "x = -999.0 is read as missing" in problem.notes[0]
    assert make_problem(frame, keep=("x",)).cross_validator.matrix.min() == -999


def test_stored_roles_read_declared_value_as_unknown_group(frame):
    frame.loc[::10, "sex"] = "U"
    problem = make_problem(frame[:1500], frame[1500:], missing=("sex=U",), test_size=0)
    assert problem.test_table["sex"].get_labels() == ["F", "M"]
    roles = decode_roles(encode_roles(problem.roles))
    assert roles.fit_grouping(Table.from_frame(frame), "sex").levels == ("F", "M")
