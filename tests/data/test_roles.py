import numpy as np
import pandas as pd
import pytest

from mogecash.config.run_config import RunConfig
from mogecash.data.groups import MAX_GROUPS, Grouping, group_columns
from mogecash.data.review import review_roles
from mogecash.data.roles import Roles, choose_roles
from mogecash.data.splits import encode_subject_ids
from mogecash.data.table import Table
from mogecash.data.target import Target, choose_target
from mogecash.examples import ADULT_PATH
from mogecash.storage.index_schema import decode_grouping, encode_grouping
from mogecash.storage.roles_schema import decode_target, encode_target
from mogecash.utils.errors import InputError

ROW_COUNT = 400


def make_table(**columns) -> Table:
    return Table.from_frame(pd.DataFrame(columns))


@pytest.fixture
def applicants():
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "age": rng.integers(18, 80, ROW_COUNT),
            "pay": rng.normal(size=ROW_COUNT),
            "Race": rng.choice(["a", "b", "c"], ROW_COUNT),
            "sex": rng.choice(["F", "M"], ROW_COUNT),
            "hired": (rng.random(ROW_COUNT) < 0.3).astype(int),
        }
    )


def assign_roles(frame, **options) -> Roles:
    """Return the reviewed roles of `frame` under `options`, with every row as a training row."""
    draft, typed_table = choose_roles(Table.from_frame(frame), RunConfig(**options))
    return review_roles(draft, typed_table, RunConfig(**options), np.arange(len(frame)))[0]


def fit_grouping(table, name, numeric=()) -> Grouping:
    return group_columns(table, [name], numeric)[0]


def prepend_column(frame, name, values):
    return pd.concat([pd.DataFrame({name: values}), frame], axis=1)


@pytest.mark.parametrize(
    ("labels", "positive", "expected_labels", "expected"),
    [
        ([1, 1, 0], None, ("1", "0"), [1, 1, 0]),
        ([1.0, 1.0, 0.0], None, ("1.0", "0.0"), [1, 1, 0]),
        ([1.0, 1.0, 0.0], "0", ("0.0", "1.0"), [0, 0, 1]),
        ([1, 1, 2], None, ("1", "2"), [1, 1, 0]),
        ([-1, 1, 1], None, ("1", "-1"), [0, 1, 1]),
        ([True, True, False], None, ("True", "False"), [1, 1, 0]),
        (["Yes", "Yes", "yes", "No"], None, ("Yes", "No"), [1, 1, 1, 0]),
        (["deny", "deny", "approve"], None, ("approve", "deny"), [0, 0, 1]),
        ([">50K", " >50K.", *["<=50K"] * 3], None, (">50K", "<=50K"), [1, 1, 0, 0, 0]),
        ([">50K.", "<=50K."], ">50k", (">50K.", "<=50K."), [1, 0]),
        ([">50", "<=50"], ">50", (">50", "<=50"), [1, 0]),
        ([3, 10, 12, 9.5], ">=10", (">=10", "<10"), [0, 1, 1, 0]),
        ([0, 5, 5], ">0", ("5", "0"), [0, 1, 1]),
        (["a", "b", "c"], "a, B", ("a,b", "c"), [1, 1, 0]),
        (["a", "b", "c"], "b", ("b", "a,c"), [0, 1, 0]),
        (["a,b", "a", "b"], "a,b", ("a,b", "not a,b"), [1, 0, 0]),
    ],
)
def test_choose_target_preserves_label_spelling(labels, positive, expected_labels, expected):
    table = make_table(y=labels)
    target = choose_target(table, "y", positive)
    assert (target.positive_label, target.negative_label) == expected_labels
    assert decode_target(encode_target(target)) == target
    assert target.encode_labels(table).tolist() == list(map(bool, expected))


@pytest.mark.parametrize(
    ("positive_label", "negative_label", "decisions"),
    [
        ("good", "bad", ["GOOD", "bad"]),
        ("good", "bad", [1, 0]),
        ("good", "bad", [True, False]),
        ("0", "1", [0.0, 1.0]),
        ("0", "1", [False, True]),
        ("no", "yes", [0, 1]),
        ("-1", "1", [0, 1]),
        ("2", "1", [2, 1]),
    ],
)
def test_target_encodes_decisions_as_labels_or_booleans(positive_label, negative_label, decisions):
    target = Target("y", positive_label, negative_label)
    assert target.encode_labels(make_table(d=decisions), "d").tolist() == [True, False]


