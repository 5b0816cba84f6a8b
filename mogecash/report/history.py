"""Summarizes the evaluations in a run's journal, and builds the command that repeats the run."""

import re
import shlex
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace
from enum import IntEnum
from pathlib import Path

from mogecash.config.builder import resolve_config
from mogecash.config.run_config import OPTIONS, RunConfig
from mogecash.evaluation.equivalence import strip_predict_time_params
from mogecash.grammar import parse_phenotype
from mogecash.storage.front import ParetoFront
from mogecash.storage.journal_schema import EvaluationEvent
from mogecash.storage.run_directory import GRAMMAR_FILE, START_FILE, RunDirectory

_LAST_STEP = re.compile(r"(?:.*>>)?\s*(\w*)")
_MAX_FAILURE_CAUSES = 12


@dataclass(frozen=True)
class Failure:
    """The `count` evaluations that ended with one `status` and `message`, with an `example` configuration."""

    status: str
    message: str
    example: str
    count: int


@dataclass
class LearnerCounts:
    """The numbers of genomes and evaluations of one learner, and the `seconds` that the evaluations took."""

    bred: int = 0
    screened: int = 0
    fitted: int = 0
    failed: int = 0
    seconds: float = 0


@dataclass(frozen=True)
class EvaluationSummary:
    """The counts of each learner, in descending order of fits, and the most frequent `failures`."""

    counts_by_learner: dict[str, LearnerCounts]
    failures: list[Failure]


class _Outcome(IntEnum):
    """How far a configuration got in the search. The report lists configurations in this order."""

    ON_FRONT = 0
    FITTED = 1
    SCREENED = 2
    FAILED = 3


def summarize_evaluations(run: RunDirectory) -> EvaluationSummary:
    """Return the counts by learner and the failures in the journal of `run`."""
    counts_by_learner: dict[str, LearnerCounts] = defaultdict(LearnerCounts)
    failure_counts: Counter[tuple[str, str]] = Counter()
    failure_examples: dict[tuple[str, str], str] = {}
    for evaluation in run.read_events(EvaluationEvent, skip_candidates=True):
        has_failed = evaluation.status != "ok"
        if has_failed:
            cause = (evaluation.status, evaluation.message)
            failure_counts[cause] += 1
            failure_examples.setdefault(cause, evaluation.name)
        last_step = _LAST_STEP.match(evaluation.name)
        if evaluation.stage == "sweep" or not last_step:
            continue
        counts = counts_by_learner[last_step[1]]
        counts.seconds += evaluation.seconds
        if has_failed:
            counts.failed += 1
        elif evaluation.stage == "screen":
            counts.screened += 1
        elif evaluation.stage == "fit":
            counts.fitted += 1
    if run.metadata.summary:
        for learner, trial_count in run.metadata.summary.trial_counts_by_learner.items():
            counts_by_learner[learner].bred = trial_count

    failures = [
        Failure(status, message, failure_examples[status, message], count)
        for (status, message), count in failure_counts.most_common(_MAX_FAILURE_CAUSES)
    ]
    return EvaluationSummary(
        dict(sorted(counts_by_learner.items(), key=lambda item: -item[1].fitted)), failures
    )


def list_configuration_states(run: RunDirectory) -> list[tuple[str, str]]:
    """Return each configuration that `run` fitted, with its result. Those that went furthest come first."""
    states = {}
    fit_names = set()
    for evaluation in run.read_events(EvaluationEvent, skip_candidates=True):
        name = evaluation.name
        if evaluation.status != "ok":
            states[name] = (_Outcome.FAILED, f"{evaluation.status}: {evaluation.message}")
        elif evaluation.stage == "screen":
            states.setdefault(
                name, (_Outcome.SCREENED, "fitted on a sample of rows, where others did better")
            )
        elif evaluation.stage == "fit":
            states[name] = (_Outcome.FITTED, "fitted in full, but no saved model uses it")
            fit_names.add(name)
    for name in _find_front_fits(run.front, fit_names):
        states[name] = (_Outcome.ON_FRONT, "on the front")
    ordered_names = sorted(states, key=lambda name: states[name][0])
    return [(name, states[name][1]) for name in ordered_names]


def _find_front_fits(front: ParetoFront, fit_names: set[str]) -> set[str]:
    """Return those of the journal's `fit_names` that a model of `front` uses, alone or in an ensemble."""
    member_names = {name for model in front.models for name, _ in model.members}
    configurations = set(map(parse_phenotype, member_names - fit_names))
    if not member_names:  # Formats 1 and 2 stored no members.
        from mogecash.search.user_input import parse_model  # It imports scikit-learn.

        configurations = {fit for model in front.models for fit, _ in parse_model(model.configuration)[0]}
    # The journal omits the parameters that are read only at prediction.
    shared_fit_names = {str(strip_predict_time_params(configuration)) for configuration in configurations}
    return fit_names & (member_names | shared_fit_names)


def build_run_command(run: RunDirectory, format_path: Callable[[Path], str] = str) -> str:
    """Return the command that repeats `run`, with each path written by `format_path`.

    It names the grammar's copy in the run directory, since the original may have been edited.
    """
    config = run.config
    if not config.positive and run.front.is_positive_label_explicit:
        config = replace(config, positive=run.front.labels[1])
    run_directory = Path(format_path(run.path))

    arguments = ["mogecash", "run", *_format_data_arguments(run, format_path)]
    if not config.is_baseline and not config.configuration:
        arguments += ["--grammar", str(run_directory / GRAMMAR_FILE)]
    if config.start:
        arguments += ["--start", str(run_directory / START_FILE)]
    for name in _list_required_options(config):
        arguments += _format_option_arguments(config, name)
    return shlex.join(arguments)


def _format_data_arguments(run: RunDirectory, format_path: Callable[[Path], str]) -> list[str]:
    """Return the arguments that name the input files of `run`, with each path written by `format_path`."""
    data = run.metadata.data
    arguments = ["--data", format_path(Path(data.name))]
    if data.has_header is not None:
        arguments.append("--header" if data.has_header else "--no-header")
    if data.sheet:
        arguments += ["--sheet", data.sheet]
    if data.test_name is not None:
        arguments += ["--test-data", format_path(Path(data.test_name))]
    return arguments


def _list_required_options(config: RunConfig) -> list[str]:
    """Return the names of the options that a command must give to reproduce `config`."""
    options = config.get_options()
    # These options change the defaults of the others.
    base_options = {name: options[name] for name in ("preset", "method", "configuration") if options[name]}
    defaults = resolve_config(base_options).get_options()
    explicit_names = {"objectives", "preset", "method"}
    if config.time:  # --time alone would lift a preset's limit on generations.
        explicit_names.add("generations")

    names = []
    for name, value in options.items():
        if value is None or name in ("jobs", "start"):
            continue
        if name in explicit_names or value != defaults[name]:
            names.append(name)
    return names


def _format_option_arguments(config: RunConfig, name: str) -> list[str]:
    """Return the command-line arguments that give the option `name` its value in `config`."""
    option = OPTIONS[name]
    value = config.get_options()[name]
    if isinstance(value, bool):
        return [option.flag if value else option.flag.replace("--", "--no-")]
    texts = config.format_option(name)
    if option.value_type.is_comma_separated and name != "plugins":
        texts = [",".join(texts) or "none"]
    return [argument for text in texts for argument in (option.flag, text)]
