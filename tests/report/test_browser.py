"""Tests of the report and the comparison page in Chromium: on a desktop, on a phone and in print.

Loading a report takes seconds, so checks share a load where they can.
"""

import re
import shlex
import shutil
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import pytest
from playwright.sync_api import sync_playwright

from mogecash.config.builder import build_config
from mogecash.report.outputs import write_report
from mogecash.selection.model_selection import pick
from mogecash.storage.front import ParetoFront
from mogecash.storage.run_directory import RunDirectory
from mogecash.utils.errors import NoModelError

# The headless shell loads a report in half the time of the full browser.
CHROMIUM = (
    shutil.which("chromium-headless-shell") or shutil.which("chromium") or shutil.which("chromium-browser")
)
pytestmark = [
    pytest.mark.slow,
    pytest.mark.usefixtures("shrink_module_generations"),
    pytest.mark.skipif(not CHROMIUM, reason="Chromium is not installed"),
]

TIMEOUT_MILLISECONDS = 180_000  # On a busy machine, loading a report can exceed the default of 30 seconds.
PHONE_WIDTH = 390
DEVICES = {
    "desktop": {"viewport": {"width": 1200, "height": 900}},
    "phone": {"viewport": {"width": PHONE_WIDTH, "height": 844}, "has_touch": True, "is_mobile": True},
}
A4_VIEWPORT = {"width": 703, "height": 1032}  # Within the margins, in CSS pixels.
MIN_SCREEN_FONT_SIZE = 10
MIN_PRINT_FONT_SIZE = 8 * 96 / 72  # Eight points, in CSS pixels.
OPTIONS_BY_RUN = {
    "blind": ("--mode", "blind", "--objectives", "auc,spd,aod,eod,impact_ratio,subgroup_fp,complexity"),
    "inferred": ("--mode", "inferred", "--protected", "sex,race", "--min-rows", 120),
    "aware": ("--mode", "aware"),
}
RUN_NAMES = [*OPTIONS_BY_RUN, "neutral_without_test_rows", "incumbent"]

# Returns the visible text that the page or a container clips, the smallest rendered font size, and the page's width.
MEASURE_LAYOUT = """() => {
  const layout = { clippedText: [], minFontSize: Infinity, width: document.documentElement.scrollWidth };
  const walker = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT);
  const range = document.createRange();
  while (walker.nextNode()) {
    const node = walker.currentNode;
    const parent = node.parentElement;
    if (!parent.checkVisibility() || !node.data.trim() || parent.closest("#js-plotly-tester")) continue;
    range.selectNode(node);
    const bounds = range.getBoundingClientRect();
    if (!bounds.width) continue;
    const container = parent.closest("td, th, pre, .plot, svg.attainment, section, header").getBoundingClientRect();
    if (bounds.left < container.left - 1 || bounds.right > container.right + 1) layout.clippedText.push(node.data);
    const scale = parent.getScreenCTM ? Math.hypot(parent.getScreenCTM().a, parent.getScreenCTM().b) : 1;
    layout.minFontSize = Math.min(layout.minFontSize, scale * parseFloat(getComputedStyle(parent).fontSize));
  }
  for (const container of document.querySelectorAll("section, section div:has(table)")) {
    if (container.scrollWidth > container.clientWidth + 1) layout.clippedText.push(container.innerText.slice(0, 40));
  }
  for (const cell of document.querySelectorAll("td")) {
    if (cell.closest("table").checkVisibility() && !cell.checkVisibility()) layout.clippedText.push(cell.textContent);
  }
  return layout;
}"""
LIST_SELECTED_IDS = """() => [
  getElement("model").value,
  ...[...document.querySelectorAll("article")].filter((panel) => panel.checkVisibility()).map((panel) => panel.id),
  ...[...document.querySelectorAll("tr.selected")].map((row) => row.dataset.model),
  document.querySelector("#scatter .annotation-text").textContent,
]"""
# Returns the whole answer of the limit box, and the pick command at its end.
ENTER_LIMIT = """([kindIndex, bound]) => {
  getElement("limit-kind").selectedIndex = kindIndex;
  getElement("limit-bound").value = bound;
  getElement("limit-bound").dispatchEvent(new Event("input", { bubbles: true }));
  return [getElement("limit-answer").textContent, getElement("limit-answer").lastChild.textContent];
}"""


