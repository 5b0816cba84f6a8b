"""Tests of `compare`."""

import csv
import io
import json
import statistics
import subprocess
import sys
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest
from scipy.stats import wilcoxon

from mogecash.config.run_config import BASELINES, RunConfig
from mogecash.examples import GRAMMAR_DIRECTORY
from mogecash.grammar import count_derivations, read_grammar
from mogecash.report.comparison.attainment import compute_attainment
from mogecash.report.comparison.formats import FORMATTERS
from mogecash.report.comparison.studies import group_runs

INCREASING_GAINS = [0.001 * step for step in range(1, 13)]

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def baseline_directory(invoke_cli, tmp_path_factory):
    """Return a run of the five default learners. Three fifths of the rows have the majority label."""
    directory = tmp_path_factory.mktemp("baseline")
    rng = np.random.default_rng(0)
    hired = np.tile([1, 1, 0, 0, 0], 80)
    columns = {
        "skill": (hired + rng.normal(size=400)).round(8),  # No duplicate rows, so the split is exact.
        "sex": np.repeat(["f", "m"], 200),
        "hired": hired,
    }
    pd.DataFrame(columns).to_csv(directory / "table.csv", index=False)
    options = ["--method=defaults", "--objectives=accuracy,spd", "--folds=1", "--jobs=1"]
    invoke_cli("run", "--data", directory / "table.csv", *options, "--out", directory / "run")
    return directory / "run"


@pytest.fixture
def make_run(baseline_directory, tmp_path):
    """Return a function that copies the baseline run, with other `settings` and models at (accuracy, spd) `points`.

    `edit_metadata` and `edit_front` may change the content of run.json and of front.json in place.
    """

    def copy_run(points=((0.8, 0.1),), edit_metadata=None, edit_front=None, **settings):
        metadata = json.loads((baseline_directory / "run.json").read_text())
        metadata["settings"] |= settings
        front = json.loads((baseline_directory / "front.json").read_text())
        front["models"] = front["models"][: len(points)]
        for index, (model, (accuracy, spd)) in enumerate(zip(front["models"], points, strict=True)):
            model["learner"] = "+".join("ABCDE"[: index + 1])
            model["figures"]["test"] |= {"accuracy": accuracy, "spd": spd}
        if edit_metadata:
            edit_metadata(metadata)
        if edit_front:
            edit_front(front)
        path = tmp_path / f"run{len(list(tmp_path.iterdir()))}"
        path.mkdir()
        (path / "run.json").write_text(json.dumps(metadata))
        (path / "front.json").write_text(json.dumps(front))
        return path

    return copy_run


@pytest.fixture
def compare_as_rows(invoke_cli):
    """Return a function that runs `compare` and returns the rows of its CSV output."""

    def read_rows(*arguments):
        return list(csv.DictReader(io.StringIO(invoke_cli("compare", *arguments, "--format", "csv").stdout)))

    return read_rows


def filter_rows(rows, **expected):
    return [row for row in rows if expected.items() <= row.items()]


def get_values(rows, **expected):
    return [float(row["value"]) for row in filter_rows(rows, **expected)]


def make_seeded_runs(make_run, **gains_by_method):
    """Return a run for each method and seed, whose accuracy exceeds that seed's common level by the gain."""
    return [
        make_run([(0.7 + 0.001 * seed + gain, 0)], seed=seed, method=method)
        for method, gains in gains_by_method.items()
        for seed, gain in enumerate(gains)
    ]


@pytest.mark.parametrize("method", BASELINES)
def test_baseline_grammar_fits_in_one_default_generation(method):
    grammar = read_grammar(GRAMMAR_DIRECTORY / "baselines" / f"{method}.bnf", 1)
    assert 5 <= count_derivations(grammar) <= RunConfig().population


def test_compare_gives_the_mean_of_a_real_front(baseline_directory, compare_as_rows):
    front = pd.read_csv(baseline_directory / "front.csv")
    assert front["learner"].nunique() == 5
    rows = compare_as_rows(baseline_directory)
    assert get_values(rows, measure="spd") == pytest.approx([front["test_spd"].mean()], abs=1e-5)


def test_compare_pools_models_and_measures_the_area_over_the_reference_point(make_run, compare_as_rows):
    rows = compare_as_rows(
        make_run([(0.9, 0.1), (0.7, 0.0), (0.65, 0.15)], seed=1), make_run([(0.8, 0.05)], seed=2, jobs=7)
    )
    (accuracy,) = filter_rows(rows, measure="accuracy")
    assert float(accuracy["value"]) == pytest.approx(0.7625)
    assert float(accuracy["sd"]) == pytest.approx(statistics.stdev([0.9, 0.7, 0.65, 0.8]), abs=1e-6)
    areas = [0.1 * 0.1 + 0.3 * 0.1, 0.2 * 0.15]
    assert get_values(rows, measure="hypervolume") == pytest.approx([statistics.mean(areas) / 0.2])
    assert get_values(rows, learner="A") == [1, 1]
    assert get_values(rows, learner="C") == [0.5, 0.25]