def test_comparison_target_encodes_labels_booleans_and_numbers():
    table = make_table(
        y=[3, 10, 12], named=["<10", ">=10", "<10"], flag=[0, 1, 0], grade=[9, 15, 2], odd=list("abc")
    )
    target = choose_target(table, "y", ">=10")
    for name in ("named", "flag", "grade"):
        assert target.encode_labels(table, name).tolist() == [False, True, False]
    with pytest.raises(InputError, match="'a' in data row 1"):
        target.encode_labels(table, "odd")


@pytest.mark.parametrize(
    ("labels", "positive", "message"),
    [
        (["?", None], None, "no label in any row"),
        (["a", "pending", "NA", "a"], "a", "every row with an outcome"),
        (["a", "a"], None, "every row"),
        (["a", "b", "c"], None, "3 classes.*--positive 'a,b'"),
        (range(20), None, "grade.*--positive '>=10'"),
        (range(20), ">=50", "no row"),
        (["a", "b"], "c", "not among the labels"),
        (["a", "b"], "a,b", "every label"),
    ],
)
def test_choose_target_rejects_invalid_target_with_hint(labels, positive, message):
    with pytest.raises(InputError, match=message):
        choose_target(make_table(y=labels), "y", positive)


def test_choose_roles_assigns_default_roles(applicants):
    roles = assign_roles(applicants)
    assert roles.target.name == "hired"
    assert roles.protected == ("sex",)
    assert roles.audit == ("Race",)
    assert roles.features == ("age", "pay")
    assert roles.excluded_columns == {}
    assert roles.merged_categories == {}
    assert assign_roles(applicants, audit=()).features == ("age", "pay", "Race")
    assert assign_roles(applicants, drop=["4"]).protected == ("Race",)
    assert assign_roles(applicants, protected=["1"]).audit == ("Race", "sex")
    assert assign_roles(applicants.assign(old=applicants["hired"]), incumbent="old").target.name == "hired"


def test_choose_roles_rejects_ambiguous_or_conflicting_roles(applicants):
    with pytest.raises(InputError, match="two values: 'sex', 'hired'"):
        assign_roles(applicants.assign(last=applicants["age"]))
    with pytest.raises(InputError, match="last column is 'sex'"):
        assign_roles(applicants[["hired", "age", "sex"]])
    with pytest.raises(InputError, match="'gender', 'sex'"):
        assign_roles(prepend_column(applicants, "gender", applicants["Race"]))
    with pytest.raises(InputError, match=r"--protected.*'x' \('F', 'M'\)"):
        assign_roles(applicants.rename(columns={"sex": "x", "Race": "z"}))
    with pytest.raises(InputError, match="both --protected and --drop"):
        assign_roles(applicants, protected=["sex"], drop=["SEX"])
    with pytest.raises(InputError, match="No column is left"):
        assign_roles(applicants, drop=["age", "pay"])


@pytest.mark.parametrize("copy_count", [1, 2])
@pytest.mark.parametrize(
    ("name", "values", "reason"),
    [
        ("", np.arange(ROW_COUNT), "a row number"),
        ("n", np.random.default_rng(0).permutation(ROW_COUNT) + 1, "a row number"),
        ("Unnamed: 0", np.arange(ROW_COUNT)[::-1] ** 2, "a row number"),
        ("CustomerID", np.arange(ROW_COUNT) * 7919 % 100_003, "an identifier"),
        ("who", [f"person {number}" for number in range(ROW_COUNT)], "an identifier"),
        ("source", ["web"] * ROW_COUNT, "the same in every row"),
    ],
)
def test_choose_roles_excludes_identifiers_unless_kept(applicants, name, values, reason, copy_count):
    frame = pd.concat([prepend_column(applicants, name, values)] * copy_count)
    roles = assign_roles(frame)
    assert list(roles.excluded_columns.values()) == [reason]
    assert roles.features == ("age", "pay")
    assert roles.group_by is None
    assert len(assign_roles(frame, keep=["1"]).features) == 3


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("salary", np.arange(ROW_COUNT) * 7919 % 100_003),
        ("branch_id", np.arange(ROW_COUNT) % 7),
        ("joined", pd.date_range("2020-01-01", periods=ROW_COUNT)),
    ],
)
def test_choose_roles_retains_features_that_resemble_identifiers(applicants, name, values):
    assert name in assign_roles(prepend_column(applicants, name, values)).features


