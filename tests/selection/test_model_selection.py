from contextlib import suppress
from dataclasses import replace

import numpy as np
import pytest

from mogecash.metrics.constraints import MetricConstraint
from mogecash.metrics.contingency import ContingencyTable, SensitiveFeature
from mogecash.metrics.counts import ConfusionCounts
from mogecash.metrics.registry import BUILTIN_METRICS
from mogecash.report.groups import explain_undefined_values
from mogecash.selection.model_selection import pick
from mogecash.storage.front import ModelResult, ParetoFront
from mogecash.storage.run_directory import RunDirectory
from mogecash.utils.errors import InputError, NoModelError

MAX_SPD = [MetricConstraint("spd", 0.05)]
MIN_IMPACT_RATIO = [MetricConstraint("impact_ratio", 0.8, is_lower_bound=True)]
GAPS = np.linspace(0.12, 0, 13)
TILT_GRAMMAR = """
<model> ::= Tilt(toward=spd, strength=<real 0.5..1.5 step 0.5>) >> Ridge() >> Cutoff(rate=<real 0.2..0.8 step 0.1>)
"""


def make_front(sizes, selections, accuracies, evaluation_count=1) -> ParetoFront:
    """Return a front with a model for each of `selections`. Those and `sizes` are by (label, group)."""
    group_count = len(sizes[0])
    cells = ContingencyTable(
        (SensitiveFeature("g", tuple("abc")[:group_count]),), np.arange(group_count)[:, None], np.array(sizes)
    )
    eligible_groups = cells.find_eligible_groups(30)

    def make_model(model_id, selected, accuracy):
        counts = ConfusionCounts(cells, np.array(selected, float)[..., None], eligible_groups)
        values = {
            metric.name: float(metric.compute_from_counts(counts)[0])
            for metric in BUILTIN_METRICS.filter_by_input("counts")
        }
        values["accuracy"] = accuracy
        return ModelResult(model_id, "", model_id, {"val": values}, {"val": np.array(selected).tolist()})

    models = tuple(
        make_model(f"m{index}", selected, accuracy)
        for index, (selected, accuracy) in enumerate(zip(selections, accuracies, strict=True))
    )
    return ParetoFront(
        objectives=("accuracy", "spd"),
        metrics=(),
        evaluation_count=evaluation_count,
        contingency_tables={"val": cells},
        eligible_groups=eligible_groups,
        models=models,
        reference=make_model("always no", np.zeros_like(sizes), 0.5),
        incumbent=None,
        baseline_values={"accuracy": 0.5},
    )


