"""`mogecash compare`: runs across seeds and methods, side by side."""

from pathlib import Path

import click

from mogecash.cli import options
from mogecash.utils.errors import InputError
from mogecash.utils.text import escape_control_characters

_FORMAT_BY_SUFFIX = {".md": "markdown", ".csv": "csv", ".tex": "latex", ".html": "html"}


@click.command()
@click.argument("runs", nargs=-1, required=True, type=options.PATH, metavar="RUN...")
@click.option(
    "--format",
    "format_name",
    type=click.Choice(["table", *_FORMAT_BY_SUFFIX.values()]),
    metavar="NAME",
    help="table, markdown, csv, latex or html.  [default: by the suffix of --out, else table]",
)
@click.option(
    "--out", type=options.PATH, metavar="FILE", help="The file to write.  [default: standard output]"
)
@click.option(
    "--per-seed",
    type=options.PATH,
    metavar="FILE",
    help="Also write a CSV file with a row for each run and gap.",
)
@click.option(
    "--reference-point",
    metavar="METRIC=X,...",
    help="The worst figures that count toward hypervolume, such as accuracy=0.5,spd=1.",
)
def compare(
    runs: tuple[Path, ...],
    format_name: str | None,
    out: Path | None,
    per_seed: Path | None,
    reference_point: str | None,
) -> None:
    """Summarise runs across seeds, and say which setup is ahead and whether that is significant.

    Runs on different tables, or with different roles or test sizes, are shown apart.
    """
    from mogecash.report.comparison.formats import FORMATTERS, format_per_seed_csv
    from mogecash.report.comparison.hypervolumes import with_reference_point
    from mogecash.report.comparison.studies import group_runs
    from mogecash.storage.outputs import check_output, write_output
    from mogecash.storage.run_directory import RunDirectory

    studies, notices = group_runs(runs)
    if reference_point is not None:
        studies = with_reference_point(studies, reference_point)
    if out and per_seed and out.resolve() == per_seed.resolve():
        raise InputError(f"--out and --per-seed both name {out}. Give each a file of its own.")
    data_sources = [RunDirectory(result.path).metadata.data for study in studies for result in study.results]
    if out:
        check_output(out, runs, data_sources)
    if per_seed:
        try:
            check_output(per_seed, runs, data_sources)
        except InputError as error:
            raise InputError(str(error).replace("--out", "--per-seed")) from None
    for notice in notices:
        click.echo(escape_control_characters(notice), err=True)
    if format_name is None:
        format_name = _FORMAT_BY_SUFFIX.get(out.suffix.lower(), "table") if out else "table"
    text = FORMATTERS[format_name](studies, notices)
    if per_seed:
        write_output(per_seed, format_per_seed_csv(studies))
    if out:
        write_output(out, text)
    else:
        click.echo(text, nl=False)
