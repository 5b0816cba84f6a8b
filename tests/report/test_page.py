"""Tests of the content of report.html and front.svg."""

import html
import json
import re
import shutil
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest

import mogecash
from mogecash.report.glossary import list_definitions
from mogecash.report.history import list_configuration_states, summarize_evaluations
from mogecash.report.incumbent import describe_alternatives
from mogecash.report.outputs import write_report
from mogecash.selection.incumbent_comparison import compare_with_incumbent, compute_test_differences
from mogecash.selection.model_selection import pick
from mogecash.storage.front import ModelResult, ParetoFront
from mogecash.storage.run_directory import RunDirectory

pytestmark = pytest.mark.slow

STORED_RUNS_DIRECTORY = Path(__file__).parents[1] / "storage"


def read_page(run: RunDirectory) -> str:
    """Return the report of `run` without its styles and its scripts, which are at the end."""
    page = (run.path / "report.html").read_text("utf-8").partition("<script")[0]
    return re.sub(r"<style.*?</style>", "", page, flags=re.S)


def render_page(run: RunDirectory) -> str:
    write_report(run)
    return read_page(run)


def read_summary(run: RunDirectory) -> str:
    return read_page(run).partition('id="setting"')[0]


def write_journal(run: RunDirectory, events):
    (run.path / "journal.jsonl").write_text("".join(json.dumps(event) + "\n" for event in events))


def list_alternatives(front: ParetoFront) -> list[ModelResult]:
    return [
        comparison.model for comparison in compare_with_incumbent(front) if not comparison.rejection_reason
    ]


@pytest.fixture
def small_run(run: RunDirectory, edit_run) -> RunDirectory:
    """Return a copy of the hiring run with only two models, whose report is quick to write."""
    return edit_run(run, replace(run.front, models=run.front.models[:2]))


def test_page_shows_validation_values_in_bold_and_test_values_with_intervals(hiring_run: RunDirectory):
    page = read_page(hiring_run)
    front = hiring_run.front
    pattern = r"<b>([\d.]+)</b><small>test ([\d.]+) <span[^>]*>\(([\d.]+).<wbr>([\d.]+)\)"
    for model in front.models:
        row = re.search(rf'<tr data-model="{model.id}">.*?</tr>', page, re.S)[0]
        validation_values, test_values, lows, highs = np.array(re.findall(pattern, row), dtype=float).T
        for split_name, values in ("val", validation_values), ("test", test_values):
            expected = [model.get_value(split_name, name) for name in front.metrics]
            assert values == pytest.approx(expected, abs=5.1e-4)
        assert ((lows <= test_values) & (test_values < highs)).all()


def test_page_shows_the_suggestion_failures_and_unknown_or_small_groups(hiring_run: RunDirectory):
    page = read_page(hiring_run)
    assert re.search(rf"Suggested model: <a[^>]*>{pick(hiring_run.front).model.id}<", page)
    assert "LogisticRegression(C=-1)" in page
    assert "(unknown)" in page
    assert '<tr class="small"><td class="text">rare<' in page
    assert not re.search(r"\b(fair|nan|None)\b(?! strays)", page)


def test_write_report_escapes_markup(run: RunDirectory, rename_learners, markup):
    assert f"skill{markup}" in html.unescape(render_page(rename_learners(run, markup)))
    assert "<img src=x" not in (run.path / "report.html").read_text("utf-8")
    assert markup in ElementTree.parse(run.path / "front.svg").getroot().itertext()


