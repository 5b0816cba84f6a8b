"""Prints the output of `run`: its setup and progress on standard error, and the front on standard output."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Self

from rich import box
from rich.console import Console
from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn
from rich.table import Table
from rich.text import Text

from mogecash.config.run_config import DEFAULT_OBJECTIVES, RunConfig
from mogecash.report.card import format_scorecard_lines
from mogecash.report.console import create_console
from mogecash.report.estimated_groups import describe_estimated_gaps
from mogecash.report.history import summarize_evaluations
from mogecash.report.next_command import build_next_command
from mogecash.report.perverse_effects import describe_other_effects, format_effect_lines
from mogecash.report.populations import describe_populations, format_approval_shares
from mogecash.report.remarks import (
    MAX_DETAILED_COLUMNS,
    describe_choice,
    describe_important_columns,
    describe_mode,
    describe_proxies,
    describe_stop_reason,
    get_best_model,
)
from mogecash.report.wording import LabelFormatter, format_count, split_learner_names, truncate_names
from mogecash.search.clock import Clock
from mogecash.selection.model_selection import pick_default_model
from mogecash.storage.front import SPLIT_NAMES, ModelResult, ParetoFront, SplitName
from mogecash.storage.run_directory import RunDirectory
from mogecash.utils.errors import NoModelError
from mogecash.utils.text import escape_control_characters

if TYPE_CHECKING:
    from mogecash.evaluation.problem import Problem
    from mogecash.search.history import Progress as SearchProgress

_LOG_INTERVAL_SECONDS = 2.0  # The minimum time between progress lines when the output is no terminal.
_MAX_LISTED_LEVELS = 14
_MAX_LISTED_FEATURES = 60
_MAX_LISTED_MISSING_TOKENS = 3
_MAX_REPEATED_REASONS = 8


class RunDisplay:
    """A context manager that shows a run's setup and progress, timed by `clock`, on standard error."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._console = create_console(stderr=True)
        self._progress_bar = Progress(
            SpinnerColumn(),
            BarColumn(bar_width=12),
            TextColumn("{task.description}", markup=False),
            console=self._console,
            transient=True,
            refresh_per_second=4,
            redirect_stdout=False,
            redirect_stderr=False,
            disable=not self._console.is_terminal,
        )
        self._task_id = self._progress_bar.add_task("Starting", total=1)
        self._last_logged_generation = 0
        self._next_log_seconds = 0.0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._console.is_terminal:
            self._progress_bar.stop()

    def show_setup(self, problem: "Problem", config: RunConfig, run_directory: Path) -> None:
        """Print the setup of the run that searches `problem` with `config` and writes to `run_directory`."""
        self._config = config
        self._primary_metric = config.metrics[problem.objectives.names[problem.objectives.primary_index]]
        setup = (
            _describe_columns(problem)
            | _describe_options(problem, config)
            | {"Directory": str(run_directory)}
        )
        lines = [*setup.items(), *(("Note", note) for note in problem.notes)]
        lines = [(label, escape_control_characters(text)) for label, text in lines if text]
        if self._console.is_terminal:
            grid = Table.grid(padding=(0, 2))
            grid.add_column(style="bold", no_wrap=True)
            for label, text in lines:
                grid.add_row(label, Text(text))
            self._console.print(grid)
        else:
            for label, text in lines:
                self._console.print(f"{label:<12}{text}")

    def show_progress(self, progress: "SearchProgress") -> None:
        """Show `progress` in the progress bar or, if the output is no terminal, in an occasional line."""
        elapsed_seconds = self._clock.elapsed
        text = self._format_progress(progress, elapsed_seconds)
        if self._console.is_terminal:
            completed = self._estimate_completed_fraction(progress.generation, elapsed_seconds)
            self._progress_bar.update(self._task_id, description=text, completed=completed)
            self._progress_bar.start()
        elif progress.generation > self._last_logged_generation and elapsed_seconds >= self._next_log_seconds:
            self._last_logged_generation = progress.generation
            self._next_log_seconds = elapsed_seconds + _LOG_INTERVAL_SECONDS
            self._console.print(text)

    def _format_progress(self, progress: "SearchProgress", elapsed_seconds: float) -> str:
        text = f"{elapsed_seconds:.0f} s, generation {progress.generation}"
        if self._config.generations:
            text += f"/{self._config.generations}"
        text += f": {format_count(progress.fit_count, 'fit')}"
        if progress.failure_count:
            text += f", {progress.failure_count} failed"
        if progress.best_value is not None:
            metric = self._primary_metric
            text += f", {metric.name} {metric.format_value(progress.best_value)}"
            text += f", hypervolume {progress.hypervolume:.4f}"
        return text

    def _estimate_completed_fraction(self, generation: int, elapsed_seconds: float) -> float:
        config = self._config
        generation_fraction = (generation - 1) / config.generations if config.generations else 0
        time_fraction = elapsed_seconds / config.time if config.time else 0
        return max(generation_fraction, time_fraction)


