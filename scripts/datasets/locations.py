"""Locates the benchmark tables: in data/ of the repository, or in the directory that MOGECASH_DATA names."""

import os
from collections.abc import Iterable
from pathlib import Path

import click

from mogecash.examples import ADULT_PATH

_DEFAULT_DATA_DIRECTORY = Path(__file__).resolve().parents[2] / "data"


def get_table_path(file_name: str) -> Path:
    """Return the path of `file_name` in the data directory, whether or not it exists."""
    data_directory = os.environ.get("MOGECASH_DATA") or _DEFAULT_DATA_DIRECTORY
    return Path(data_directory, file_name).resolve()


def get_table_name(file_name: str) -> str:
    """Return the argument of fetch_tables.py that downloads `file_name`."""
    if file_name.startswith("kearns/"):  # These files are of use only together.
        return "kearns"
    return Path(file_name).name.partition(".")[0]


def find_table(file_name: str) -> Path:
    """Return the path of the table `file_name`, or raise a ClickException if it has not been fetched."""
    path = get_table_path(file_name)
    if path.is_file():
        return path
    if file_name == ADULT_PATH.name:  # It ships with the package.
        return ADULT_PATH
    raise click.ClickException(
        f"{path} has not been fetched. Run `python scripts/datasets/fetch_tables.py {get_table_name(file_name)}`, "
        "or set MOGECASH_DATA to the directory that holds the tables."
    )


def require_tables(file_names: Iterable[str]) -> None:
    """Raise a ClickException if one of `file_names` is missing, so that a long benchmark fails at its start."""
    for file_name in file_names:
        find_table(file_name)