def test_front_svg_positions_each_model_by_its_values(hiring_run: RunDirectory):
    panel = ElementTree.parse(hiring_run.path / "front.svg").find("{*}g")
    circles = {circle.find("{*}title").text: circle for circle in panel.findall("{*}circle")}
    tick_labels = [label for label in panel.findall("{*}text") if label.get("y") == "15"]
    tick_values = [float(label.text) for label in tick_labels]
    tick_positions = [float(label.get("x")) for label in tick_labels]
    for model in hiring_run.front.models:
        expected = np.interp(model.get_value("test", "spd"), tick_values, tick_positions)
        assert float(circles[f"{model.id} test"].get("cx")) == pytest.approx(expected, abs=0.2)
    best_model = max(hiring_run.front.models, key=lambda model: model.get_value("val", "accuracy"))
    y_positions = {title: float(circle.get("cy")) for title, circle in circles.items() if "val" in title}
    assert y_positions[f"{best_model.id} val"] == min(y_positions.values())


def test_page_omits_the_limit_box_if_there_are_too_many_cells(
    hiring_run: RunDirectory, small_run: RunDirectory, monkeypatch
):
    assert "Choose by a limit" in read_page(hiring_run)
    monkeypatch.setattr("mogecash.report.limit_box._MAX_CELL_COUNT", 1)
    assert "Choose by a limit" not in render_page(small_run)


def test_page_without_test_rows_shows_no_test_values(run: RunDirectory, edit_run):
    def remove_test_values(model: ModelResult) -> ModelResult:
        return replace(model, metric_values={"val": model.metric_values["val"]})

    front = replace(
        run.front,
        contingency_tables={"val": run.front.contingency_tables["val"]},
        models=tuple(map(remove_test_values, run.front.models)),
        reference=remove_test_values(run.front.reference),
        incumbent=remove_test_values(run.front.incumbent),
    )
    page = render_page(edit_run(run, front))
    assert "kept no test rows" in page
    assert not re.search("<th>Test|<small>test|rows confirm", page)
    assert "There are no test rows to confirm it" in page
    assert len(describe_alternatives(front)) == 1


def test_page_handles_an_interrupted_run_with_one_model_one_objective_and_undefined_gaps(
    run: RunDirectory, edit_run
):
    model = run.front.models[0]
    undefined_values = {"aod": None, "impact_ratio": None}
    values = {
        split_name: split_values | undefined_values
        for split_name, split_values in model.metric_values.items()
    }
    front = replace(run.front, objectives=("accuracy",), models=(replace(model, metric_values=values),))
    (run.path / "journal.jsonl").write_text('{"event": "evaluation", "stage": "fi')
    page = render_page(edit_run(run, front, ending="interrupted"))
    assert "was interrupted" in page
    assert "<b>-</b>" in page
    assert 'id="parallel"' not in page


def test_page_says_when_no_model_meets_the_constraints(small_run: RunDirectory, edit_run):
    page = render_page(edit_run(small_run, settings={"limits": [{"metric": "accuracy", "bound": 0.99}]}))
    assert "No model meets the limits" in page
    assert "Suggested model" not in page


def test_summarize_evaluations_agrees_with_the_raw_journal(hiring_run: RunDirectory):
    events = [json.loads(line) for line in (hiring_run.path / "journal.jsonl").read_text().splitlines()]
    fit_count = sum(event.get("stage") == "fit" and event["status"] == "ok" for event in events)
    failure_count = json.loads((hiring_run.path / "run.json").read_text())["summary"]["failed"]
    summary = summarize_evaluations(hiring_run)
    assert sum(counts.fitted for counts in summary.counts_by_learner.values()) == fit_count > 0
    assert sum(failure.count for failure in summary.failures) == failure_count > 0


def test_alternatives_match_the_incumbent_and_have_smaller_gaps(hiring_run: RunDirectory):
    front = hiring_run.front
    incumbent = front.incumbent
    alternatives = list_alternatives(front)
    assert alternatives
    for model in alternatives:
        difference, (low, high) = compute_test_differences(front, model)["spd"]
        assert model.get_value("val", "accuracy") >= incumbent.get_value("val", "accuracy")
        expected_rate = incumbent.get_value("val", "selection_rate")
        assert model.get_value("val", "selection_rate") == pytest.approx(expected_rate, abs=0.006)
        assert difference == model.incumbent_pairing["test"]["values"]["spd"] - incumbent.get_value(
            "test", "spd"
        )
        if model.learner == "LogisticRegression":  # Its scores have no ties.
            assert np.sum(model.incumbent_pairing["test"]["selected"]) == np.sum(
                incumbent.selected_counts["test"]
            )
        assert low < difference < high < 0
    choice = pick(front)
    assert choice.model in alternatives
    assert (choice.replaced_model or choice.model) == alternatives[0]
    assert alternatives[0].id in describe_alternatives(front)[1]