@pytest.fixture(scope="module")
def runs(run_search, hiring_run, make_loan_data, tmp_path_factory) -> dict[str, RunDirectory]:
    """Return the runs of RUN_NAMES. The one without test rows also has long names, and no favourable label."""
    suffix = "_with_a_long_name_and_no_place_to_break_it"
    table = make_loan_data().replace({"approve": f"one{suffix}", "deny": "two", "male": f"male{suffix}"})
    path = tmp_path_factory.mktemp("long_names") / "table.csv"
    table.rename(columns={"income": f"income{suffix}"}).to_csv(path, index=False)
    options_by_run = OPTIONS_BY_RUN | {
        "neutral_without_test_rows": ("--mode", "neutral", "--data", path, "--test-size", 0)
    }
    new_runs = {
        name: RunDirectory(run_search(*options, "--front-size", 4, "--folds", 2))
        for name, options in options_by_run.items()
    }
    return new_runs | {"incumbent": hiring_run}


@pytest.fixture(scope="module")
def open_page(runs):
    """Yield a context manager that opens a file, and fails on a page error or a request for any other resource.

    It reuses one tab for each device, since opening a tab takes longer than most tests. It depends on `runs` so that
    the searches end before the browser starts.
    """

    @contextmanager
    def load_file(path, device="desktop", fragment=""):
        errors = []

        def record_console_error(message):
            if message.type == "error":
                errors.append(message.text)

        def record_external_request(request):
            if not request.url.startswith(path.as_uri()):
                errors.append(request.url)

        listeners = {
            "pageerror": lambda error: errors.append(error),
            "console": record_console_error,
            "request": record_external_request,
        }
        page = tabs[device]
        page.goto("about:blank")
        page.emulate_media(media="null")
        page.set_viewport_size(DEVICES[device]["viewport"])
        for event, listener in listeners.items():
            page.on(event, listener)
        try:
            page.goto(path.as_uri() + fragment)
            yield page
        finally:
            for event, listener in listeners.items():
                page.remove_listener(event, listener)
        assert not errors

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=["--disable-gpu"])
        tabs = {device: browser.new_page(**options) for device, options in DEVICES.items()}
        for tab in tabs.values():
            tab.set_default_timeout(TIMEOUT_MILLISECONDS)
        yield load_file


def get_report_path(run: RunDirectory):
    return run.path / "report.html"


def get_selected_id(page):
    """Return the selected model's id, after checking that the dropdown, panel, table and chart agree on it."""
    model_ids = page.evaluate(LIST_SELECTED_IDS)
    assert model_ids == [model_ids[0]] * 4
    return model_ids[0]


def find_marker_center(page, model_id):
    """Return the screen coordinates of the marker for the validation values of `model_id`."""
    page.locator("#scatter").scroll_into_view_if_needed()
    script = """(id) => [...document.querySelectorAll("#scatter .point")]
        .findLast((point) => point.__data__.data === id).getBoundingClientRect().toJSON()"""
    return compute_center(page.evaluate(script, model_id))


def compute_center(bounds):
    return bounds["x"] + bounds["width"] / 2, bounds["y"] + bounds["height"] / 2


def assert_legible(page, width, min_font_size):
    layout = page.evaluate(MEASURE_LAYOUT)
    assert layout["clippedText"] == []
    assert layout["width"] == width
    assert layout["minFontSize"] >= min_font_size


def assert_desktop_text_unclipped(page):
    page.set_viewport_size(DEVICES["desktop"]["viewport"])
    page.wait_for_function("getElement('scatter').layout.width === getChartWidth('scatter')")
    assert page.evaluate(MEASURE_LAYOUT)["clippedText"] == []


def assert_legible_in_print(page):
    # Printing does not resize the window, so the charts must not depend on that.
    page.evaluate("addEventListener('resize', (event) => event.stopImmediatePropagation(), true)")
    page.evaluate("dispatchEvent(new Event('beforeprint'))")
    page.emulate_media(media="print")
    page.set_viewport_size(A4_VIEWPORT)
    assert_legible(page, A4_VIEWPORT["width"], MIN_PRINT_FONT_SIZE)


