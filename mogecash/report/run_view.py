"""Converts a run's metadata into the values that the report's templates show."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from mogecash.report.commands import format_portable_path
from mogecash.report.history import build_run_command
from mogecash.report.remarks import describe_mode, describe_proxies, describe_stop_reason
from mogecash.storage.run_directory import RunDirectory

_FIRST_REFITTED_FORMAT = 4  # Earlier formats saved the average of the fold models.


@dataclass(frozen=True)
class SearchTotals:
    """The totals of a search that has ended."""

    generation_count: int
    seconds: float
    ensemble_count: int
    screened_count: int


@dataclass(frozen=True)
class RunView:
    """A run's data, setup and provenance. `setup` lists column names or option values under each label."""

    directory: str
    table_name: str
    target_name: str
    protected_columns: Sequence[str]
    setup: dict[str, Sequence[str]]
    proxies: str
    merged_categories: Mapping[str, Sequence[str]]
    exclusion_reasons: Mapping[str, str]
    warnings: Sequence[str]
    row_count: int
    train_row_count: int
    test_row_count: int
    fold_count: int
    mode_description: str
    has_group_cutoffs: bool
    has_constraints: bool
    is_baseline: bool
    is_finished: bool
    is_refitted: bool
    stop_reason: str
    totals: SearchTotals | None
    command: str
    table_digest: str
    grammar_digest: str
    library_versions: Mapping[str, str]

    @property
    def is_fold_average(self) -> bool:
        """Whether each saved model is the average of its fold models."""
        return self.fold_count > 1 and not self.is_refitted


def build_run_view(run: RunDirectory) -> RunView:
    """Return what the report shows about `run` as a whole."""
    metadata = run.metadata
    roles = metadata.roles
    config = run.config
    has_group_cutoffs = any(model.group_threshold_offsets for model in run.front.models)
    return RunView(
        directory=format_portable_path(run.path),
        table_name=format_portable_path(Path(metadata.data.name)),
        target_name=roles.target.name,
        protected_columns=roles.protected_names,
        setup=_describe_setup(run),
        proxies=describe_proxies(roles.proxies),
        merged_categories=roles.merged_categories,
        exclusion_reasons=roles.excluded_columns,
        warnings=metadata.notes,
        row_count=metadata.data.row_count,
        train_row_count=metadata.train_row_count,
        test_row_count=metadata.test_row_count,
        fold_count=metadata.fold_count,
        mode_description=describe_mode(config.mode, has_group_cutoffs),
        has_group_cutoffs=has_group_cutoffs,
        has_constraints=bool(config.limits),
        is_baseline=config.is_baseline,
        is_finished=run.is_finished,
        is_refitted=metadata.format_version >= _FIRST_REFITTED_FORMAT,
        stop_reason=describe_stop_reason(run),
        totals=_get_search_totals(run),
        command=build_run_command(run, format_portable_path),
        table_digest=metadata.data.digest,
        grammar_digest=metadata.grammar_digest,
        library_versions=metadata.library_versions,
    )


def _describe_setup(run: RunDirectory) -> dict[str, Sequence[str]]:
    """Return, by label, the column roles and the options of `run` that have a value."""
    roles = run.metadata.roles
    config = run.config
    protected = roles.protected_names
    if config.intersections:
        protected.append("and their intersections")
    setup: dict[str, Sequence[str]] = {
        "Protected": protected,
        "Probabilities": config.format_option("group_probabilities"),
        "Audited": roles.audit,
        "Features": roles.features,
        "Kept together": _to_list(roles.group_by) if roles.is_split_by_person else [],
        "Incumbent": _to_list(roles.incumbent),
        "Weight": _to_list(roles.weight),
        "Split by": _to_list(roles.split_by),
        "Missing values": config.format_option("missing"),
        "Reference": config.format_option("reference"),
        "Monotone": config.format_option("monotone"),
        "Costs": config.format_option("cost"),
        "Objectives": run.front.objectives,
        "Limits": [str(constraint) for constraint in config.limits],
    }
    return {label: items for label, items in setup.items() if items}


def _to_list(column_name: str | None) -> list[str]:
    return [column_name] if column_name else []


def _get_search_totals(run: RunDirectory) -> SearchTotals | None:
    summary = run.metadata.summary
    if summary is None:
        return None
    return SearchTotals(summary.generation, summary.seconds, summary.ensemble_count, summary.screened_count)
