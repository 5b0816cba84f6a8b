"""Times every command and the Python interface, on a small table and a large one."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from datasets.locations import find_table

from benchmarks.speed.environment import (
    BANK_FILE,
    GERMAN_FILE,
    HEART_FULL_FILE,
    BenchmarkEnvironment,
    CommandResult,
    ResultRows,
)
from mogecash.examples import ADULT_PATH, GRAMMAR_DIRECTORY
from mogecash.examples.applicants import generate_applicants


class TableSpec(NamedTuple):
    """A table's file and roles. `protected` is three column names, joined by commas."""

    file_name: str
    separator: str
    target: str
    positive: str
    protected: str


TABLES = {
    "Bank": TableSpec(BANK_FILE, ";", "y", "yes", "age,marital,education"),
    "Heart": TableSpec(HEART_FULL_FILE, ",", "HeartDiseaseorAttack", "0", "Sex,Age,Education"),
}
STARTUP_REPEAT_COUNT = 5
REASONS_REPEAT_COUNT = 2
APPLICANT_ROW_COUNTS = (25_000, 250_000)

# Each program prints one time for each of its labels.
ESTIMATOR_LABELS = (
    "fit, 1 generation",
    "pick",
    "predict",
    "predict, one row",
    "predict at a rate",
    "reasons, 10,000 rows",
    "export, then mogecash.load",
)
ESTIMATOR_PROGRAM = """
import sys, time, pandas, mogecash
path, separator, target, positive, protected = sys.argv[1:]
table = pandas.read_csv(path, sep=separator)
X = table.drop(columns=target)
search = mogecash.FairSearch(positive=positive, generations=1)
durations = []
for call in (
    lambda: search.fit(X, table[target], sensitive_features=protected.split(",")),
    lambda: search.pick(),
    lambda: search.predict(X),
    lambda: search.predict(X[:1]),
    lambda: search.predict(X, rate=0.5),
    lambda: search.reasons(X[:10_000]),
    lambda: search.export("python.skops") or mogecash.load("python.skops"),
):
    start_time = time.perf_counter()
    call()
    durations.append(f"{time.perf_counter() - start_time:.3f}")
print(*durations)
"""
LATENCY_LABELS = ("`mogecash.load`, as a dictionary", "`mogecash.load`, as a frame", "onnxruntime")
LATENCY_PROGRAM = """
import statistics, sys, timeit, mogecash, onnxruntime, pandas
row = pandas.read_csv(sys.argv[1], nrows=1)
model = mogecash.load("model.skops")
session = onnxruntime.InferenceSession("model.onnx")
feed = {
    info.name: row[[info.name]].to_numpy(object if "string" in info.type else "float32")
    for info in session.get_inputs()
}
record = row.to_dict("records")[0]
for call in lambda: model.predict(record), lambda: model.predict(row), lambda: session.run(None, feed):
    print(f"{1000 * statistics.median(timeit.repeat(call, number=1, repeat=500)):.2f}")
"""


def measure_row_latency(environment: BenchmarkEnvironment) -> ResultRows:
    """Yield the time to predict one row through each interface, in `environment`."""
    environment.run_search("run", ADULT_PATH)
    for file_name in ("model.skops", "model.onnx"):
        environment.run_mogecash("export", "run", "--model", "m01", "--out", file_name)
    output = environment.run_python("-c", LATENCY_PROGRAM, ADULT_PATH).output
    for label, milliseconds in zip(LATENCY_LABELS, output.split()[-len(LATENCY_LABELS) :], strict=True):
        yield f"One row of Adult through {label}", f"{milliseconds} ms"


def measure_startup(environment: BenchmarkEnvironment) -> ResultRows:
    """Yield the time of `--help` in `environment`, and whether the quick commands import scikit-learn."""

    def measure_min_seconds(*arguments: object) -> float:
        return min(environment.run_python(*arguments).seconds for _ in range(STARTUP_REPEAT_COUNT))

    help_seconds = measure_min_seconds("-m", "mogecash", "--help")
    import_seconds = measure_min_seconds("-c", "import sklearn")
    ratio = help_seconds / import_seconds
    yield (
        "`--help`",
        f"{help_seconds:.3f} s: {ratio:.2f} of the {import_seconds:.2f} s that importing scikit-learn takes",
    )
    environment.run_search("run", find_table(GERMAN_FILE), "--generations", 1)
    for command in (
        ("pick", "run"),
        ("compare", "run"),
        ("grammar", "sample", GRAMMAR_DIRECTORY / "cash.bnf"),
    ):
        imports = environment.run_python("-X", "importtime", "-m", "mogecash", *command).output.split()
        yield f"`{command[0]}` imports scikit-learn", "yes" if "sklearn" in imports else "no"


