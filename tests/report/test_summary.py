"""Tests that the summary and the conclusions on groups claim no more than the test rows show."""

from dataclasses import replace

import numpy as np
import pytest

from mogecash.metrics.contingency import ContingencyTable, SensitiveFeature
from mogecash.metrics.counts import ConfusionCounts
from mogecash.metrics.registry import BUILTIN_METRICS
from mogecash.report.gains import compute_rate_changes
from mogecash.report.summary import classify_difference, describe_cost, describe_incumbent_comparison
from mogecash.report.wording import Finding
from mogecash.selection.incumbent_comparison import compare_with_incumbent
from mogecash.storage.front import ModelResult, ParetoFront

# Selection rates by (label, group).
BIASED = [[0.1, 0.3], [0.7, 0.9]]  # Accuracy 0.8, and a selection rate gap of 0.2.
UNBIASED = [[0.18, 0.18], [0.82, 0.82]]  # Accuracy 0.82, and no gap.
INACCURATE = [[0.24, 0.24], [0.76, 0.76]]  # Accuracy 0.76, and no gap.
VERY_BIASED = [[0, 0.36], [0.64, 1]]  # Accuracy 0.82, and a selection rate gap of 0.36.


def make_front(*models, incumbent=None, test_cell_size=2000) -> ParetoFront:
    """Return a front. Each of `models`, and `incumbent`, is a pair of validation and test selection rates.

    `test_cell_size` is the number of test rows for each label and group.
    """
    column = SensitiveFeature("g", ("a", "b"))
    codes = np.arange(2)[:, None]
    cell_sizes = {"val": 4000, "test": test_cell_size}
    cells = {
        name: ContingencyTable((column,), codes, np.full((2, 2), size)) for name, size in cell_sizes.items()
    }
    eligible_groups = cells["val"].find_eligible_groups(30)
    metrics = [metric for metric in BUILTIN_METRICS.filter_by_input("counts") if metric.name != "cost"]

    def make_model(model_id, rates_by_split) -> ModelResult:
        values = {}
        selected_counts = {}
        for (split_name, cell_size), rates in zip(cell_sizes.items(), rates_by_split, strict=True):
            selected = np.multiply(rates, cell_size)
            counts = ConfusionCounts(cells[split_name], selected[..., None], eligible_groups)
            values[split_name] = {
                metric.name: float(metric.compute_from_counts(counts)[0]) for metric in metrics
            }
            selected_counts[split_name] = selected.tolist()
        return ModelResult(model_id, "", model_id, values, selected_counts)

    results = tuple(make_model(f"m{number}", rates) for number, rates in enumerate(models, 1))
    incumbent_result = make_model("incumbent", incumbent) if incumbent else None
    return ParetoFront(
        ("accuracy", "spd"), (), 1, cells, eligible_groups, results, results[0], incumbent_result
    )


def list_findings(front: ParetoFront, model_index=0) -> list[Finding]:
    return describe_incumbent_comparison(front, compare_with_incumbent(front), front.models[model_index])


def test_describe_cost_gives_percentage_points_and_wrong_decisions():
    front = make_front((BIASED, BIASED), (INACCURATE, INACCURATE))
    best_model, model = front.models
    headline = describe_cost(front, model, best_model).headline
    assert "m2 is 4.0 percentage points worse in accuracy than m1, the most accurate model" in headline
    assert "40 more wrong in every 1,000" in headline
    assert "show it to be better in selection rate gap" in headline
    assert describe_cost(front, best_model, best_model).headline.startswith("Nothing")


def test_describe_cost_calls_values_that_print_alike_about_level():
    front = make_front((BIASED, BIASED), (UNBIASED, UNBIASED))
    best_model, model = front.models
    best_model.metric_values["val"] |= {"accuracy": 0.87445, "spd": 0.10045}
    model.metric_values["val"] |= {"accuracy": 0.87355, "spd": 0.09955}
    finding = describe_cost(front, model, best_model)
    assert "m2 is about level with m1" in finding.headline
    assert finding.details[0].startswith("Accuracy is about level on validation rows: 0.874 against 0.874.")
    assert "is about level on validation rows: 0.100 against 0.100." in finding.details[1]


@pytest.mark.parametrize(
    ("difference", "interval", "expected"),
    [
        (0.0003, (0.0001, 0.0005), "about level"),
        (0.003, (0.001, 0.005), "better"),
        (-0.003, (-0.005, -0.001), "worse"),
        (0.003, (-0.001, 0.007), "unclear"),
    ],
)
def test_classify_difference_agrees_with_the_printed_value(difference, interval, expected):
    assert classify_difference(BUILTIN_METRICS["auc"], difference, interval) == expected