def _describe_columns(problem: "Problem") -> dict[str, str]:
    """Return, by label, the setup lines on the columns of `problem`. A line that does not apply is empty."""
    roles = problem.roles
    formatter = LabelFormatter(roles.target.labels, roles.target.is_positive_label_explicit)
    groups_by_column = {}
    for grouping in problem.groupings:
        if len(problem.groupings) > MAX_DETAILED_COLUMNS:
            groups_by_column[grouping.name] = format_count(len(grouping.levels), "group")
        else:
            groups_by_column[grouping.name] = truncate_names(grouping.levels, _MAX_LISTED_LEVELS)
    merged_columns = [
        f"{name} ({truncate_names(categories, _MAX_LISTED_LEVELS)})"
        for name, categories in roles.merged_categories.items()
    ]
    has_subject_ids = roles.group_by and roles.is_split_by_subject
    return {
        "Target": f"{roles.target.name}, {formatter.summary}",
        "Protected": "; ".join(f"{name} ({groups_by_column[name]})" for name in roles.protected),
        "Estimated": "; ".join(
            f"{grouping.name} ({', '.join(grouping.levels)})" for grouping in roles.estimated_groupings
        ),
        "Audited": "; ".join(f"{name} ({groups_by_column[name]})" for name in roles.audit),
        **_describe_feature_types(problem),
        "Merged": "; ".join(merged_columns),
        "Proxies": describe_proxies(roles.proxies),
        "One person": f"rows that share {roles.group_by} stay together in every split"
        if has_subject_ids
        else "",
        "Left out": _describe_excluded_columns(roles.excluded_columns),
    }


def _describe_excluded_columns(reasons_by_name: Mapping[str, str]) -> str:
    """Return each column of `reasons_by_name` with its reason. Many columns with one reason form one list."""
    names_by_reason = defaultdict(list)
    for name, reason in reasons_by_name.items():
        names_by_reason[reason].append(name)
    clauses = []
    for reason, names in names_by_reason.items():
        lists = (
            names if len(names) <= _MAX_REPEATED_REASONS else [truncate_names(names, _MAX_LISTED_FEATURES)]
        )
        clauses += [f"{text} ({reason})" for text in lists]
    return "; ".join(clauses)


def _describe_feature_types(problem: "Problem") -> dict[str, str]:
    """Return the setup lines that list the numeric, date and categorical features of `problem`."""
    features = {feature.name: feature for feature in problem.cross_validator.schema.features}
    descriptions_by_type: dict[str, list[str]] = {"Numbers": [], "Dates": [], "Categories": []}
    for name in problem.roles.features:
        value_format = features[name].value_format
        if not value_format:
            descriptions_by_type["Categories"].append(f"{name} ({len(features[name].categories)})")
            continue
        values = problem.table[name].values
        unparsed_tokens = values.text.filter((values.ranks < 0) & ~values.missing_mask)
        details = [value_format.unit] if value_format.unit else []
        details += [
            f"{token} is missing" for token in unparsed_tokens[:_MAX_LISTED_MISSING_TOKENS].to_pylist()
        ]
        description = f"{name} ({', '.join(details)})" if details else name
        descriptions_by_type["Dates" if value_format.is_date else "Numbers"].append(description)
    return {
        label: truncate_names(descriptions, _MAX_LISTED_FEATURES)
        for label, descriptions in descriptions_by_type.items()
    }


def _describe_options(problem: "Problem", config: RunConfig) -> dict[str, str]:
    """Return, by label, the setup lines on how `config` searches `problem`. A line that does not apply is empty."""
    roles = problem.roles
    fold_count = len(problem.cross_validator.folds)
    validation = f"in {fold_count} folds" if fold_count > 1 else "some of them for validation"
    return {
        "Mode": f"{config.mode}: {describe_mode(config.mode, problem.has_group_thresholds)}",
        "Objectives": ", ".join(problem.objectives.names),
        "Incumbent": str(problem.incumbent or ""),
        "Rate": f"every model selects {problem.rate:.1%} of rows" if problem.rate else "",
        "Costs": ", ".join(config.format_option("cost")),
        "Reference": ", ".join(config.format_option("reference")),
        "Monotone": ", ".join(config.format_option("monotone")),
        "Weight": roles.weight or "",
        "Split by": f"{roles.split_by}: the latest rows validate and test" if roles.split_by else "",
        "Evolution": ", ".join(config.format_option("ge")),
        "Limits": ", ".join(map(str, config.limits)),
        "Rows": f"{len(problem.split.train_indices):,} for the search, {validation}; "
        f"{len(problem.test_table):,} for the test",
    }


