"""Exports one model as one file, in the format that the file's suffix names."""

from collections.abc import Callable
from pathlib import Path

from mogecash.models.saved import ModelBundle
from mogecash.storage import model_files
from mogecash.storage.outputs import check_output, is_stream
from mogecash.utils.errors import InputError

_PURPOSES_BY_SUFFIX = {
    ".skops": "for `mogecash predict`",
    ".onnx": "for onnxruntime",
    ".sql": "for a database",
    ".csv": "for a scorecard",
}


def get_export_format(path: Path) -> str:
    """Return the suffix that names the export format of `path`. For a stream such as /dev/stdout it is ".skops"."""
    suffix = path.suffix.lower()
    if not suffix and is_stream(path):
        return ".skops"
    if suffix not in _PURPOSES_BY_SUFFIX:
        choices = ", ".join(f"{choice} {purpose}" for choice, purpose in _PURPOSES_BY_SUFFIX.items())
        raise InputError(f"The suffix of {path} names no format. End it with one of: {choices}.")
    return suffix


def serialize_export(
    models: ModelBundle, model_id: str, path: Path, format_scorecard: Callable[[], str]
) -> bytes:
    """Return the content to write to `path` for `model_id` of `models`. `format_scorecard` gives that of a CSV file."""
    check_output(path, [], [models.metadata.origin.data])
    suffix = get_export_format(path)
    if suffix == ".csv":
        return format_scorecard().encode()
    if suffix == ".skops":
        return model_files.serialize_model(models, model_id)
    from mogecash.models.export.checking import write_checked_file

    return write_checked_file(models, model_id, suffix)