def test_choose_roles_groups_by_repeated_id(applicants):
    roles = assign_roles(prepend_column(applicants, "patient_id", np.arange(ROW_COUNT) // 4))
    assert roles.group_by == "patient_id"
    assert roles.features == ("age", "pay")


def test_choose_roles_excludes_recoded_protected_column(applicants):
    frame = prepend_column(applicants, "is_male", applicants["sex"] == "M")
    assert assign_roles(frame).excluded_columns == {"is_male": "gives sex away"}


@pytest.mark.parametrize(
    "make_leak",
    [
        lambda y, noise: y,
        lambda y, noise: np.where(y != (np.arange(ROW_COUNT) % 50 == 0), "no", "ok"),
        lambda y, noise: y + noise / 20,
        lambda y, noise: np.where(y, noise, np.nan),
        lambda y, noise: np.exp(3 * noise) * np.where(y, 1, -1),
    ],
)
def test_review_roles_rejects_near_copy_of_target(applicants, make_leak):
    frame = prepend_column(applicants, "leak", make_leak(applicants["hired"], applicants["pay"]))
    with pytest.raises(InputError, match="'leak' gives the target away"):
        assign_roles(frame)
    assert "leak" in assign_roles(frame, keep=["leak"]).features
    assert "leak" not in assign_roles(frame, drop=["leak"]).features


def test_review_roles_retains_strong_predictor(applicants):
    frame = applicants.assign(hired=applicants["pay"] + applicants["age"] / 40 > 1.2)
    assert "pay" in assign_roles(frame).features
    rare_class_frame = prepend_column(applicants, "unit", np.arange(ROW_COUNT) // 20).assign(
        hired=np.arange(ROW_COUNT) < 6
    )
    assert "unit" in assign_roles(rare_class_frame).features


def test_choose_roles_reports_text_cell_in_numeric_column(applicants):
    frame = applicants.astype({"age": object})
    frame.loc[11, "age"] = "about 40"
    for options in ({}, {"protected": ["age"]}):
        with pytest.raises(InputError, match="data row 12 has 'about 40'"):
            assign_roles(frame, **options)


@pytest.mark.parametrize(
    "groups", [[True, False, True], [2.0, 1.0, 2.0], [7, 3, 7], [10, 9, 10], [" Male", "Female", "male"]]
)
def test_grouping_gives_same_codes_for_any_dtype(groups):
    table = make_table(g=groups)
    assert fit_grouping(table, "g").encode_groups(table).tolist() == [1, 0, 1]


def test_grouping_reads_empty_cell_as_unknown_and_na_as_group():
    table = make_table(g=["None", "NA", "NA", "", None, "?"])
    grouping = fit_grouping(table, "g")
    assert grouping.levels == fit_grouping(table.take_rows(np.arange(6)[::-1]), "g").levels == ("NA", "None")
    assert grouping.encode_groups(table).tolist() == [1, 0, 0, -1, -1, -1]
    assert grouping.encode_groups(make_table(G=["X", "na"])).tolist() == [-1, 0]
    assert grouping.get_numbers(table) is None


def test_grouping_bins_quantity_into_labeled_quartiles():
    grouping = decode_grouping(encode_grouping(fit_grouping(make_table(age=[*range(20, 60), None]), "age")))
    assert grouping.edges
    assert grouping.levels == ("under 30", "30 to under 40", "40 to under 50", "50 or more")
    new_table = make_table(age=[5, 29.5, 30, 99, None])
    assert grouping.encode_groups(new_table).tolist() == [0, 0, 1, 3, -1]
    np.testing.assert_array_equal(grouping.get_numbers(new_table), [5, 29.5, 30, 99, np.nan])
    skewed_table = make_table(x=[0] * 99 + [*range(1, 20)])
    assert fit_grouping(skewed_table, "x", ["x"]).levels == ("under 1", "1 or more")


def test_grouping_rejects_too_many_groups():
    with pytest.raises(InputError, match=f"limit is {MAX_GROUPS}"):
        fit_grouping(make_table(g=[f"g{number}" for number in range(MAX_GROUPS + 1)]), "g")


@pytest.mark.parametrize(
    ("labels", "positive_label"),
    [
        (["approve", "approve", "deny"], "approve"),
        (["good", "good", "bad"], "good"),
        (["rejected", "other", "other"], "other"),
        ([">50K", "<=50K", "<=50K"], ">50K"),
        ([0, 1, 1], None),
        (["yes", "no", "no"], None),
        ([">30", "<30", "<30"], None),
        (["a", "b", "b"], None),
    ],
)
def test_choose_target_infers_positive_label_only_from_favorable_words(labels, positive_label):
    target = choose_target(make_table(default=labels), "default", None)
    assert (target.positive_label if target.is_positive_label_explicit else None) == positive_label


def test_target_rejects_boolean_decisions_without_explicit_positive_label():
    table = make_table(y=["a", "b"], d=[1, 0])
    with pytest.raises(InputError, match="--positive"):
        choose_target(table, "y", None).encode_labels(table, "d")


def test_choose_roles_adds_audit_option_to_default_audit(applicants):
    assert assign_roles(applicants, audit=["age"]).audit == ("age", "Race")
    assert "Race" in assign_roles(applicants, keep=["Race"]).features


PROXY_CASES = {
    "copy with a missing value": (
        "sex",
        lambda frame, noise: (frame["sex"] == "F").astype(float).where(frame.index > 0),
    ),
    "noisy copy": ("sex", lambda frame, noise: (frame["sex"] == "F") ^ (noise < 0.03)),
    "titles": (
        "sex",
        lambda frame, noise: np.where(frame["sex"] == "M", "Mr", np.where(noise < 0.5, "Mrs", "Ms")),
    ),
    "dummy": ("Race", lambda frame, noise: (frame["Race"] == "b").astype(int)),
    "dummy for part of a group": (
        "sex",
        lambda frame, noise: ((frame["sex"] == "F") & (noise < 0.3)).astype(int),
    ),
    "coded roles": (
        "sex",
        lambda frame, noise: np.where(noise < 0.5, 2, np.where(frame["sex"] == "F", 5, 0)),
    ),
    "finer number": ("age", lambda frame, noise: 2024 - frame["age"] + noise),
    "binned number": ("age", lambda frame, noise: np.where(frame["age"] < 25, "young", "older")),
}


@pytest.mark.parametrize("case", PROXY_CASES)
def test_choose_roles_excludes_column_that_discloses_group(applicants, case):
    protected, make_proxy = PROXY_CASES[case]
    noise = np.random.default_rng(1).random(ROW_COUNT)
    frame = prepend_column(applicants, "x", make_proxy(applicants, noise))
    assert assign_roles(frame, protected=[protected]).excluded_columns == {"x": f"gives {protected} away"}
    assert "x" in assign_roles(frame, protected=[protected], keep=["x"]).features
    aware_roles, _ = choose_roles(Table.from_frame(frame), RunConfig(protected=[protected]), is_aware=True)
    assert "x" in aware_roles.features


def test_choose_roles_excludes_dummy_of_small_group(applicants):
    applicants.loc[:1, "Race"] = "d"
    assert (
        "is_d" in assign_roles(prepend_column(applicants, "is_d", applicants["Race"] == "d")).excluded_columns
    )


def test_review_roles_merges_identifying_categories_and_lists_proxies(applicants):
    noise = np.random.default_rng(1).random(ROW_COUNT)
    is_male = applicants["sex"] == "M"
    others = np.where(noise < 0.75, "single", "child")
    frame = applicants.assign(
        role=np.where(noise < 0.4, np.where(is_male, "husband", "wife"), others),
        height=np.random.default_rng(2).normal(is_male * 1.2),
    )
    roles = assign_roles(frame, target="hired")
    assert {name: set(labels) for name, labels in roles.merged_categories.items()} == {
        "role": {"husband", "wife"}
    }
    assert roles.proxies == {"sex": {"height": pytest.approx(0.73, abs=0.05)}}


@pytest.mark.parametrize("seed", range(5))
def test_review_roles_finds_no_proxy_leak_or_subject_in_noise(seed):
    rng = np.random.default_rng(seed)
    row_count = int(rng.integers(60, 3000))
    columns = {f"n{count}": rng.integers(count, size=row_count) * 3 for count in (2, 3, 7, 12, 40, 300)}
    columns |= {f"c{count}": rng.choice(list("abcdefgh")[:count], row_count) for count in (2, 4, 8)}
    frame = pd.DataFrame(columns).assign(sex=rng.random(row_count) < 0.2, y=rng.random(row_count) < 0.3)
    roles = assign_roles(frame)
    assert roles.features == tuple(columns)
    assert roles.merged_categories == {}
    assert roles.group_by is None


@pytest.mark.parametrize("dropped", [(), ("who",)])
@pytest.mark.parametrize(
    "make_ids", [lambda n: 1000 + n, lambda n: 1_000_003 + n * 7919, lambda n: 10**17 + n]
)
def test_choose_roles_detects_subject_column_without_id_name(applicants, make_ids, dropped):
    subject_indices = np.arange(ROW_COUNT) // 4
    visits = applicants.iloc[subject_indices].reset_index(drop=True).assign(age=applicants["age"])
    frame = prepend_column(visits, "who", make_ids(subject_indices))
    roles = assign_roles(frame, drop=dropped)
    assert roles.group_by == "who"
    assert roles.features == ("age", "pay")
    assert len(set(encode_subject_ids(Table.from_frame(frame.astype(str)), "who"))) == ROW_COUNT // 4


def test_choose_roles_groups_by_identifying_feature_and_retains_it(applicants):
    visits = applicants.iloc[np.arange(ROW_COUNT) // 4].reset_index(drop=True).assign(age=applicants["age"])
    roles = assign_roles(visits)
    assert roles.group_by == "pay"
    assert roles.features == ("age", "pay")


def test_review_roles_reports_all_leaks_and_outcome_details():
    rng = np.random.default_rng(0)
    y = rng.random(2000) < 0.45
    noise = rng.random(2000)
    frame = pd.DataFrame({"sex": rng.random(2000) < 0.5, "score": rng.normal(1.5 * y), "closed": y})
    frame = frame.assign(by=np.where(y, "desk", ""), days=np.where(y & (noise < 0.7), noise, np.nan), y=y)
    with pytest.raises(InputError, match="--drop closed,by,days,"):
        assign_roles(frame)


def test_group_columns_bins_quantities_but_not_codes():
    rng = np.random.default_rng(0)
    assert len(fit_grouping(make_table(race=np.arange(240) % 12 + 1), "race").levels) == 12
    for amounts in (
        rng.normal(40, 12, 5000).round().clip(18),
        rng.lognormal(10, 1, 999).round(),
        rng.normal(size=99),
    ):
        assert len(fit_grouping(make_table(x=amounts), "x").levels) == 4
    regions = make_table(x=rng.integers(1, 41, 900))
    with pytest.raises(InputError, match=r"--categorical 'x'.*--numeric 'x'"):
        fit_grouping(regions, "x")
    assert len(fit_grouping(regions.declare_dtypes(["x"], []), "x").levels) == 40
    assert len(fit_grouping(regions, "x", ["x"]).levels) == 4
    with pytest.raises(InputError, match="probabilities, not groups"):
        fit_grouping(make_table(p=rng.random(99)), "p")


def test_choose_roles_reads_frequent_text_in_numeric_column_as_missing(applicants):
    frame = applicants.astype({"age": str})
    frame.loc[:40, "age"] = "Exempt"
    _, typed_table = choose_roles(Table.from_frame(frame), RunConfig())
    assert np.isnan(typed_table["age"].get_numbers()).sum() == 41
    assert choose_roles(typed_table, RunConfig(categorical=("age",)))[1]["age"].value_format is None


@pytest.mark.slow
def test_choose_roles_detects_no_subject_column_in_adult():
    adult = pd.read_csv(ADULT_PATH)
    for row_count in 1500, 10_000, len(adult):
        assert assign_roles(adult[:row_count]).group_by is None
