"""Replaces a run's front and its models in one step, so that a kill never leaves one without the other."""

from pathlib import Path

from mogecash.models.saved import ModelBundle
from mogecash.storage import model_files
from mogecash.storage.files import format_json, write_file, write_json
from mogecash.storage.front import ParetoFront, encode_front
from mogecash.storage.run_directory import FRONT_CSV_FILE, FRONT_JSON_FILE, MODELS_DIRECTORY

# Users read these directly, so they are absent, never stale, while a front is replaced.
_DERIVED_FILES = (FRONT_CSV_FILE, "report.html", "front.svg")


def publish_front(run_directory: Path, front: ParetoFront, models: ModelBundle) -> None:
    """Write `front` and `models` to `run_directory`. Replacing front.json is the step that publishes both."""
    front_content = format_json(encode_front(front)).encode()
    model_files.complete_publication(run_directory)
    model_files.write_fits(models, run_directory / MODELS_DIRECTORY)
    pending_index_path = model_files.get_pending_index_path(run_directory, front_content)
    write_json(pending_index_path, model_files.build_index(models, models.model_ids))
    for name in _DERIVED_FILES:
        (run_directory / name).unlink(missing_ok=True)
    write_file(run_directory / FRONT_JSON_FILE, front_content)
    model_files.complete_publication(run_directory)
    write_file(run_directory / FRONT_CSV_FILE, front.to_csv())
    model_files.remove_unused_fits(models, run_directory / MODELS_DIRECTORY)
