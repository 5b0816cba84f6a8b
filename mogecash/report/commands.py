"""Builds the shell commands that the report shows. A report may be shared, so they hold no absolute path."""

import shlex
from pathlib import Path

from mogecash.storage.run_directory import RunDirectory


def format_portable_path(path: Path) -> str:
    """Return `path` relative to the working directory, or only its name if it is outside that directory."""
    if path.is_absolute():
        working_directory = Path.cwd()
        # A path relative to the root would reveal as much as the absolute one.
        is_root = working_directory == working_directory.parent
        if path.is_relative_to(working_directory) and not is_root:
            path = path.relative_to(working_directory)
        else:
            path = Path(path.name)
    return format_path(path)


def format_path(path: Path) -> str:
    """Return `path` as an argument that cannot be read as an option."""
    return f"./{path}" if str(path).startswith("-") else str(path)


def build_pick_command(run: RunDirectory) -> str:
    """Return the `pick` command for `run`, without options."""
    return shlex.join(["mogecash", "pick", format_portable_path(run.path)])


def build_model_commands(run: RunDirectory, model_id: str) -> list[str]:
    """Return the commands that export the model `model_id` of `run`, and predict with the exported file."""
    model_file = f"{model_id}.skops"
    plugin_arguments = [argument for plugin in run.config.plugins for argument in ("--plugin", plugin)]
    export_arguments = ["export", format_portable_path(run.path), "--model", model_id, "--out", model_file]
    predict_arguments = ["predict", model_file, "--data", "new.csv", "--out", "decisions.csv"]
    return [
        shlex.join(["mogecash", *arguments, *plugin_arguments])
        for arguments in (export_arguments, predict_arguments)
    ]