def show_front(run: RunDirectory, remarks: Sequence[str]) -> None:
    """Print the front of `run`, then `remarks`, the suggested model, what was tried and what to do next."""
    console = create_console()
    console.print(_build_front_table(run.front))
    for remark in [*describe_populations(run.front), *remarks]:
        console.print(escape_control_characters(remark))
    suggestion = _print_suggestion(console, run)
    if other_effects := describe_other_effects(run.front, suggestion, run.metadata.roles.proxies):
        console.print(escape_control_characters(f"{other_effects} The report has the details."))
    for sentence in describe_estimated_gaps(run.front, suggestion or get_best_model(run.front)):
        console.print(escape_control_characters(sentence))
    if proxies := describe_proxies(run.metadata.roles.proxies):
        console.print(escape_control_characters(f"Strongest proxies among the features: {proxies}."))
    console.print("", _build_learner_table(run), "", _describe_search(run), sep="\n")
    if important_columns := describe_important_columns(run.front):
        console.print(escape_control_characters(important_columns))
    # A wrapped path or command could not be pasted.
    console.print(escape_control_characters(f"Report: {run.path / 'report.html'}"), soft_wrap=True)
    if next_command := build_next_command(run, suggestion is not None):
        console.print(escape_control_characters(f"Next: {next_command}"), soft_wrap=True)


def _build_front_table(front: ParetoFront) -> Table:
    """Return a table of the objectives, the accuracy and the selection rate of each model of `front`."""
    split_names = [split_name for split_name in SPLIT_NAMES if split_name in front.contingency_tables]
    visible_names = {*front.objectives, DEFAULT_OBJECTIVES[0], "selection_rate"}
    metrics = front.registry.select_metrics(name for name in front.metrics if name in visible_names)
    # A metric of the model itself, such as its complexity, is the same on both splits.
    splits_by_metric: dict[str, list[SplitName]] = {
        metric.name: split_names[:1] if metric.input_type == "model" else split_names for metric in metrics
    }

    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, collapse_padding=True)
    table.add_column("id", no_wrap=True, min_width=3)
    table.add_column("learner", overflow="ellipsis")
    rate_name = escape_control_characters(LabelFormatter.from_front(front).rate_name)
    for name, metric_splits in splits_by_metric.items():
        title = rate_name if name == "selection_rate" else name
        table.add_column(Text(f"{title}\n{'    '.join(metric_splits)}"), justify="right", no_wrap=True)
    for title in format_approval_shares(front, front.reference):
        table.add_column(f"{title}\n{'    '.join(split_names)}", justify="right", no_wrap=True)

    def add_row(model: ModelResult, model_id: str, description: str, style: str = "") -> None:
        cells = []
        for metric in metrics:
            values = [
                model.get_value(split_name, metric.name) for split_name in splits_by_metric[metric.name]
            ]
            cells.append(" ".join(metric.format_value(value) for value in values))
        cells += map(" ".join, format_approval_shares(front, model).values())
        description_cell = Text(escape_control_characters(description), no_wrap=True, overflow="ellipsis")
        table.add_row(model_id, description_cell, *cells, style=style)

    for model in front.models:
        add_row(model, model.id, _format_short_learner_name(model.learner))
    if front.incumbent:
        add_row(front.incumbent, "", "incumbent", "bold")
    add_row(front.reference, "", front.reference.configuration, "dim")
    return table


def _format_short_learner_name(learner: str) -> str:
    names = [name.replace("LogisticRegression", "LR") for name in split_learner_names(learner)]
    return "+".join(dict.fromkeys(names))


def _print_suggestion(console: Console, run: RunDirectory) -> ModelResult | None:
    """Print and return the model that `pick` gives for `run` with no options, if there is one."""
    front = run.front
    try:
        choice = pick_default_model(run)
    except NoModelError as error:
        # With an incumbent and no constraints, the remarks have already said that no model is an alternative.
        if run.config.limits or not front.incumbent:
            console.print(escape_control_characters(str(error)))
        return None
    reason = describe_choice(front, choice, run.config.limits)
    console.print(escape_control_characters(f"Suggested: {choice.model.id}. {reason.headline}"))
    for warning in [*reason.details, *format_effect_lines(front, choice.model)]:
        console.print(escape_control_characters(warning))
    for line in format_scorecard_lines(choice.model, front):
        console.print(line)
    return choice.model


def _build_learner_table(run: RunDirectory) -> Table:
    table = Table("learner", box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for heading in "bred", "screened", "fitted", "failed":
        table.add_column(heading, justify="right")
    for learner, counts in summarize_evaluations(run).counts_by_learner.items():
        cells = [f"{count:,}" for count in (counts.bred, counts.screened, counts.fitted, counts.failed)]
        table.add_row(Text(escape_control_characters(learner)), *cells)
    return table


def _describe_search(run: RunDirectory) -> str:
    counts = f"{format_count(len(run.front.models), 'model')} in {run.config.mode} mode"
    summary = run.metadata.summary
    if summary:
        fits = format_count(summary.fit_count, "fit")
        counts += f", from {fits} and {format_count(summary.ensemble_count, 'average')}"
        if summary.failure_count:
            counts += f", {summary.failure_count} failed (see the report)"
    return f"{describe_stop_reason(run)} {counts}. The front's last row is a reference, not a model."