def test_alternatives_depend_on_validation_values_only(run: RunDirectory, edit_run):
    def make_incumbent_perfect(split_name) -> ParetoFront:
        incumbent = run.front.incumbent
        perfect_values = incumbent.metric_values["val"] | {"accuracy": 1.0}
        incumbent = replace(incumbent, metric_values=incumbent.metric_values | {split_name: perfect_values})
        return replace(run.front, incumbent=incumbent)

    assert list_alternatives(make_incumbent_perfect("test")) == list_alternatives(run.front)
    front = make_incumbent_perfect("val")
    assert "found no less discriminatory" in describe_alternatives(front)[0]
    page = render_page(edit_run(run, front))
    assert "No alternative was found" in page
    assert "its accuracy is worse than the incumbent" in page


@pytest.mark.parametrize("working_directory", ["/", "elsewhere", "."])
def test_page_contains_no_absolute_path(
    small_run: RunDirectory, edit_run, tmp_path, monkeypatch, working_directory
):
    (tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir(tmp_path / working_directory)
    write_report(edit_run(small_run, data={"name": str(tmp_path / "table.csv")}))
    page = (small_run.path / "report.html").read_text("utf-8")
    assert tmp_path.name not in page
    assert "mogecash export run --model m01" in page


@pytest.mark.parametrize("format_name", ["format1", "format2", "format2-aware", "format3"])
def test_write_report_supports_earlier_formats(format_name, tmp_path):
    run = RunDirectory(shutil.copytree(STORED_RUNS_DIRECTORY / format_name / "run", tmp_path / "run"))
    page = render_page(run)
    assert "Choose by a limit" in page
    assert all(f"--model {model.id} --out" in page for model in run.front.models)


@pytest.mark.parametrize(
    ("configuration", "expected"),
    [
        (
            "(0.5 * [Tilt(toward=spd) >> Ridge()] + 0.5 * [LinearSVC()]) >> Cutoff(rate=0.2, shift=0.05)",
            ["Average", "Tilt", "Linear model", "Cutoff", "Shift"],
        ),
        ("MLPClassifier() >> Cutoff(shift=0.0)", ["MLP", "Cutoff"]),
    ],
)
def test_list_definitions_gives_only_the_terms_of_the_configuration(configuration, expected):
    assert [term for term, _ in list_definitions(configuration)] == expected


@pytest.mark.parametrize("has_parts", [True, False])
def test_list_configuration_states_compares_whole_configurations(run: RunDirectory, edit_run, has_parts):
    tilted = "Tilt(strength=1, toward=spd) >> Ridge(alpha=30)"
    unused_names = ["Ridge(alpha=3)", "Ridge(alpha=30)", "Ridge()", "SymbolicClassifier()"]
    used_names = [tilted, "SymbolicClassifier(generations=5)"]
    events = [
        {"event": "evaluation", "stage": "fit", "name": name, "status": "ok"}
        for name in unused_names + used_names
    ]
    write_journal(run, events)
    symbolic = "SymbolicClassifier(generations=5, tradeoff=0.5)"
    model = replace(
        run.front.models[0],
        configuration=f"(0.5 * [{tilted}] + 0.5 * [{symbolic}]) >> Cutoff(rate=0.3)",
        members=[[tilted, 0.5], [symbolic, 0.5]] if has_parts else [],
    )
    states = list_configuration_states(edit_run(run, replace(run.front, models=(model,))))
    assert [name for name, state in states if "on the front" in state] == used_names


def test_page_gives_the_hypervolume_gain_and_the_stop_reason(small_run: RunDirectory, edit_run):
    events = [
        {"event": "progress", "generation": generation, "hypervolume": hypervolume, "best": 1, "seconds": 1}
        for generation, hypervolume in [(1, 0.1), (2, 0.1003)]
    ]
    write_journal(small_run, events)
    page = render_page(edit_run(small_run, ending="converged"))
    assert (
        "It rose by 0.3% after the first generation. The search ended because the front had stopped" in page
    )


def test_summary_gives_rates_and_impact_ratios_of_audited_groups(hiring_run: RunDirectory, hiring_csv):
    test_indices = json.loads((hiring_run.path / "split.json").read_text())["test"]
    test_rows = pd.read_csv(hiring_csv).iloc[test_indices]
    decisions = mogecash.load(hiring_run.path).predict(test_rows, model=pick(hiring_run.front).model.id)
    rates = pd.Series(decisions != "no").groupby(test_rows["race"].to_numpy()).mean()
    table = re.search(r'race <span class="tag">audited.*?</table>', read_page(hiring_run), re.S)[0]
    rows = re.findall(r'"text">(\w)</td><td>[\d.]+%</td><td>([\d.]+%).*?<td>([\d.]+)</td>', table, re.S)
    assert rows == [(group, f"{rate:.1%}", f"{rate / rates.max():.2f}") for group, rate in rates.items()]


def test_summary_lists_intersections_and_groups_that_only_the_test_data_has(
    run_search, make_loan_data, tmp_path
):
    test_table = make_loan_data(300, seed=1)
    test_table.loc[:9, "race"] = "unseen"
    test_table.to_csv(tmp_path / "test.csv", index=False)
    options = "--protected", "sex,race", "--intersections", "--folds", 2, "--test-data", tmp_path / "test.csv"
    summary = read_summary(RunDirectory(run_search(*options, grammar="<model> ::= Ridge(alpha=1)")))
    assert '<tr class="small"><td class="text">unseen<' in summary
    assert '<td class="text">female, a<' in summary


def test_summary_names_an_intersection_that_violates_the_constraint(intersection_run: RunDirectory):
    summary = read_summary(intersection_run)
    assert re.search(r'class="warning">[^<]*sex = F and race = Black clearly breaks', summary)
    assert "Not known: m01 is itself the most accurate model" in summary
    assert "Nothing" not in summary


@pytest.mark.parametrize(("format_version", "is_average"), [(3, True), (4, False)])
def test_page_describes_a_fold_average_only_for_formats_that_saved_one(
    small_run: RunDirectory, edit_run, format_version, is_average
):
    coefficients = {"kind": "linear", "rows": [["skill", 0.25, 0.125, 0.375]], "more": 0}
    front = replace(
        small_run.front, fit_descriptions=dict.fromkeys(small_run.front.fit_descriptions, coefficients)
    )
    page = render_page(edit_run(small_run, front, format=format_version))
    assert "+0.25" in page
    for phrase in "Lowest in a fold", "+0.375", "average of one fit from each fold":
        assert (phrase in page) == is_average
    assert ("fitted again on all the rows" in page) != is_average


def test_page_uses_neutral_terms_without_a_favorable_label(run_search, make_loan_data, tmp_path):
    path = tmp_path / "table.csv"
    make_loan_data().replace({"loan": {"approve": "yes", "deny": "no"}}).to_csv(path, index=False)
    page = read_page(
        RunDirectory(run_search("--data", path, "--folds", 2, grammar="<model> ::= Ridge(alpha=1)"))
    )
    assert "Rate of `yes`" in page
    assert not re.search(r"favourable\b|Impact ratio|harm", page)
    assert "sex is correlated with hobby" in page
    assert "--positive" in run_search("--data", path, "--min", "impact_ratio=0.8", code=2).stderr
