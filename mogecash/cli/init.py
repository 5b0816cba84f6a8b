"""`mogecash init`: files to start from."""

import gzip
import shlex
from collections.abc import Mapping
from pathlib import Path

import click

from mogecash.cli.options import PATH
from mogecash.examples import ADULT_CREDIT, ADULT_PATH, GRAMMAR_DIRECTORY
from mogecash.storage.files import write_file


@click.command()
@click.argument("directory", type=PATH, default=".", metavar="[DIR]")
@click.option(
    "--applicants",
    "has_applicants",
    is_flag=True,
    help="Write synthetic loan applicants in place of adult.csv.",
)
def init(directory: Path, has_applicants: bool) -> None:
    """Write adult.csv and grammars/ into DIR. Files that are already there are kept."""
    _write_files(
        directory / "grammars",
        {path.name: path.read_bytes() for path in sorted(GRAMMAR_DIRECTORY.glob("*.bnf"))},
    )
    if has_applicants:
        _write_applicants(directory / "synthetic")
    else:
        _write_adult(directory)


def _write_adult(directory: Path) -> None:
    _write_files(directory, {"adult.csv": gzip.decompress(ADULT_PATH.read_bytes())})
    grammar = shlex.quote(str(directory / "grammars/cash.bnf"))
    table = shlex.quote(str(directory / "adult.csv"))
    click.echo(f"{ADULT_CREDIT}\n\nNext: mogecash run --grammar {grammar} --data {table}")


def _write_applicants(directory: Path) -> None:
    from mogecash.examples.applicants import APPLICANTS_CREDIT, build_applicant_tables

    tables = build_applicant_tables()
    _write_files(directory, {name: table.to_csv(index=False).encode() for name, table in tables.items()})
    table = shlex.quote(str(directory / "applicants.csv"))
    command = f"mogecash audit --data {table} --target status --protected race --predictions approved"
    click.echo(f"{APPLICANTS_CREDIT}\n\nNext: {command}")


def _write_files(directory: Path, contents_by_name: Mapping[str, bytes]) -> None:
    """Write each of `contents_by_name` that `directory` does not have yet."""
    directory.mkdir(parents=True, exist_ok=True)
    for name, content in contents_by_name.items():
        path = directory / name
        if path.exists():
            click.echo(f"Kept {path}")
        else:
            write_file(path, content)
            click.echo(f"Wrote {path}")