def test_compare_pairs_setups_by_seed_and_corrects_for_the_number_of_pairs(make_run, compare_as_rows):
    def make_runs(gain, seeds, **settings):
        return [make_run([(0.65 + 0.03 * seed + gain * seed, 0)], seed=seed, **settings) for seed in seeds]

    rows = compare_as_rows(
        *make_runs(0.002, range(1, 8), method="moge"),
        *make_runs(0.001, range(8, 0, -1), method="random"),
        *make_runs(0, (1, 2, 3)),
    )
    # Seven wins of seven have a two-sided p-value of 2 / 2**7, and there are three pairs.
    assert get_values(rows, setup="moge", versus="random") == pytest.approx([7, 7, 0, 0.004, 3 * 2 / 2**7])
    assert get_values(rows, setup="moge", versus="defaults", measure="p") == [3 * 2 / 2**3]
    assert get_values(rows, measure="mean rank") == [1, 2, 3]


def test_compare_does_not_test_setups_without_a_shared_seed(make_run, compare_as_rows):
    rows = compare_as_rows(make_run(seed=1), make_run(seed=2, method="moge"))
    assert not filter_rows(rows, sheet="tests")
    assert [row["value"] for row in filter_rows(rows, measure="mean rank")] == ["", ""]


@pytest.mark.parametrize(
    ("changes", "label"),
    [
        ({"mode": "aware"}, "defaults mode=aware"),
        ({"generations": None, "time": 30.0}, "defaults time=30"),
        (
            {"edit_metadata": lambda metadata: metadata["grammar"].update(digest="other", name="my/own.bnf")},
            "defaults own.bnf",
        ),
        ({"edit_metadata": lambda metadata: metadata["grammar"].update(digest="edited")}, "defaults (as in "),
    ],
)
def test_compare_makes_a_setup_for_each_set_of_options(make_run, compare_as_rows, changes, label):
    first, second = filter_rows(compare_as_rows(make_run(), make_run(**changes)), measure="runs")
    assert first["study"] == second["study"]
    assert first["setup"] != second["setup"]
    assert second["setup"].startswith(label)


@pytest.mark.parametrize(
    ("edit_metadata", "cause"),
    [
        (lambda metadata: metadata["settings"].update(test_size=0.3), "test-size"),
        (lambda metadata: metadata["data"].update(digest="other"), "table"),
        (lambda metadata: metadata["roles"].update(protected=["race"]), "protected"),
        (lambda metadata: metadata["roles"]["target"].update(name="fired"), "target"),
        (lambda metadata: metadata["roles"]["features"].append("age"), "features"),
    ],
)
def test_compare_separates_incomparable_runs(make_run, compare_as_rows, invoke_cli, edit_metadata, cause):
    runs = [make_run(seed=1), make_run(seed=2, edit_metadata=edit_metadata)]
    assert len({row["study"] for row in compare_as_rows(*runs)}) == 2
    assert f"They differ in: {cause}." in invoke_cli("compare", *runs).stderr


def test_compare_ignores_a_renamed_file_and_an_explicit_target(make_run, compare_as_rows):
    renamed_run = make_run(
        seed=2, target="3", edit_metadata=lambda metadata: metadata["data"].update(name="copy.csv")
    )
    assert get_values(compare_as_rows(make_run(seed=1), renamed_run), measure="runs") == [2]


def test_compare_skips_and_names_repeated_unfinished_and_damaged_runs(
    make_run, compare_as_rows, invoke_cli, tmp_path
):
    valid_run = make_run(seed=1)
    truncated_run = make_run(seed=2)
    (truncated_run / "front.json").write_text("{")
    reasons_by_run = {
        make_run([(0.1, 0.1)], seed=1): "repeats",
        make_run(seed=3, edit_metadata=lambda metadata: metadata.update(ending=None)): "unfinished",
        make_run(seed=4, edit_metadata=lambda metadata: metadata.update(ending="interrupted")): "unfinished",
        make_run(seed=5, edit_metadata=lambda metadata: metadata.pop("roles")): "damaged",
        make_run([("high", 0)], seed=6): "damaged",
        truncated_run: "damaged",
        tmp_path / "absent": "not a run directory",
    }
    assert get_values(compare_as_rows(valid_run, *reasons_by_run), measure="accuracy") == [0.8]
    warnings = invoke_cli("compare", valid_run, *reasons_by_run).stderr.splitlines()
    for warning, (path, reason) in zip(warnings, reasons_by_run.items(), strict=True):
        assert str(path) in warning
        assert reason in warning
    result = invoke_cli("compare", truncated_run, code=2)
    assert result.stdout == ""
    assert str(truncated_run) in result.stderr


