import os
import subprocess

import pytest

pytestmark = pytest.mark.slow

# Logs its arguments, one to a line, and fails on the seed that $FAILING_SEED names.
FAKE_MOGECASH = """#!/bin/sh
printf '%s\\n' "$@" >> calls
case "$*" in *"--seed $FAILING_SEED "*) exit 130 ;; esac
"""


@pytest.fixture
def run_seeds(scripts_directory, tmp_path):
    """Return a function that runs seeds.sh, and returns its exit code and all the arguments that mogecash got."""
    (tmp_path / "mogecash").write_text(FAKE_MOGECASH)
    (tmp_path / "mogecash").chmod(0o755)
    (tmp_path / "calls").touch()

    def run_script(*arguments, failing_seed="none"):
        environment = {"PATH": f"{tmp_path}{os.pathsep}{os.environ['PATH']}", "FAILING_SEED": failing_seed}
        command = [scripts_directory / "seeds.sh", *arguments]
        process = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True)
        return process.returncode, (tmp_path / "calls").read_text().splitlines()

    return run_script


def test_seeds_resumes_each_seed_in_a_subdirectory_with_the_same_options(run_seeds):
    options = ["--data", "a b.csv", "--positive", ">50K *"]
    calls = [["run", *options, "--seed", seed, "--out", f"my runs/{seed}", "--resume"] for seed in "12"]
    assert run_seeds("2", "my runs", *options) == (0, calls[0] + calls[1])


def test_seeds_stops_after_an_interrupted_run(run_seeds):
    exit_code, logged_arguments = run_seeds("5", "runs", failing_seed="2")
    assert exit_code == 130
    assert logged_arguments.count("run") == 2


@pytest.mark.parametrize(
    "arguments", ["", "3", "x runs", "0 runs", "3 --data a", "3 r --seed 1", "3 r --out=x"]
)
def test_seeds_rejects_invalid_arguments_before_any_run(run_seeds, arguments):
    assert run_seeds(*arguments.split()) == (2, [])
