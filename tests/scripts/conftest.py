import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

SCRIPTS_DIRECTORY = Path(__file__).parents[2] / "scripts"
# Test modules import the packages in scripts/ when they are collected, before any fixture runs.
sys.path.insert(0, str(SCRIPTS_DIRECTORY))


@pytest.fixture(scope="session")
def scripts_directory():
    return SCRIPTS_DIRECTORY


@pytest.fixture
def data_directory(tmp_path, monkeypatch):
    """Return an empty directory, which the scripts use for the benchmark tables."""
    directory = tmp_path / "data"
    directory.mkdir()
    monkeypatch.setenv("MOGECASH_DATA", str(directory))
    return directory


@pytest.fixture
def invoke_script(data_directory):
    """Return a function that runs the command of a script's module in this process."""

    def invoke_main(module, *arguments):
        return CliRunner().invoke(
            module.main, [str(argument) for argument in arguments], catch_exceptions=False
        )

    return invoke_main