def test_compare_uses_validation_values_without_test_rows(
    make_run, baseline_directory, compare_as_rows, invoke_cli
):
    run = make_run(test_size=0, edit_front=lambda front: front["cells"].pop("test"))
    expected = pd.read_csv(baseline_directory / "front.csv")["val_accuracy"][0]
    assert get_values(compare_as_rows(run), measure="accuracy", side="val") == pytest.approx([expected])
    assert "Validation figures" in invoke_cli("compare", run).stdout


def test_compare_does_not_count_an_undefined_gap_as_zero(make_run, compare_as_rows, invoke_cli):
    runs = [make_run([(0.9, None), (0.7, 0.1)]), make_run([(0.9, None)], method="moge")]
    rows = compare_as_rows(*runs)
    assert [row["value"] for row in filter_rows(rows, measure="spd")] == ["0.1", ""]
    assert get_values(rows, measure="hypervolume") == pytest.approx([0.05, 0])
    assert "nan" not in invoke_cli("compare", *runs, "--format", "html").stdout


@pytest.mark.parametrize(("fraction", "front_count"), [(0.25, 2), (0.5, 4), (0.75, 6)])
def test_compute_attainment_gives_the_loss_that_a_fraction_of_fronts_reach(fraction, front_count):
    rng = np.random.default_rng(0)
    fronts = [rng.random((rng.integers(5), 2)) for _ in range(7)]
    gap_bounds = np.linspace(0, 1, 9)
    for bound, attained_loss in zip(
        gap_bounds, compute_attainment(fronts, gap_bounds, fraction), strict=True
    ):
        best_losses = [min((loss for loss, gap in front if gap <= bound), default=np.inf) for front in fronts]
        assert attained_loss == sorted(best_losses)[front_count - 1]


def test_compare_escapes_a_table_name_in_every_format(make_run, compare_as_rows, invoke_cli):
    name = "=1+1<script>\x1b[2J\\input{x}_50%&\n.csv"
    run = make_run(edit_metadata=lambda metadata: metadata["data"].update(name=name))
    outputs = {style: invoke_cli("compare", run, "--format", style).stdout for style in FORMATTERS}
    assert r"=1+1\<script\>" in outputs["markdown"]
    assert outputs["table"].startswith("=1+1<script>\\x1b[2J\\input{x}_50%& .csv")
    assert compare_as_rows(run)[0]["study"].startswith("'=1+1")
    assert r"\textbackslash{}input\{x\}\_50\%\& .csv" in outputs["latex"]
    tags = []
    parser = HTMLParser()
    parser.handle_starttag = lambda tag, _: tags.append(tag)
    parser.feed(outputs["html"])
    assert "polyline" in tags
    assert "script" not in tags


@pytest.mark.parametrize(
    ("style", "expected"),
    [
        ("table", r"a|*\x1b[b.bnf 1 1 0.800 0.100"),
        ("markdown", r"a\|\*\\x1b\[b.bnf | 1 | 1 | 0.800 | 0.100 |"),
        ("latex", r"a\textbar{}{*}\textbackslash{}x1b{[}b.bnf & 1 & 1 & 0.800 & 0.100"),
    ],
)
def test_compare_escapes_table_cells_and_keeps_trailing_zeros(make_run, invoke_cli, style, expected):
    grammar = {"digest": "other", "name": "a|*\x1b[b.bnf"}
    runs = [make_run(), make_run(edit_metadata=lambda metadata: metadata.update(grammar=grammar))]
    assert expected in " ".join(invoke_cli("compare", *runs, "--format", style).stdout.split())


def test_compare_infers_the_format_from_the_suffix_and_protects_run_files(make_run, invoke_cli, tmp_path):
    run = make_run()
    assert invoke_cli("compare", run, "--out", tmp_path / "table.tex").stdout == ""
    assert r"defaults & 1 & 1 & 0.800 & 0.100 \\" in (tmp_path / "table.tex").read_text()
    invoke_cli("compare", run, "--out", run / "front.json", code=2)