def test_describe_cost_is_not_nothing_below_the_incumbent_or_without_a_second_model():
    front = make_front((INACCURATE, INACCURATE), (INACCURATE, INACCURATE), incumbent=(BIASED, BIASED))
    model = front.models[0]
    headline = describe_cost(front, model, model).headline
    assert "4.0 percentage points worse in accuracy than the incumbent" in headline
    single_model_front = replace(front, models=(model,), incumbent=None)
    assert describe_cost(single_model_front, model, model).headline.startswith("Not measured")


def test_describe_cost_claims_no_gain_that_the_test_rows_do_not_confirm():
    front = make_front((BIASED, BIASED), (INACCURATE, INACCURATE), test_cell_size=10)
    finding = describe_cost(front, front.models[1], front.models[0])
    assert "do not confirm any smaller gap" in finding.headline
    assert "do not confirm that" in finding.details[1]


@pytest.mark.parametrize(
    ("test_rates", "test_cell_size", "expected"),
    [
        (
            UNBIASED,
            2000,
            "better in selection rate gap. On them its accuracy is 2.0 percentage points better",
        ),
        (UNBIASED, 200, "confirm that it is better in selection rate gap. They do not settle"),
        (UNBIASED, 10, "The test rows do not confirm it"),
        (INACCURATE, 100, "4.0 percentage points worse than the incumbent's, which may be chance"),
        (INACCURATE, 2000, "The test rows contradict it: there it is worse in accuracy"),
        (VERY_BIASED, 2000, "The test rows contradict it: there it is worse in selection rate gap"),
    ],
)
def test_incumbent_comparison_says_whether_test_rows_confirm_it(test_rates, test_cell_size, expected):
    front = make_front((UNBIASED, test_rates), incumbent=(BIASED, BIASED), test_cell_size=test_cell_size)
    (finding,) = list_findings(front)
    assert "found a less discriminatory alternative: m1" in finding.headline
    assert expected in finding.headline


def test_incumbent_comparison_reports_a_model_below_the_incumbent():
    (only_finding,) = list_findings(make_front((INACCURATE, INACCURATE), incumbent=(BIASED, BIASED)))
    front = make_front((UNBIASED, UNBIASED), (INACCURATE, INACCURATE), incumbent=(BIASED, BIASED))
    model_finding, alternative_finding = list_findings(front, model_index=1)
    assert "found no less discriminatory alternative" in only_finding.headline
    assert "alternative: m1" in alternative_finding.headline
    for finding in only_finding, model_finding:
        assert "4.0 percentage points worse in accuracy than the incumbent" in finding.headline


def test_incumbent_comparison_reports_accuracy_when_it_is_no_objective():
    high_recall = [[0.3, 0.3], [0.82, 0.82]]
    front = make_front((high_recall, high_recall), incumbent=(BIASED, BIASED))
    (finding,) = list_findings(replace(front, objectives=("recall", "spd")))
    assert "4.0 percentage points worse in accuracy" in finding.headline
    assert "On the test rows it is worse" in finding.details[1]


@pytest.mark.parametrize(
    ("group_rates", "test_cell_size", "conclusion", "directions"),
    [
        ((0.5, 0.8), 1000, "narrowed by helping a; any change for b may be chance", [1, 0]),
        ((0.2, 0.5), 1000, "narrowed by harming b", [0, -1]),
        ((0.1, 0.2), 1000, "Both lose", [-1, -1]),
        ((0.7, 0.9), 1000, "Both gain", [1, 1]),
        ((0.4, 0.6), 1000, "both by helping a and by harming b", [1, -1]),
        ((0.1, 0.9), 1000, "widened", [-1, 1]),
        ((0.3, 0.9), 1000, "Any change in the gap may be chance", [1, 1]),
        ((0.4, 0.6), 5, "Any change in the gap may be chance", [0, 0]),
    ],
)
def test_compute_rate_changes_explains_how_a_gap_changed(group_rates, test_cell_size, conclusion, directions):
    baseline_rates = [(0.2, 0.8), (0.2, 0.8)]
    model_rates = [group_rates, group_rates]
    front = make_front(
        (baseline_rates, baseline_rates), (model_rates, model_rates), test_cell_size=test_cell_size
    )
    change = compute_rate_changes(front, "test", *front.models)[0]
    assert conclusion in change.conclusion
    assert change.is_significant != conclusion.startswith("Any")
    assert [group.direction for group in change.groups] == directions