def measure_small_commands(environment: BenchmarkEnvironment) -> ResultRows:
    """Yield the time of `predict` for one row and of `export`, for each release of `environment`."""
    model_ids = _export_readme_models(environment)
    row_path = environment.working_directory / "row.csv"
    pd.read_csv(ADULT_PATH, nrows=1).to_csv(row_path, index=False)
    for label, source in ("an exported model", "model.skops"), ("a run directory", "run"):
        commands = [("predict", source, "--data", row_path) for _ in model_ids]
        yield (
            f"`predict`, one row, {label}",
            _compare_releases(environment, commands, "out.csv", STARTUP_REPEAT_COUNT),
        )
    commands = [("export", "run", "--model", model_id) for model_id in model_ids]
    yield "`export`", _compare_releases(environment, commands, "out.skops", STARTUP_REPEAT_COUNT)


def measure_reasons(environment: BenchmarkEnvironment) -> ResultRows:
    """Yield the time of the README's `predict` on all of Adult, for each release of `environment`."""
    model_ids = _export_readme_models(environment)
    command = ("predict", "model.skops", "--data", ADULT_PATH, "--probabilities", "--reasons", 3)
    yield (
        "`predict --probabilities --reasons 3` on Adult",
        _compare_releases(environment, [command for _ in model_ids], "out.csv", REASONS_REPEAT_COUNT),
    )


def _export_readme_models(environment: BenchmarkEnvironment) -> list[str]:
    """Follow the README as far as model.skops with each release of `environment`, and return the models' ids."""
    model_ids = []
    for release in environment.prepare_releases().values():
        release.run_search("run", ADULT_PATH)
        model_id = release.run_mogecash("pick", "run", "--max", "spd=0.05").output.split()[-1]
        release.run_mogecash("export", "run", "--model", model_id, "--out", "model.skops")
        model_ids.append(model_id)
    return model_ids


def _compare_releases(
    environment: BenchmarkEnvironment,
    commands: Sequence[tuple[object, ...]],
    output_name: str,
    repeat_count: int,
) -> str:
    """Return each release's best of `repeat_count` alternating runs of a command, and the ratio of their times.

    `commands` has one for each release of `environment`. Each writes a new file `output_name`.
    """
    releases = list(environment.prepare_releases().values())
    results: list[list[CommandResult]] = [[] for _ in releases]
    for _ in range(repeat_count):
        for release, command, release_results in zip(releases, commands, results, strict=True):
            (release.working_directory / output_name).unlink(missing_ok=True)
            release_results.append(release.run_mogecash(*command, "--out", output_name))
    best, *others = map(min, results)
    comparisons = [
        f" against {other.seconds:.2f} s: {best.seconds / other.seconds:.3f} times" for other in others
    ]
    return f"{best.seconds:.2f} s{''.join(comparisons)}"


def measure_applicant_commands(environment: BenchmarkEnvironment) -> ResultRows:
    """Yield the time and memory of a lender's commands in `environment`, on a table and on ten times its rows."""
    directory = environment.working_directory
    (directory / "wording.csv").write_text("income,Income is too low\ndebt_ratio,Debts are too high\n")
    for row_count in APPLICANT_ROW_COUNTS:
        applicants = generate_applicants(row_count, np.random.default_rng(0))
        applicants["sex"] = np.where(applicants["application_id"] % 2, "F", "M")
        applicants.to_csv(directory / "applicants.csv", index=False)
        for label, command in _list_applicant_commands(run_name=f"run-{row_count}").items():
            yield f"{row_count:,} applicants: `{label}`", str(environment.run_mogecash(*command))