@pytest.mark.parametrize(
    ("gains_by_method", "conclusion"),
    [
        ({"random": [0] * 6, "moge": INCREASING_GAINS[:6]}, "moge is ahead, and its lead is significant."),
        ({"moge": [0] * 6, "random": INCREASING_GAINS[:6]}, "random is ahead, and its lead is significant."),
        (
            {"moge": INCREASING_GAINS[:5], "random": [0] * 9},
            "too few seeds for any result to be significant: that takes 6",
        ),
        (
            {"moge": INCREASING_GAINS[:6], "random": [0] * 6, "defaults": [0] * 6},
            "to be significant: that takes 7",
        ),
        (
            {"moge": [-0.0035, *INCREASING_GAINS[:6]], "random": [0] * 7},
            "moge is ahead, but its lead is not significant",
        ),
        (
            {"moge": INCREASING_GAINS[:7], "random": [0] * 7, "defaults": [0] * 2},
            "significant only over random.",
        ),
        (
            {"moge": [-0.09, *INCREASING_GAINS], "random": [0] * 13},
            "moge is ahead, and its lead is significant.",
        ),
        ({"moge": [0] * 6, "random": [0] * 6}, "no setup is ahead."),
        ({"moge": [0.01, *[0] * 5], "random": [0] * 6}, "Too few seeds differ to tell."),
        ({"moge": [-0.2], "random": [-0.3]}, "every hypervolume is zero"),
        ({"moge": [0, 0]}, "all of one setup"),
    ],
)
def test_formats_other_than_csv_give_the_conclusion(make_run, gains_by_method, conclusion):
    studies, warnings = group_runs(make_seeded_runs(make_run, **gains_by_method))
    for style in "table", "markdown", "latex", "html":
        text = " ".join(FORMATTERS[style](studies, warnings).split())
        assert conclusion in text
        assert "Higher is better for accuracy. Lower is better for spd." in text


def test_compare_per_seed_writes_the_values_that_were_tested(make_run, compare_as_rows, invoke_cli, tmp_path):
    runs = make_seeded_runs(make_run, moge=[-0.0035, *INCREASING_GAINS[:6]], random=[0] * 7)
    path = tmp_path / "seeds.csv"
    assert "moge is ahead" in invoke_cli("compare", *runs, "--per-seed", path).stdout
    table = pd.read_csv(path)
    assert table["hypervolume"].to_numpy() == pytest.approx(
        table["mean_primary"] - table["reference_primary"]
    )
    by_seed = table.pivot(index="seed", columns="setup", values="hypervolume")
    expected = wilcoxon(by_seed["moge"], by_seed["random"]).pvalue
    assert get_values(compare_as_rows(*runs), measure="p") == pytest.approx([expected])


def test_compare_per_seed_rejects_a_run_file_and_the_path_of_out(make_run, invoke_cli, tmp_path):
    run = make_run()
    path = tmp_path / "seeds.csv"
    for options in ("--per-seed", run / "front.json"), ("--per-seed", path, "--out", path):
        assert "--per-seed" in invoke_cli("compare", run, *options, code=2).stderr


@pytest.mark.parametrize(
    ("reference_point", "expected"),
    [("accuracy=0.5,spd=1", 0.3 * 0.9), ("SPD=0.5", 0.2 * 0.4 / 0.5), ("accuracy=0", 0.4)],
)
def test_compare_uses_the_given_reference_point(make_run, compare_as_rows, reference_point, expected):
    rows = compare_as_rows(make_run(), "--reference-point", reference_point)
    assert get_values(rows, measure="hypervolume") == pytest.approx([expected])


@pytest.mark.parametrize(
    ("reference_point", "hint"),
    [
        ("0.5,1", "such as accuracy=0.5,spd=1"),
        ("", "such as accuracy=0.5,spd=1"),
        ("sdp=1", "Did you mean spd?"),
        ("aod=1", "any of accuracy, spd"),
        ("spd=1,spd=0.5", "Give it once"),
        ("spd=0", "above 0 and at most 1"),
        ("spd=nan", "above 0 and at most 1"),
        ("accuracy=50", "at least 0 and below 1"),
    ],
)
def test_compare_rejects_an_invalid_reference_point(make_run, invoke_cli, reference_point, hint):
    result = invoke_cli("compare", make_run(), "--reference-point", reference_point, code=2)
    assert result.stdout == ""
    assert hint in result.stderr


def test_compare_imports_neither_scikit_learn_nor_pandas(baseline_directory):
    code = (
        "import sys; from mogecash.cli import main; main(sys.argv[1:], standalone_mode=False);"
        "assert not {'sklearn', 'pandas'} & set(sys.modules)"
    )
    command = [sys.executable, "-c", code, "compare", baseline_directory, "--format=html"]
    process = subprocess.run(command, capture_output=True)
    assert process.returncode == 0, process.stderr
