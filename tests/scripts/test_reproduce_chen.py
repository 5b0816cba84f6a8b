import numpy as np
import pandas as pd
import pytest
from reproductions import reproduce_chen

PUBLISHED_DEFAULT_GAPS = {"aod": "0.11 ± 0.06 |", "spd": "0.15 ± 0.08 |"}


def make_income_table(row_count):
    rng = np.random.default_rng(0)
    skill = rng.normal(size=row_count).round(3)
    sex = rng.choice(["f", "m"], row_count)
    income = np.where(skill + (sex == "m") + rng.normal(size=row_count) > 0.5, ">50K", "<=50K")
    return pd.DataFrame({"skill": skill, "sex": sex, "income": income})


@pytest.mark.slow
@pytest.mark.usefixtures("few_mixtures")
def test_reproduce_chen_tabulates_the_runs_and_repeats_no_fit(
    invoke_script, data_directory, tmp_path, monkeypatch
):
    make_income_table(300).to_csv(data_directory / "adult.csv.gz", index=False)
    budget = reproduce_chen.Budget("small", seed_count=1, population=3, generations=1, screening=True)
    monkeypatch.setattr(reproduce_chen, "SCREENED_BUDGET", budget)
    arguments = ["--task", "adult", "--jobs", 1, "--out", tmp_path / "out"]

    report = invoke_script(reproduce_chen, *arguments).stdout
    journals = {path: path.read_bytes() for path in tmp_path.rglob("journal.jsonl")}
    assert len(journals) == 9
    assert len(list(tmp_path.rglob("chen-figure-?.png"))) == 2
    assert "| AOD | all |" in report
    front = pd.read_csv(tmp_path / "out/small/adult/defaults/1/front.csv")
    assert len(front) == 5
    lines = [line for line in report.splitlines() if line.startswith("| adult | Default")]
    for line, gap_metric in zip(lines, PUBLISHED_DEFAULT_GAPS, strict=True):
        _, _, accuracy, published_accuracy, gap, published_gap = line.split(" | ")
        assert float(accuracy.split()[0]) == pytest.approx(front["test_accuracy"].mean(), abs=0.0051)
        assert float(gap.split()[0]) == pytest.approx(front[f"test_{gap_metric}"].mean(), abs=0.0051)
        assert published_accuracy == "0.71 ± 0.23"
        assert published_gap == PUBLISHED_DEFAULT_GAPS[gap_metric]

    monkeypatch.setattr(reproduce_chen, "save_plots", lambda experiment: None)
    assert invoke_script(reproduce_chen, *arguments).stdout == report
    assert {path: path.read_bytes() for path in journals} == journals


def test_reproduce_chen_reports_a_missing_table_before_any_work(invoke_script, tmp_path):
    result = invoke_script(reproduce_chen, "--out", tmp_path / "out")
    assert result.exit_code
    assert "compas" in result.stderr
    assert not (tmp_path / "out").exists()