def _list_applicant_commands(run_name: str) -> dict[str, tuple[object, ...]]:
    """Return the commands to time on applicants.csv, by label. Later ones read the run `run_name` of the first."""
    roles = ("--data", "applicants.csv", "--target", "status", "--positive", "good")
    probability_names = "p_white,p_black,p_hispanic"
    run = ("run", *roles, "--protected", "race", "--drop", f"approved,old_score,{probability_names}")
    audit = ("audit", *roles, "--predictions", "old_score", "--rate", 0.65)
    predict = ("predict", run_name, "--data", "applicants.csv")
    export = ("export", run_name, "--model", "m01", "--out")
    return {
        "run, scorecard.bnf": (
            *run, "--grammar", GRAMMAR_DIRECTORY / "scorecard.bnf", "--generations", 1, "--out", run_name
        ),
        "audit, with limits": (*audit, "--protected", "race", "--min", "impact_ratio=0.1", "--max", "spd=0.9"),
        "audit --intersections": (*audit, "--protected", "race,sex", "--intersections"),
        "audit --group-probabilities": (*audit, "--group-probabilities", f"estimated={probability_names}"),
        "predict --rate": (*predict, "--rate", 0.65, "--out", f"{run_name}-rate.csv"),
        "predict --reason-text": (*predict, "--reason-text", "wording.csv", "--out", f"{run_name}-reasons.csv"),
        "export to CSV": (*export, f"{run_name}.csv"),
        "export to SQL": (*export, f"{run_name}.sql"),
        "export to ONNX": (*export, f"{run_name}.onnx"),
    }  # fmt: skip


def measure_commands(environment: BenchmarkEnvironment) -> ResultRows:
    """Yield the time of each command, and of each method of FairSearch, in `environment`."""
    commands_without_table = {
        "init": ("init", "start"),
        "grammar check": ("grammar", "check", GRAMMAR_DIRECTORY / "cash.bnf"),
        "grammar sample": ("grammar", "sample", GRAMMAR_DIRECTORY / "cash.bnf"),
    }
    for label, command in commands_without_table.items():
        yield f"`{label}`", f"{environment.run_mogecash(*command).seconds:.1f} s"
    for table_name, table in TABLES.items():
        for label, command in _list_commands(table, run_name=table_name).items():
            yield f"{table_name}: `{label}`", str(environment.run_mogecash(*command))
        arguments = (
            find_table(table.file_name),
            table.separator,
            table.target,
            table.positive,
            table.protected,
        )
        output = environment.run_python("-c", ESTIMATOR_PROGRAM, *arguments).output
        for label, seconds in zip(ESTIMATOR_LABELS, output.split()[-len(ESTIMATOR_LABELS) :], strict=True):
            yield f"{table_name}: `FairSearch.{label}`", f"{seconds} s"


def _list_commands(table: TableSpec, run_name: str) -> dict[str, tuple[object, ...]]:
    """Return the commands to time on `table`, by label. Later ones read the files of earlier ones."""
    data = ("--data", find_table(table.file_name))
    run = (
        "run",
        *data,
        "--target",
        table.target,
        "--positive",
        table.positive,
        "--protected",
        table.protected,
    )
    predict = ("predict", "model.skops", *data, "--out", "one.csv")
    audit = ("audit", *data, "--protected", table.protected, "--model", "model.skops")
    return {
        "run": (*run, "--out", run_name),
        "run --mode neutral": (*run, "--mode", "neutral", "--generations", 2),
        "run, scorecard.bnf": (*run, "--grammar", GRAMMAR_DIRECTORY / "scorecard.bnf", "--generations", 2),
        "run, features.bnf": (*run, "--grammar", GRAMMAR_DIRECTORY / "features.bnf", "--generations", 2),
        "run --configuration": (*run, "--configuration", "LGBMClassifier()"),
        "pick": ("pick", run_name),
        "export": ("export", run_name, "--model", "m01", "--out", "model.skops"),
        "predict": predict,
        "predict --rate": (*predict, "--rate", 0.5),
        "predict --model all": ("predict", run_name, *data, "--model", "all", "--out", "all.csv"),
        "predict --probabilities --reasons 4": (*predict, "--probabilities", "--reasons", 4),
        "export to ONNX": ("export", run_name, "--model", "m01", "--out", "model.onnx"),
        "export to SQL": ("export", run_name, "--model", "m01", "--out", "model.sql"),
        "history": ("history", run_name),
        "audit --model": audit,
        "audit --model --intersections": (*audit, "--intersections"),
        "report": ("report", run_name),
        "compare": ("compare", run_name),
        "refit, one model": ("refit", "model.skops", *data),
    }
