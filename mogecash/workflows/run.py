"""A whole run, from a table and a grammar to a finished run directory. The command and the estimator both call it."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from threadpoolctl import threadpool_limits

from mogecash.config.builder import resolve_config
from mogecash.config.run_config import DEFAULT_OBJECTIVES, RunConfig
from mogecash.data.table import Table
from mogecash.evaluation.membership import estimate_membership
from mogecash.evaluation.problem import Problem, build_validation_set
from mogecash.evaluation.problem_builder import build_problem
from mogecash.grammar import Grammar
from mogecash.models.origin import DataSource
from mogecash.search.assembly import SearchInputs
from mogecash.search.clock import Clock
from mogecash.search.history import Progress
from mogecash.search.runner import SearchResult, open_search
from mogecash.storage.files import FORMAT_VERSION, write_file, write_json
from mogecash.storage.index_schema import build_origin
from mogecash.storage.journal import Journal
from mogecash.storage.locking import lock_run_directory
from mogecash.storage.model_files import get_library_versions
from mogecash.storage.publishing import publish_front
from mogecash.storage.roles_schema import encode_roles
from mogecash.storage.run_directory import (
    GRAMMAR_FILE,
    METADATA_FILE,
    SPLIT_FILE,
    START_FILE,
    TERMINALS_FILE,
    RunDirectory,
)
from mogecash.storage.run_schema import RunMetadata, SearchSummary, encode_run
from mogecash.storage.split_schema import encode_split
from mogecash.storage.terminals_schema import encode_terminals
from mogecash.utils.errors import InputError, NoModelError
from mogecash.workflows.final_evaluation import evaluate_front
from mogecash.workflows.final_front import finalize_front
from mogecash.workflows.grammar_setup import adapt_problem_to_grammar, choose_grammar
from mogecash.workflows.model_bundle import build_model_bundle
from mogecash.workflows.problem_setup import fill_terminals, prepare_problem
from mogecash.workflows.resume import is_run_complete, resolve_resumed_config

_RARE_LABEL_FRACTION = 0.15  # Below this, accuracy rewards a model that all but ignores the label.


@dataclass(frozen=True)
class RunRequest:
    """The inputs of a run. `data_name` and `test_name` say where `table` and `test_table` came from."""

    table: Table
    data_name: str
    grammar_path: Path | None  # None if the user gave none.
    config: RunConfig
    # The "header" and "sheet" that `table` was read with.
    read_options: Mapping[str, Any] = field(default_factory=dict)
    test_table: Table | None = None
    test_name: str = ""

    @cached_property
    def data_source(self) -> DataSource:
        """What the run records of its tables."""
        return DataSource(
            name=self.data_name,
            digest=self.table.compute_digest(),
            row_count=len(self.table),
            has_read_options=bool(self.read_options),
            has_header=self.read_options.get("header"),
            sheet=self.read_options.get("sheet"),
            test_name=None if self.test_table is None else self.test_name,
            test_digest=None if self.test_table is None else self.test_table.compute_digest(),
        )


def run_search(
    request: RunRequest,
    output: Path | Callable[[], Path],
    resume: bool,
    clock: Clock,
    on_start: Callable[[Problem, RunConfig, Path], None] = lambda *_: None,
    on_progress: Callable[[Progress], None] = lambda _: None,
) -> RunDirectory:
    """Run the search that `request` describes, save its front, and return its run directory.

    Parameters
    ----------
    request : RunRequest
    output : Path or callable
        The run directory, or a function that creates one. That is called only once the inputs are known to be valid.
    resume : bool
        Whether to continue the run that `output` holds, if any.
    clock : Clock
        Shared with the caller, which may interrupt the search through it. It is given the run's time limit.
    on_start : callable
        Called with the problem, the final config and the run directory, before the search.
    on_progress : callable
        Called whenever an evaluation or a generation ends.
    """
    config = _resolve_test_size(request)
    previous_run = _find_previous_run(output) if resume else None
    if previous_run:
        config = resolve_resumed_config(previous_run, config, request.data_source)
    grammar = choose_grammar(request.grammar_path, config, request.table, previous_run)
    if previous_run is None and isinstance(output, Path):
        _check_directory_unused(output)
    if previous_run and previous_run.metadata.format_version != FORMAT_VERSION:
        if is_run_complete(previous_run.path, config):
            return previous_run
        raise InputError(
            f"{previous_run.path} is from an earlier release, whose search differed. Start a new run."
        )

    # One thread in every process fixes the order of each sum, which makes a run reproducible.
    with threadpool_limits(1):
        problem = prepare_problem(request.table, config, request.test_table, grammar)
        if previous_run is None and _needs_balanced_accuracy(problem):
            problem = _set_balanced_accuracy_objective(problem, has_test_table=request.test_table is not None)
        filled_grammar = fill_terminals(grammar, problem)
        problem = adapt_problem_to_grammar(problem, filled_grammar)
        run_directory = output if isinstance(output, Path) else output()
        with lock_run_directory(run_directory):
            if previous_run is None:
                _check_directory_unused(run_directory)  # Another run may have taken it since the first check.
            on_start(problem, problem.config, run_directory)
            if not (previous_run and is_run_complete(run_directory, problem.config)):
                clock.limit = problem.config.time
                metadata = _build_metadata(request, problem, grammar.digest)
                _write_inputs(run_directory, metadata, problem, filled_grammar)
                _search_and_save(run_directory, metadata, problem, filled_grammar, clock, on_progress)
    return RunDirectory(run_directory)


def _resolve_test_size(request: RunRequest) -> RunConfig:
    """Return the config of `request`, which holds out no rows if the test rows are a table of their own."""
    if request.test_table is None:
        return request.config
    if request.config.explicit_options.get("test_size"):
        raise InputError("--test-data is the whole test set. Leave out --test-size.")
    return resolve_config({**request.config.explicit_options, "test_size": 0.0})


def _find_previous_run(output: Path | Callable[[], Path]) -> RunDirectory | None:
    if isinstance(output, Path) and (output / METADATA_FILE).exists():
        return RunDirectory(output)
    return None


def _check_directory_unused(path: Path) -> None:
    """Raise InputError unless `path` is absent, or is a directory with nothing but hidden files."""
    if (path / METADATA_FILE).exists():
        if _is_failed_run(RunDirectory(path)):
            raise InputError(
                f"{path} holds a run that ended with no model. Delete it, or choose another --out."
            )
        raise InputError(
            f"{path} already holds a run. Choose another --out, or continue that run with --resume."
        )
    if not path.exists():
        return
    if not path.is_dir() or any(not child.name.startswith(".") for child in path.iterdir()):
        raise InputError(f"{path} exists and is not an empty directory. Choose another --out.")


def _is_failed_run(run: RunDirectory) -> bool:
    with suppress(InputError):
        return run.metadata.failure is not None and not run.has_front
    return False


def _needs_balanced_accuracy(problem: Problem) -> bool:
    """Return whether `problem` has a rare label, and its objectives are still the default ones."""
    config = problem.config
    if config.preset or config.cost or "objectives" in config.explicit_options:
        return False
    base_rate = problem.cross_validator.labels.base_rate
    return min(base_rate, 1 - base_rate) < _RARE_LABEL_FRACTION


def _set_balanced_accuracy_objective(problem: Problem, has_test_table: bool) -> Problem:
    """Return `problem` with balanced accuracy in place of accuracy as its first objective."""
    objectives = ("balanced_accuracy", *DEFAULT_OBJECTIVES[1:])
    config = resolve_config({**problem.config.explicit_options, "objectives": objectives})
    test_table = problem.test_table if has_test_table else None
    return build_problem(problem.table, problem.roles, problem.split, config, test=test_table)


def _build_metadata(request: RunRequest, problem: Problem, grammar_digest: str) -> RunMetadata:
    return RunMetadata(
        config=problem.config,
        roles=encode_roles(problem.roles),
        data=request.data_source,
        grammar_name=str(request.grammar_path or ""),
        grammar_digest=grammar_digest,
        library_versions=get_library_versions(),
        train_row_count=len(problem.split.train_indices),
        test_row_count=len(problem.test_table),
        fold_count=len(problem.split.validation_folds),
        notes=problem.notes,
    )


def _write_metadata(run_directory: Path, metadata: RunMetadata) -> None:
    write_json(run_directory / METADATA_FILE, encode_run(metadata), indent=1)


def _write_inputs(run_directory: Path, metadata: RunMetadata, problem: Problem, grammar: Grammar) -> None:
    """Write to `run_directory` the files that are known before the search."""
    _write_metadata(run_directory, metadata)
    write_file(run_directory / GRAMMAR_FILE, grammar.text)
    terminals = encode_terminals(len(problem.table.names) - 1, problem.cross_validator.terminals)
    write_json(run_directory / TERMINALS_FILE, terminals)
    if problem.config.start:
        write_file(run_directory / START_FILE, "".join(f"{line}\n" for line in problem.config.start))
    write_json(run_directory / SPLIT_FILE, encode_split(problem.split))


def _search_and_save(
    run_directory: Path,
    metadata: RunMetadata,
    problem: Problem,
    grammar: Grammar,
    clock: Clock,
    on_progress: Callable[[Progress], None],
) -> None:
    """Search `grammar` for `problem`, publish the front in `run_directory`, and record how the search ended."""
    membership_fold_fits, estimated_membership = estimate_membership(problem)
    validation = build_validation_set(problem, estimated_membership)
    journal = Journal(run_directory, len(problem.split.validation_indices))
    try:
        with open_search(SearchInputs(problem, validation, grammar, journal, clock), on_progress) as search:
            final_front = finalize_front(search, membership_fold_fits)
    except (InputError, NoModelError) as error:
        # Later commands repeat this cause and its remedy, since --resume alone seldom helps.
        _write_metadata(run_directory, replace(metadata, failure=str(error)))
        raise
    if final_front:
        origin = build_origin(metadata.data, problem.config, problem.roles)
        models = build_model_bundle(problem, final_front, origin)
        publish_front(run_directory, evaluate_front(search, final_front, models), models)
    _write_metadata(
        run_directory, replace(metadata, stop_reason=search.stop_reason, summary=_summarize_search(search))
    )


def _summarize_search(search: SearchResult) -> SearchSummary:
    return SearchSummary(
        **search.progress._asdict(),
        trial_counts_by_learner=dict(search.trial_counts_by_learner),
        seconds=round(search.clock.elapsed, 2),
    )
