"""The schema of run.json, and RunMetadata, which is its content as the rest of the package reads it."""

from dataclasses import dataclass
from typing import TypeVar

from msgspec import UNSET, Struct, UnsetType, field

from mogecash.config.run_config import RunConfig
from mogecash.metrics.plugins import MetricPlugin
from mogecash.models.origin import DataSource
from mogecash.storage.config_schema import StoredConfig, decode_config, encode_config
from mogecash.storage.files import FORMAT_VERSION
from mogecash.storage.roles_schema import StoredRoles

_Value = TypeVar("_Value")
_CURRENT_SPLIT_VERSION = 2


class SearchSummary(Struct, frozen=True, kw_only=True):
    """The totals of a search that has ended."""

    generation: int
    fit_count: int = field(name="fits")
    screened_count: int = field(name="screened")
    ensemble_count: int = field(name="averages")
    failure_count: int = field(name="failed")
    hypervolume: float
    best_value: float | None = field(name="best")  # Of the primary objective.
    trial_counts_by_learner: dict[str, int] = field(default_factory=dict, name="bred")
    seconds: float


@dataclass(frozen=True, kw_only=True)
class RunMetadata:
    """The inputs, options and outcome of a run.

    `roles` keeps its stored form, since the class Roles imports pandas; `decode_roles` converts it.
    """

    config: RunConfig
    roles: StoredRoles
    data: DataSource
    grammar_name: str  # Empty if the user gave no grammar.
    grammar_digest: str
    library_versions: dict[str, str]
    train_row_count: int
    test_row_count: int
    fold_count: int
    notes: tuple[str, ...]
    stop_reason: str | None = None  # None until the search ends.
    summary: SearchSummary | None = None  # None until the search ends.
    failure: str | None = None  # The error message of a run that ended with no model.
    format_version: int = FORMAT_VERSION
    split_version: int = _CURRENT_SPLIT_VERSION  # Version 1 grouped duplicate rows by other rules.


class StoredFileReference(Struct, frozen=True):
    """The name of an input file, and the digest of its content."""

    name: str
    digest: str


class StoredDataSource(Struct, frozen=True, kw_only=True):
    """The stored form of a DataSource."""

    name: str
    digest: str
    row_count: int = field(name="rows")
    has_header: bool | UnsetType | None = field(default=UNSET, name="header")
    sheet: str | UnsetType | None = UNSET
    test: StoredFileReference | UnsetType = UNSET


class StoredRowCounts(Struct, frozen=True):
    """The number of rows on each side of the split."""

    train: int = field(name="search")
    test: int


class StoredMetricPlugin(Struct, frozen=True, kw_only=True):
    """The stored form of a MetricPlugin. It names no module, so a file cannot cause an import."""

    description: str = field(name="meaning")
    greater_is_better: bool = field(name="maximised")
    reference_value: float | None = field(name="worst")


class StoredRun(Struct, frozen=True, kw_only=True):
    """The content of run.json."""

    format_version: int = field(name="format")
    stop_reason: str | None = field(default=None, name="ending")
    config: StoredConfig = field(name="settings")
    roles: StoredRoles
    data: StoredDataSource
    grammar: StoredFileReference
    library_versions: dict[str, str] = field(name="libraries")
    row_counts: StoredRowCounts = field(name="rows")
    fold_count: int = field(name="folds")
    notes: tuple[str, ...]
    metric_plugins: dict[str, StoredMetricPlugin] = field(default_factory=dict, name="metrics")
    summary: SearchSummary | UnsetType = UNSET
    failure: str | UnsetType = UNSET
    split_version: int | UnsetType = field(default=UNSET, name="twins")  # Only the migration sets it.


def encode_optional(value: _Value | None) -> _Value | UnsetType:
    """Return `value`, or UNSET in place of None, so that its key is omitted."""
    return UNSET if value is None else value


def decode_optional(value: _Value | UnsetType) -> _Value | None:
    """Return `value`, or None if its key was omitted."""
    return None if isinstance(value, UnsetType) else value


def encode_data_source(source: DataSource) -> StoredDataSource:
    """Return the stored form of `source`."""
    test = None
    if source.test_digest is not None:
        test = StoredFileReference(source.test_name or "", source.test_digest)
    return StoredDataSource(
        name=source.name,
        digest=source.digest,
        row_count=source.row_count,
        has_header=source.has_header if source.has_read_options else UNSET,
        sheet=source.sheet if source.has_read_options else UNSET,
        test=encode_optional(test),
    )


def decode_data_source(stored: StoredDataSource) -> DataSource:
    """Return the DataSource that `stored` holds."""
    test = decode_optional(stored.test)
    return DataSource(
        name=stored.name,
        digest=stored.digest,
        row_count=stored.row_count,
        has_read_options=stored.has_header is not UNSET,
        has_header=decode_optional(stored.has_header),
        sheet=decode_optional(stored.sheet),
        test_name=test.name if test else None,
        test_digest=test.digest if test else None,
    )


def encode_run(metadata: RunMetadata) -> StoredRun:
    """Return the content of run.json for `metadata`."""
    metric_plugins = {
        plugin.name: StoredMetricPlugin(
            description=plugin.description,
            greater_is_better=plugin.greater_is_better,
            reference_value=plugin.reference_value,
        )
        for plugin in metadata.config.metric_plugins
    }
    return StoredRun(
        format_version=metadata.format_version,
        stop_reason=metadata.stop_reason,
        config=encode_config(metadata.config),
        roles=metadata.roles,
        data=encode_data_source(metadata.data),
        grammar=StoredFileReference(metadata.grammar_name, metadata.grammar_digest),
        library_versions=metadata.library_versions,
        row_counts=StoredRowCounts(train=metadata.train_row_count, test=metadata.test_row_count),
        fold_count=metadata.fold_count,
        notes=metadata.notes,
        metric_plugins=metric_plugins,
        summary=encode_optional(metadata.summary),
        failure=encode_optional(metadata.failure),
        split_version=UNSET if metadata.split_version == _CURRENT_SPLIT_VERSION else metadata.split_version,
    )


def decode_run(stored: StoredRun) -> RunMetadata:
    """Return the RunMetadata that `stored` holds. No plugin is imported."""
    metric_plugins = [
        MetricPlugin(
            name=name,
            description=plugin.description,
            greater_is_better=plugin.greater_is_better,
            reference_value=plugin.reference_value,
        )
        for name, plugin in stored.metric_plugins.items()
    ]
    return RunMetadata(
        config=decode_config(stored.config, metric_plugins),
        roles=stored.roles,
        data=decode_data_source(stored.data),
        grammar_name=stored.grammar.name,
        grammar_digest=stored.grammar.digest,
        library_versions=stored.library_versions,
        train_row_count=stored.row_counts.train,
        test_row_count=stored.row_counts.test,
        fold_count=stored.fold_count,
        notes=stored.notes,
        stop_reason=stored.stop_reason,
        summary=decode_optional(stored.summary),
        failure=decode_optional(stored.failure),
        format_version=stored.format_version,
        split_version=decode_optional(stored.split_version) or _CURRENT_SPLIT_VERSION,
    )