def make_front_with_gaps(gaps, group_size=2000, evaluation_count=1, rate_decrease=0.0) -> ParetoFront:
    """Return a front of two groups, with a model for each of `gaps`.

    Along the front, accuracy decreases quadratically, and both selection rates by up to `rate_decrease`.
    """
    fractions = np.arange(len(gaps)) / len(gaps)
    rates = [
        np.array([[0.25], [0.75]]) + np.array([-gap, gap]) / 2 - rate_decrease * fraction
        for gap, fraction in zip(gaps, fractions, strict=True)
    ]
    sizes = np.full((2, 2), group_size // 2)
    selections = np.rint(np.array(rates) * group_size / 2)
    return make_front(sizes, selections, 0.8 - fractions**2 / 10, evaluation_count)


def pick_gap(front, confidence=0.9):
    return pick(front, MAX_SPD, confidence).model.get_value("val", "spd")


def test_pick_margin_grows_with_noise_and_evaluation_count():
    gaps = np.linspace(0.0595, 0.0005, 60)
    front = make_front_with_gaps(gaps, 8000)
    assert pick_gap(front, confidence=0.5) == pytest.approx(0.0495, abs=3e-4)
    gap = pick_gap(front)
    assert 0.05 - gap == pytest.approx(1.2816 * np.sqrt(2 * 0.25 / 8000), abs=0.0015)
    assert pick_gap(make_front_with_gaps(gaps, 2000)) < gap
    assert pick_gap(make_front_with_gaps(gaps, 8000, evaluation_count=5000)) < gap


def test_pick_applies_lower_bounds():
    constraints = [
        MetricConstraint("impact_ratio", 0.9, is_lower_bound=True),
        MetricConstraint("accuracy", 0.6, is_lower_bound=True),
    ]
    model = pick(make_front_with_gaps(GAPS), constraints, confidence=0.5).model
    assert model.get_value("val", "spd") == pytest.approx(0.05)


def test_pick_returns_knee_without_constraints():
    assert pick(make_front_with_gaps(GAPS)).model.id == "m6"


def test_pick_keeps_knee_near_selection_rate_of_best_model():
    assert pick(make_front_with_gaps(GAPS, rate_decrease=0.2)).model.id == "m3"


def test_pick_skips_trivial_models():
    sizes = [[500, 500]] * 2
    informative = [[100, 200], [300, 400]]
    trivial = [[1, 1], [2, 2]]
    with pytest.raises(NoModelError, match="nearest is m0"):
        pick(make_front(sizes, [informative, trivial], [0.7, 0.501]), MAX_SPD)
    with pytest.raises(NoModelError, match="constant answer"):
        pick(make_front(sizes, [trivial], [0.5]))


def test_pick_reports_large_change_in_selection_rate():
    def get_reason(fair_selection):
        accurate_selection = [[1000, 2000], [3000, 4000]]
        front = make_front([[5000, 5000]] * 2, [accurate_selection, fair_selection], [0.7, 0.6])
        return pick(front, MAX_SPD).reason

    assert "is 5.0%, against 50.0%" in get_reason([[100, 100], [400, 400]])
    assert "against" not in get_reason([[1600, 1600], [3400, 3400]])


def test_pick_bounds_small_groups_unless_min_rows_excludes_them():
    front = make_front([[2000, 2000, 14], [2000, 2000, 13]], [[[500, 500, 0], [1500, 1500, 0]]], [0.75])
    with pytest.raises(NoModelError, match=r"estimated at 0\b.*g = c \(27 rows\).*--min-rows"):
        pick(front, MIN_IMPACT_RATIO)
    assert "for all groups but g = c (27 rows)" in pick(front, MIN_IMPACT_RATIO, min_rows=30).reason
    assert "but g = c" in pick(replace(front, min_rows=30), MIN_IMPACT_RATIO).reason


@pytest.mark.parametrize("selected_count", [0, 10])
def test_pick_adds_margin_to_rate_of_zero_or_one(selected_count):
    front = make_front([[900, 900], [10, 10]], [[[0, 0], [selected_count, selected_count]]], [0.9])
    with pytest.raises(NoModelError, match=r"eod is estimated at 0, at most 0.[12]"):
        pick(front, [MetricConstraint("eod", 0.05)])


@pytest.mark.slow
@pytest.mark.parametrize(("group_size", "rate"), [(40, 0.03), (400, 0.5), (3000, 0.9)])
def test_pick_rarely_certifies_slightly_violated_constraint(group_size, rate):
    rng = np.random.default_rng(0)
    certified_count = 0
    for _ in range(150):
        selected = rng.binomial(group_size // 2, [[rate, rate + 0.051]] * 2)
        with suppress(NoModelError):
            pick(make_front(np.full((2, 2), group_size // 2), [selected], [0.7]), MAX_SPD)
            certified_count += 1
    assert certified_count <= 20


def test_pick_rejects_constraint_that_needs_unstated_positive_label():
    with pytest.raises(InputError, match="--positive"):
        pick(replace(make_front_with_gaps(GAPS), is_positive_label_explicit=False), MIN_IMPACT_RATIO)


def test_pick_error_names_nearest_model_and_whether_more_rows_help():
    with pytest.raises(NoModelError, match=r"nearest is m1[12].*More rows would help: about"):
        pick(make_front_with_gaps(GAPS, group_size=200), MAX_SPD)
    with pytest.raises(NoModelError, match=r"nearest is m2.*would not help"):
        pick(make_front_with_gaps(GAPS[:3]), MAX_SPD)


@pytest.mark.slow
def test_pick_command_prints_one_id_and_ignores_test_values(invoke_cli, run_search):
    run_directory = run_search("--max", "spd=0.15", "--folds", 2, "--front-size", 5, grammar=TILT_GRAMMAR)
    stdout = invoke_cli("pick", run_directory).stdout
    assert stdout == invoke_cli("pick", run_directory, "--max", "spd=0.15").stdout

    front = RunDirectory(run_directory).front
    validation_only = tuple(
        replace(
            model,
            metric_values={"val": model.metric_values["val"]},
            selected_counts={"val": model.selected_counts["val"]},
        )
        for model in front.models
    )
    assert (
        stdout
        == pick(replace(front, models=validation_only), [MetricConstraint("spd", 0.15)]).model.id + "\n"
    )

    result = invoke_cli("pick", run_directory, "--min", "accuracy=0.99", code=3)
    assert result.stdout == ""
    assert "The nearest is m0" in result.stderr


def test_pick_names_intersection_that_violates_certified_constraint():
    columns = (SensitiveFeature("sex", ("F", "M")), SensitiveFeature("race", ("a", "b"), is_protected=False))
    cells = ContingencyTable(columns, np.indices((2, 2)).reshape(2, -1).T, np.full((2, 4), 1000))
    front = replace(make_front_with_gaps(GAPS), contingency_tables={"val": cells})

    def get_reason(selected):
        model = replace(front.models[-1], selected_counts={"val": selected})
        return pick(replace(front, models=(model,)), MAX_SPD).reason

    assert "intersection" not in get_reason([[250] * 4, [750] * 4])
    reason = get_reason([[100, 400, 250, 250], [600, 900, 750, 750]])
    assert "sex = F and race = a clearly breaks spd <= 0.05" in reason
    assert "selection rate 35.0% against 65.0%" in reason


def test_pick_advises_only_options_that_give_a_model():
    front = make_front([[2000, 2000, 14], [2000, 2000, 13]], [[[200, 800, 0], [1200, 1800, 0]]], [0.75])
    with pytest.raises(NoModelError, match="g = c") as error:
        pick(front, MAX_SPD)
    assert "--min-rows" not in str(error.value)
    assert "--confidence" not in str(error.value)
    with pytest.raises(NoModelError, match="A lower --confidence"):
        pick(make_front_with_gaps(GAPS, group_size=200), MAX_SPD)


def test_pick_advises_more_rows_if_only_noise_floor_violates_constraint():
    front = make_front_with_gaps([0.0], group_size=200)
    front.models[0].metric_values["val"]["spd"] = 0.025
    with pytest.raises(NoModelError, match="More rows would help"):
        pick(front, [MetricConstraint("spd", 0.02)])


def test_undefined_value_note_names_model_that_selects_no_row():
    front = make_front([[50, 50]] * 2, [[[10, 10], [40, 40]], [[0, 0], [0, 0]]], [0.8, 0.5])
    front.models[1].metric_values["val"]["impact_ratio"] = None
    assert explain_undefined_values(replace(front, metrics=("impact_ratio",))) == [
        "No value for impact_ratio on the validation rows for 'm1': no group has a selected row."
    ]
