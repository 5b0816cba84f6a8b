"""Check what mogecash states about its models against fresh rows of a generated population.

    python scripts/check_claims.py --trials 300 --jobs 2 --results claims.jsonl

The exit code is 1 if some kind of claim fails more often than chance allows. docs/claims.md gives the method.
"""

import json
import sys
from pathlib import Path

import click
from claims import summary
from claims.runner import run_trial
from joblib import Parallel, delayed

import mogecash


@click.command(help=__doc__)
@click.option("--seed", "first_seed", type=click.IntRange(0), default=0, help="The seed of the first trial.")
@click.option("--trials", "trial_count", type=click.IntRange(1), default=300, show_default=True)
@click.option(
    "--applicants",
    "has_applicants",
    is_flag=True,
    help="Give every table declined rows, estimated groups, or both.",
)
@click.option("--jobs", "job_count", type=click.IntRange(1), default=1, help="Trials to run in parallel.")
@click.option(
    "--results",
    "results_path",
    type=click.Path(dir_okay=False, path_type=Path),
    help="A JSON-lines file to append each trial to. Trials that it already holds are not run again.",
)
@click.option("--summary-only", is_flag=True, help="Summarise the trials in --results, and run none.")
@click.option(
    "--keep",
    "output_directory",
    type=click.Path(file_okay=False, path_type=Path),
    help="Keep each trial's tables, runs and exports in a subdirectory named by its seed.",
)
def main(
    first_seed: int,
    trial_count: int,
    has_applicants: bool,
    job_count: int,
    results_path: Path | None,
    summary_only: bool,
    output_directory: Path | None,
) -> None:
    """Run the trials, print the report, and exit with 1 unless every kind of claim holds."""
    seeds = range(first_seed, first_seed + trial_count)
    records = {
        record["seed"]: record
        for record in read_records(results_path)
        if record["seed"] in seeds and record.get("has_applicants", False) == has_applicants
    }
    pending_seeds = [] if summary_only else [seed for seed in seeds if seed not in records]
    directories = {seed: output_directory and output_directory / str(seed) for seed in pending_seeds}
    for directory in filter(None, directories.values()):
        if directory.exists():
            raise click.UsageError(f"{directory} exists. Remove it, or give --keep another directory.")
    if not records and not pending_seeds:
        raise click.UsageError("--summary-only needs a --results file with trials of these seeds.")
    click.echo(f"Checking {Path(mogecash.__file__).parent}; trials to run: {len(pending_seeds)}.", err=True)
    parallel = Parallel(job_count, batch_size=1, return_as="generator_unordered")
    tasks = [delayed(run_trial)(seed, directory, has_applicants) for seed, directory in directories.items()]
    for record in parallel(tasks):
        records[record["seed"]] = record
        if results_path:
            with results_path.open("a", encoding="utf-8") as file:
                file.write(json.dumps(record) + "\n")
        learner = record["scenario"]["learner"]
        click.echo(f"{len(records)}/{trial_count}: seed {record['seed']}, {learner}", err=True)
    sorted_records = [records[seed] for seed in sorted(records)]
    for line in summary.format_report(sorted_records):
        click.echo(line)
    sys.exit(0 if summary.is_successful(summary.summarize_claims(sorted_records)) else 1)


def read_records(path: Path | None) -> list[summary.Record]:
    """Return the records in the JSON-lines file `path`, or an empty list if there is no such file."""
    if path is None or not path.exists():
        return []
    return [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]


if __name__ == "__main__":
    main()
