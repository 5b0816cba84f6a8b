"""Decides whether a run can be resumed, with which config, and whether anything is left to do."""

from pathlib import Path

from mogecash.config.builder import resolve_config
from mogecash.config.run_config import OPTIONS, RunConfig
from mogecash.models.origin import DataSource
from mogecash.storage.files import FORMAT_VERSION
from mogecash.storage.model_files import read_index
from mogecash.storage.run_directory import FRONT_CSV_FILE, RunDirectory
from mogecash.utils.errors import InputError

_BUDGET_OPTIONS = ("generations", "time")
_CHANGEABLE_OPTIONS = (*_BUDGET_OPTIONS, "jobs", "scheduler", "fit_timeout")


def resolve_resumed_config(run: RunDirectory, requested_config: RunConfig, data: DataSource) -> RunConfig:
    """Return the config of `run`, with the options that are explicit in `requested_config`.

    Raise InputError if that changes more than the budget and the resources, or if `data` is not the run's data.
    """
    stored_config = run.config
    requested_options = requested_config.explicit_options
    # An untrusted run directory must not be able to name a module to import.
    if stored_config.plugins and "plugins" not in requested_options:
        raise InputError(
            f"{run.path} cannot be resumed: it needs --plugin {_format_option(stored_config, 'plugins')}. Add that."
        )
    # Either budget option replaces the whole stored budget.
    replaced_names = _BUDGET_OPTIONS if requested_options.keys() & _BUDGET_OPTIONS else ()
    stored_options = {
        name: value
        for name, value in stored_config.get_options().items()
        if value is not None and name not in replaced_names
    }
    config = resolve_config({**stored_options, **requested_options})
    conflicts = _list_option_changes(stored_config, config) + _list_data_changes(run.metadata.data, data)
    last_generation = max(run.read_progress(), default=0)
    if config.generations is not None and config.generations < last_generation:
        conflicts.append(f"it has already reached generation {last_generation}")
    if conflicts:
        raise InputError(
            f"{run.path} cannot be resumed: {'; '.join(conflicts)}. Undo that, or choose another --out."
        )
    return config


def is_run_complete(run_directory: Path, config: RunConfig) -> bool:
    """Return whether the run in `run_directory` has used the budget of `config`, and its results are intact."""
    run = RunDirectory(run_directory)
    has_same_budget = all(getattr(run.config, name) == getattr(config, name) for name in _BUDGET_OPTIONS)
    if not (run.is_finished and has_same_budget):
        return False
    try:
        is_table_current = run.front.to_csv() == (run_directory / FRONT_CSV_FILE).read_text("utf-8")
        read_index(run_directory)
    except (InputError, OSError, ValueError):
        return False
    # Earlier formats had other columns in front.csv.
    return is_table_current or run.metadata.format_version != FORMAT_VERSION


def _list_option_changes(stored_config: RunConfig, config: RunConfig) -> list[str]:
    return [
        f"{option.flag} was {_format_option(stored_config, name)} and is now {_format_option(config, name)}"
        for name, option in OPTIONS.items()
        if name not in _CHANGEABLE_OPTIONS and getattr(config, name) != getattr(stored_config, name)
    ]


def _list_data_changes(stored_data: DataSource, data: DataSource) -> list[str]:
    changes = []
    if data.test_digest != stored_data.test_digest:
        changes.append("--test-data is not the one that it began with")
    if data.digest != stored_data.digest:
        changes.append(f"the table is not the one that was read from {stored_data.name}")
    return changes


def _format_option(config: RunConfig, name: str) -> str:
    if getattr(config, name) is None:
        return "unset"
    return ",".join(config.format_option(name)) or "none"
