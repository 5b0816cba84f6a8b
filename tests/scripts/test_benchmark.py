import os
import shutil
from pathlib import Path

import pytest
from benchmarks import benchmark, referee
from benchmarks.speed.environment import BenchmarkEnvironment, CommandResult


@pytest.fixture
def other_executable(tmp_path, data_directory):
    """Return a stub of another release's executable, and create empty files for the tables."""
    for file_name in ("german.csv.gz", "compas.csv.gz"):
        (data_directory / file_name).touch()
    path = tmp_path / "mogecash"
    path.touch(0o755)
    return path.resolve()


def test_default_score_pairs_trials_between_releases(invoke_script, other_executable, monkeypatch):
    def run_fake_trial(task, gap_metric, seed, run_options):
        if Path(shutil.which("mogecash")) == other_executable:
            return referee.TrialResult(score=10 * seed, seconds=8, optimism=0)
        gain = 2 if gap_metric == "spd" else 1
        return referee.TrialResult(score=10 * seed + gain, seconds=2, optimism=0)

    monkeypatch.setattr(referee, "run_trial", run_fake_trial)
    original_path = os.environ["PATH"]
    output = invoke_script(benchmark, "default-score", "--against", other_executable, "--seeds", 2).output
    assert "all, 12 trials | 6.50, against 5.00: the paired difference is 1.50 ± 0.15 |" in output
    assert "german, one core | 2.0 s: 0.25 of the other release's 8.0 s |" in output
    assert os.environ["PATH"] == original_path


@pytest.mark.usefixtures("other_executable")
def test_first_run_measures_an_empty_cache_and_then_reuses_it(invoke_script, monkeypatch):
    def run_fake_command(environment, *arguments):
        cache_path = Path(environment.variables["NUMBA_CACHE_DIR"], "compiled")
        seconds = 2 if cache_path.exists() else 3
        cache_path.touch()
        return CommandResult(seconds, gigabytes=0, output=str(seconds))

    monkeypatch.setattr(BenchmarkEnvironment, "run_command", run_fake_command)
    assert invoke_script(benchmark, "first-run").output.count("3.0 s, then 2.0 s: 1.50 times") == 6


def test_against_rejects_an_executable_with_another_name(invoke_script, other_executable):
    renamed_path = other_executable.rename(other_executable.with_name("python"))
    result = invoke_script(benchmark, "default", "--against", renamed_path)
    assert result.exit_code == 2
    assert "named `mogecash`" in result.stderr
