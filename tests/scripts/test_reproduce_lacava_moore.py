import json

import numpy as np
import pandas as pd
import pytest
from reproductions import reproduce_lacava_moore
from reproductions.lacava_moore import plots, summaries, trials
from sklearn.metrics import average_precision_score


@pytest.fixture
def results():
    """Return results in which each method beats the one before it, except that the first is best on Student."""
    index = pd.MultiIndex.from_product(
        [range(6), ["adult", "student"], trials.METHODS], names=["seed", "table", "method"]
    )
    scores = []
    for seed, table_name, method in index:
        is_student = table_name == "student"
        level = 20 if is_student and method == "GerryFair" else trials.METHODS.index(method)
        # No two trials differ by the same amount, since ties send SciPy to its slow permutation test.
        scale = 1 + seed / 100 + (1 / 7 if is_student else 0)
        scores.append(scale * level)
    return pd.DataFrame(dict.fromkeys(summaries.HYPERVOLUME_LABELS, scores), index)


@pytest.fixture
def table_directory(tmp_path):
    """Return a directory with the table "toy", in GerryFair's format."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {
            "skill": rng.normal(size=120),
            "town": rng.choice(["a", "b", "c"], 120),
            "sex": rng.choice(["F", "M"], 120),
            "race1": rng.integers(2, size=120),
            "race2": rng.integers(2, size=120),
        }
    )
    table["hired"] = (2 * table.skill + table.race1 + rng.normal(size=120) > 0.5).astype(int)
    table.to_csv(tmp_path / "toy-rows.csv")
    (tmp_path / "toy_protected.csv").write_text("race,skill,town,sex,hired\n1,0,0,1,2\n")
    return tmp_path


def test_read_table_assigns_roles_and_drops_the_row_number(table_directory):
    data = trials.read_table(table_directory, "toy")
    table = pd.read_csv(table_directory / "toy-rows.csv")
    assert data.features.shape == (120, 7)
    np.testing.assert_array_equal(data.sensitive_features.T, [table.sex == "M", table.race1, table.race2])
    np.testing.assert_array_equal(data.labels, table.hired)


def test_compute_average_precision_matches_scikit_learn_with_ties():
    rng = np.random.default_rng(0)
    scores = rng.integers(8, size=90) / 8
    labels = rng.integers(2, size=90)
    expected = average_precision_score(labels, scores)
    assert trials.compute_average_precision(scores, labels) == pytest.approx(expected)


def test_compute_paper_hypervolume_matches_a_worked_example():
    hypervolume = trials.compute_paper_hypervolume(violations=np.array([0, 0.1]), scores=np.array([0.5, 0.9]))
    assert hypervolume == pytest.approx(1.5 + 0.9 * 0.4)


def test_compute_picked_hypervolume_ignores_models_dominated_in_training():
    train_losses = np.array([[0.01, 0.1], [0.02, 0.2]])
    test_losses = np.array([[0.01, 0.3], [0, 0]])
    hypervolume = trials.compute_picked_hypervolume(train_losses, test_losses, np.array([0.02, 0.4]))
    assert hypervolume == pytest.approx(0.5 * 0.25)


@pytest.mark.slow
def test_compute_pairwise_tests_covers_every_pair_and_measure(results):
    tests = summaries.compute_pairwise_tests(results)
    assert len(tests) == 6 * 36
    one_sided = tests.loc["hv_fn_aps", "Random", "LEX"]
    # Of the 2**12 patterns of signs, two are as one-sided as twelve losses.
    assert one_sided[["wins", "losses", "p"]].tolist() == [0, 12, pytest.approx(36 * 2 / 2**12)]
    tied = tests.loc["hv_fn_aps", "GerryFair", "LEX"]
    assert tied[["wins", "losses", "wins_adult", "wins_student", "p"]].tolist() == [6, 6, 0, 6, 1]


def test_compute_medians_omits_published_values_from_inverted_labels(results):
    medians = summaries.compute_medians(results).xs("adult", level="table")
    assert medians.loc["hv_fn_aps", "LEX"].tolist() == pytest.approx([4 * 1.025, 1.8527])
    assert medians.authors["hv_fp_accuracy", "GerryFairGB"] == 1.8157
    assert np.isnan(medians.authors["hv_fn_accuracy", "GerryFairGB"])


def test_plot_fronts_omits_dominated_models():
    model_metrics = {
        ("toy", method): pd.DataFrame(
            {"fn": [0.2, 0.1, 0.3], "accuracy": [0.9, 0.5 + index / 100, 0.4], "aps": 0.5}
        )
        for index, method in enumerate(trials.METHODS)
    }
    first_line, *_, combined_line = plots.plot_fronts(model_metrics).axes[0].lines
    np.testing.assert_allclose(first_line.get_xydata(), [[0.1, 0.5], [0.2, 0.1]])
    np.testing.assert_allclose(combined_line.get_xydata(), [[0.1, 0.42], [0.2, 0.1]])


@pytest.mark.slow
def test_reproduction_runs_every_method_and_resumes(invoke_script, table_directory, monkeypatch):
    output_directory = table_directory / "out"
    budget = ["--seeds=1", "--population=6", "--generations=2", "--jobs=1"]
    arguments = [table_directory, "--out", output_directory, *budget]
    assert "Corrected p-values" in invoke_script(reproduce_lacava_moore, *arguments).stdout
    texts = {path: path.read_text() for path in sorted(output_directory.glob("*.json"))}
    assert len(texts) == 9
    assert all(1.6 < json.loads(text)["measures"]["hv_fp_aps"] <= 2 for text in texts.values())
    assert len(list(output_directory.glob("*.png"))) == 3
    assert len(list(output_directory.glob("*.csv"))) == 2

    deleted_path = min(texts)
    expected = json.loads(texts.pop(deleted_path))
    deleted_path.unlink()
    monkeypatch.setattr(reproduce_lacava_moore, "summarize_trials", lambda *arguments: "")
    invoke_script(reproduce_lacava_moore, *arguments)
    actual = json.loads(deleted_path.read_text())
    actual["measures"]["cpu_seconds"] = expected["measures"]["cpu_seconds"]
    assert actual == expected
    assert {path: path.read_text() for path in texts} == texts


def test_reproduction_rejects_a_directory_without_tables(invoke_script, tmp_path):
    result = invoke_script(reproduce_lacava_moore, tmp_path)
    assert result.exit_code == 2
    assert "_protected.csv" in result.output