def list_test_bounds(kind, model_count):
    """Return the bounds of about `model_count` models, the next floats that they fail, and an unreachable bound."""
    bounds = sorted(model["bound"] for model in kind["models"] if model["bound"] is not None)
    bounds = np.array(bounds[:: max(len(bounds) // model_count, 1)])
    tighter_bounds = np.nextafter(bounds, np.inf if kind["isLowerBound"] else -np.inf)
    unreachable_bound = 1.0 if kind["isLowerBound"] else 0.0
    low, high = kind["range"]
    return [
        bound for bound in [*bounds, *tighter_bounds, unreachable_bound] if low <= bound <= (high or np.inf)
    ]


def check_limit_box(page, front: ParetoFront, kind_index, bound):
    """Assert that the limit box agrees with the command that it shows, and return whether they give a model."""
    answer, command = page.evaluate(ENTER_LIMIT, [kind_index, str(float(bound))])
    flag, text = shlex.split(command)[-2:]
    option_name = "upper_bounds" if flag == "--max" else "lower_bounds"
    constraints = build_config(**{option_name: text}).limits
    assert constraints[0].bound == bound
    if answer.startswith("No model"):
        with pytest.raises(NoModelError) as error:
            pick(front, constraints)
        for pattern in (
            r"The nearest is \w+",
            r"Small groups are in that bound: .*?\)\.",
            r"More rows would (?:not )?help",
        ):
            assert re.findall(pattern, answer) == re.findall(pattern, str(error.value))
        return False
    choice = pick(front, constraints)
    assert answer.startswith(f"{choice.model.id} is the best")
    assert ("no alternative" in answer) == ("no alternative" in choice.reason)
    return True


def assert_limit_box_agrees_with_pick(page, front: ParetoFront, checks_all_kinds):
    """Check every kind of limit if `checks_all_kinds`, or else the commonest kinds with more bounds."""
    has_model = []
    for index, kind in enumerate(page.evaluate("limitBox.kinds")):
        if checks_all_kinds or kind["metric"] in ("spd", "aod"):
            bounds = list_test_bounds(kind, model_count=1 if checks_all_kinds else 2)
            has_model += [check_limit_box(page, front, index, bound) for bound in bounds]
    assert any(has_model)
    assert not all(has_model)


@pytest.mark.parametrize("run_name", RUN_NAMES)
def test_report_agrees_with_pick_and_is_legible_at_every_size(
    open_page, runs: dict[str, RunDirectory], run_name
):
    front = runs[run_name].front
    with open_page(get_report_path(runs[run_name]), "phone") as page:
        assert get_selected_id(page) == pick(front).model.id
        assert_limit_box_agrees_with_pick(page, front, checks_all_kinds=run_name == "inferred")

        page.evaluate(ENTER_LIMIT, [0, "0.1"])
        page.evaluate("document.querySelectorAll('details').forEach((details) => (details.open = true))")
        assert_legible(page, PHONE_WIDTH, MIN_SCREEN_FONT_SIZE)
        assert_desktop_text_unclipped(page)
        assert_legible_in_print(page)


def test_comparison_page_is_legible_on_a_phone_and_in_print(open_page, runs, invoke_cli, tmp_path):
    invoke_cli("compare", *(run.path for run in runs.values()), "--out", tmp_path / "compare.html")
    with open_page(tmp_path / "compare.html", "phone") as page:
        assert_legible(page, PHONE_WIDTH, MIN_SCREEN_FONT_SIZE)
        assert_legible_in_print(page)


def test_swipe_over_a_chart_scrolls_and_tap_selects(open_page, hiring_run):
    get_axis_range = "getElement('scatter').layout.yaxis.range"
    with open_page(get_report_path(hiring_run), "phone") as page:
        session = page.context.new_cdp_session(page)
        initial_range = page.evaluate(get_axis_range)
        for chart in "#scatter", "#parallel", "#progress":
            page.locator(chart).scroll_into_view_if_needed()
            x, y = compute_center(page.locator(f"{chart} .nsewdrag").bounding_box())
            initial_scroll = page.evaluate("scrollY")
            for step, event_type in enumerate(["touchStart", *["touchMove"] * 5, "touchCancel"]):
                points = [] if event_type == "touchCancel" else [{"x": x, "y": y - 20 * step}]
                session.send("Input.dispatchTouchEvent", {"type": event_type, "touchPoints": points})
            assert page.evaluate("scrollY") > initial_scroll
        assert page.evaluate(get_axis_range) == initial_range
        page.touchscreen.tap(*find_marker_center(page, "incumbent"))
        page.wait_for_url("**#incumbent")
        assert get_selected_id(page) == "incumbent"


class TestIncumbentReport:
    """Tests that share one load of the report of the hiring run."""

    @pytest.fixture(scope="class")
    @classmethod
    def page(cls, open_page, hiring_run):
        with open_page(get_report_path(hiring_run)) as page:
            yield page

    @pytest.mark.parametrize(("metric_name", "signs"), [("spd", (1, -1)), ("accuracy", (-1, 1))])
    def test_heading_sorts_best_first_and_then_reverses(
        self, page, hiring_run: RunDirectory, metric_name, signs
    ):
        list_ids = "[...document.querySelector('#models tbody').rows].map((row) => row.dataset.model)"
        for sign in signs:
            page.click(f"th[data-metric='{metric_name}'] button")
            expected = sorted(
                hiring_run.front.models, key=lambda model: sign * model.get_value("val", metric_name)
            )
            assert page.evaluate(list_ids) == [model.id for model in expected]

    def test_link_moves_the_keyboard_focus_to_its_section(self, page):
        for link, next_control in ("nav a[href='#limit']", "limit-kind"), ("#summary h2 a", "model"):
            page.press(link, "Enter")
            page.keyboard.press("Tab")
            assert page.evaluate("document.activeElement.id") == next_control

    def test_table_of_alternatives_shows_every_row(self, page):
        script = """() => {
          const body = document.querySelector("#today tbody");
          for (let count = 0; count < 20; count++) body.append(body.rows[0].cloneNode(true));
          return [getElement("today"), body].map((node) => node.getBoundingClientRect().bottom);
        }"""
        section_bottom, table_bottom = page.evaluate(script)
        assert table_bottom < section_bottom

    def test_hypervolume_axis_starts_at_zero(self, page):
        assert page.evaluate("getElement('progress').layout.yaxis.range[0]") == 0

    def test_charts_are_redrawn_for_print_and_then_for_the_screen(self, page):
        list_widths = """[...document.querySelectorAll(".plot")]
            .map((plot) => plot.querySelector("svg").width.baseVal.value)"""
        screen_widths = page.evaluate(list_widths)
        page.evaluate(f"addEventListener('beforeprint', () => (window.printWidths = {list_widths}))")
        page.pdf(format="A4", page_ranges="1")
        assert all(600 < width <= A4_VIEWPORT["width"] for width in page.evaluate("printWidths"))
        assert page.evaluate(list_widths) == screen_widths

    def test_limit_box_rejects_an_out_of_range_bound(self, page):
        page.fill("#limit-bound", "5")
        assert page.inner_text("#limit-answer") == "Give a share from 0 to 1, such as 0.05 for 5%."

    def test_limit_box_selects_its_model(self, page, hiring_run: RunDirectory):
        page.fill("#limit-bound", "0.4")
        page.keyboard.press("Enter")
        expected = pick(hiring_run.front, build_config(upper_bounds="spd=0.4").limits)
        assert get_selected_id(page) == expected.model.id
        assert page.inner_text("tr.selected .limit-status") == "within the limit"


def test_selection_follows_the_browser_history(open_page, runs: dict[str, RunDirectory]):
    run = runs["neutral_without_test_rows"]
    suggested_id = pick(run.front).model.id
    other_id = next(model.id for model in reversed(run.front.models) if model.id != suggested_id)
    with open_page(get_report_path(run)) as page:
        page.select_option("#model", other_id)
        page.click("nav a[href='#models']")
        assert get_selected_id(page) == other_id
        assert page.url.endswith(f"#{other_id}")
        assert f"--model {other_id} " in page.inner_text("article:visible .commands")
        page.click("#models a[href='#reference']")
        for expected_id in other_id, other_id, suggested_id:
            page.go_back()
            assert get_selected_id(page) == expected_id
        page.go_forward()
        assert get_selected_id(page) == other_id


def test_url_fragment_selects_its_model_and_survives_a_reload(open_page, runs):
    with open_page(get_report_path(runs["aware"]), fragment="#m02") as page:
        assert get_selected_id(page) == "m02"
        assert 0 <= page.locator("#model").bounding_box()["y"] < 200
        page.select_option("#model", "m03")
        page.select_option("#gap", "aod")
        page.reload()
        assert get_selected_id(page) == "m03"
        assert page.input_value("#gap") == "spd"
        assert page.text_content("#scatter .xtitle").startswith("Selection rate gap")
        page.goto(page.url.replace("#m03", "#m99"))
        expected = f"This run has no model m99. The page shows {get_selected_id(page)}."
        assert page.inner_text("#unknown") == expected


class TestEditedReport:
    """Tests that share one load of a report whose markers overlap, and whose learner has markup in its name."""

    SPD_OFFSETS = (0, 0.001, 0.002, 0.1, 0.1)

    @pytest.fixture(scope="class")
    @classmethod
    def learner(cls, markup):
        return f"<b>bold</b>{markup}"

    @pytest.fixture(scope="class")
    @classmethod
    def page(cls, open_page, hiring_run: RunDirectory, edit_run, learner, tmp_path_factory):
        run = RunDirectory(shutil.copytree(hiring_run.path, tmp_path_factory.mktemp("edited") / "run"))
        model = replace(run.front.models[0], learner=learner)
        models = []
        for number, offset in enumerate(cls.SPD_OFFSETS, 1):
            values = model.metric_values["val"] | {"spd": 0.02 + offset}
            models.append(
                replace(model, id=f"m{number:02}", metric_values=model.metric_values | {"val": values})
            )
        write_report(edit_run(run, replace(run.front, models=tuple(models))))
        with open_page(get_report_path(run)) as page:
            yield page

    def test_charts_escape_names_and_respond_to_clicks(self, page, hiring_run: RunDirectory, learner):
        model_count = len(self.SPD_OFFSETS) + 1  # With the incumbent.
        objective_count = len(hiring_run.front.objectives)
        # Each model has a validation and a test marker, and two more highlight the selected one.
        assert page.locator("#scatter .scatterlayer .point").count() == 2 * model_count + 2
        assert page.locator("#parallel .scatterlayer .point").count() == model_count * objective_count
        assert page.locator("#progress .point").count()
        assert learner in page.locator(".legendtext").all_text_contents()
        assert not page.locator("img").count()
        page.mouse.click(*find_marker_center(page, "incumbent"))
        assert get_selected_id(page) == "incumbent"
        page.select_option("#gap", "impact_ratio")
        assert page.text_content("#scatter .xtitle") == "Impact ratio (higher is better)"

    def test_click_selects_the_nearest_of_overlapping_markers(self, page):
        page.select_option("#gap", "spd")
        # The last two markers coincide, so successive clicks select them in turn.
        for model_id in "m02", "m01", "m03", "m04", "m05", "m04":
            page.mouse.click(*find_marker_center(page, model_id))
            assert get_selected_id(page) == model_id


def test_limit_box_gives_the_export_command_and_violating_intersections(open_page, intersection_run):
    with open_page(get_report_path(intersection_run)) as page:
        kind_index = page.evaluate("limitBox.kinds.findIndex((kind) => kind.metric === 'impact_ratio')")
        answer, _ = page.evaluate(ENTER_LIMIT, [kind_index, "0.75"])
        assert re.search(r"mogecash export \S+ --model m01 --out m01.skops", answer)
        assert "for sex = F and race = Black" in page.inner_text("#limit-answer .warning")
        assert "but not for sex = " in page.inner_text("tr[data-model='m01'] .limit-status")
        answer, _ = page.evaluate(ENTER_LIMIT, [kind_index, "0.1"])
        assert "intersection" not in answer
        page.evaluate("limitBox.checksIntersections = false")
        answer, _ = page.evaluate(ENTER_LIMIT, [kind_index, "0.1"])
        assert "too many intersections of groups to check here" in answer
