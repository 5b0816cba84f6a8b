"""Download the benchmark tables from their public sources, prepare them, and check their content.

    python scripts/datasets/fetch_tables.py [TABLE...]

With no name it gets every table. They go to data/, or to the directory that MOGECASH_DATA names. A file that is
already there is only checked. The exit code is 1 if any is missing or differs from the one that was benchmarked.

Copies of the raw files give the recorded digests, except for bank_semicolon, of which only a part was compared.
The URLs agree with public repositories, but none has been tried.
"""

import gzip
import hashlib
import json
import subprocess
import sys
from io import BytesIO
from pathlib import Path
from tempfile import TemporaryDirectory
from zipfile import BadZipFile

import click
import pandas as pd
import pooch

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from datasets.locations import get_table_name, get_table_path
from datasets.sources import SOURCES, Source
from mogecash.storage.files import write_file

DIGESTS = json.loads(Path(__file__).with_name("digests.json").read_text(encoding="utf-8"))
TABLE_NAMES = sorted({get_table_name(file_name) for file_name in SOURCES})
_TIMEOUT_SECONDS = 60
_COMPRESSION_LEVEL = 6
_MAX_ERROR_LENGTH = 300


def compute_digest(path: Path) -> str:
    """Return the SHA-256 of the text in `path`, independent of its compression and line endings."""
    open_file = gzip.open if path.suffix == ".gz" else open
    with open_file(path, "rb") as file:
        return hashlib.sha256(b"\n".join(file.read().splitlines())).hexdigest()


def download_wheel(requirement: str, output_file: str, _registry: pooch.Pooch | None) -> None:
    """Save the wheel of `requirement` as `output_file`. This is a pooch downloader that uses pip's index."""
    with TemporaryDirectory() as directory:
        # Only its data is read, so the wheel need not suit this Python.
        options = ["--no-deps", "--only-binary", ":all:", "--ignore-requires-python", "--dest", directory]
        command = [sys.executable, "-m", "pip", "download", *options, requirement]
        process = subprocess.run(command, capture_output=True, text=True, encoding="utf-8")
        if process.returncode:
            raise OSError(f"pip failed: {process.stderr.strip()[-_MAX_ERROR_LENGTH:]}")
        [wheel_path] = Path(directory).iterdir()
        Path(output_file).write_bytes(wheel_path.read_bytes())


def download_file(origin: str, cache_directory: Path) -> BytesIO:
    """Return the raw file at `origin`, a URL or a pinned Python package. `cache_directory` retains it."""
    downloader = pooch.HTTPDownloader(timeout=_TIMEOUT_SECONDS) if "://" in origin else download_wheel
    cache_name = hashlib.sha256(origin.encode()).hexdigest()
    # DIGESTS covers the prepared tables, so the raw files have no hash of their own.
    path = pooch.retrieve(origin, None, fname=cache_name, path=cache_directory, downloader=downloader)
    return BytesIO(Path(path).read_bytes())


def fetch_table(source: Source, output_path: Path, cache_directory: Path) -> None:
    """Download the raw files of `source` to `cache_directory`, and write the prepared table to `output_path`."""
    origins = " and ".join(source.origins)
    try:
        raw_files = [download_file(origin, cache_directory) for origin in source.origins]
    except OSError as error:
        raise click.ClickException(
            f"could not download {origins} ({error}). Check the connection and run this again; "
            "if the source has moved, change it in scripts/datasets/sources.py."
        ) from error
    try:
        table = source.prepare_table(*raw_files)
    except (ValueError, KeyError, AttributeError, BadZipFile) as error:
        raise click.ClickException(
            f"what came from {origins} is not the expected table ({error}). "
            "If the source has changed, update sources.py or preparations.py in scripts/datasets."
        ) from error
    content = table.to_csv(index=False).encode() if isinstance(table, pd.DataFrame) else table
    if output_path.suffix == ".gz":
        content = gzip.compress(content, _COMPRESSION_LEVEL)
    output_path.parent.mkdir(parents=True, exist_ok=True)
    write_file(output_path, content)


def ensure_table(file_name: str, cache_directory: Path) -> None:
    """Fetch `file_name` through `cache_directory` if it is missing. Raise a ClickException if its digest differs."""
    path = get_table_path(file_name)
    try:
        if not path.exists():
            fetch_table(SOURCES[file_name], path, cache_directory)
        digest = compute_digest(path)
    except (OSError, EOFError) as error:
        raise click.ClickException(
            f"cannot be read or written ({error}). "
            "Delete it if it is damaged, or set MOGECASH_DATA to another directory."
        ) from error
    if digest != DIGESTS[file_name]:
        raise click.ClickException(
            "DIFFERS from the table that was benchmarked, so scores on it are not comparable with the recorded "
            "ones. It is kept; delete it to fetch it again."
        )


@click.command(help=__doc__)
@click.argument("table_names", nargs=-1, metavar="[TABLE]...", type=click.Choice(TABLE_NAMES))
def main(table_names: tuple[str, ...]) -> None:
    """Fetch and verify the files of `table_names`, or of every table if there are none."""
    pooch.get_logger().setLevel("WARNING")
    file_names = [name for name in SOURCES if get_table_name(name) in (table_names or TABLE_NAMES)]
    exit_code = 0
    with TemporaryDirectory() as cache_directory:
        for file_name in file_names:
            try:
                ensure_table(file_name, Path(cache_directory))
            except click.ClickException as error:
                exit_code = 1
                click.echo(f"{get_table_path(file_name)}: {error.message}", err=True)
            else:
                click.echo(f"{get_table_path(file_name)}: matches its digest.")
    credit_lines = dict.fromkeys(SOURCES[file_name].credit for file_name in file_names)
    click.echo("\n".join(["\nCredit:", *credit_lines]))
    raise SystemExit(exit_code)


if __name__ == "__main__":
    main()
