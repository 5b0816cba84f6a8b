"""Writes and reads the models of a run directory, and a model that is exported as one file."""

import hashlib
import json
from collections.abc import Callable, Sequence
from contextlib import nullcontext, suppress
from dataclasses import replace
from functools import cache, partial
from io import BytesIO
from pathlib import Path
from typing import TYPE_CHECKING, Any
from zipfile import ZIP_DEFLATED, BadZipFile, ZipFile

import msgspec
import numpy as np

from mogecash.data.schema import Schema
from mogecash.data.splits import Split
from mogecash.models.plain_fit import AnyFit, PlainFit
from mogecash.models.saved import ModelBundle
from mogecash.storage import migrations, skops_archive
from mogecash.storage.files import (
    FIRST_UNMIGRATED_FORMAT,
    JsonObject,
    check_format,
    format_json,
    read_json,
    translate_format_errors,
    write_file,
    write_json,
)
from mogecash.storage.index_schema import StoredIndex, decode_index, encode_index
from mogecash.storage.journal import get_file_stem
from mogecash.storage.plain_fits import decode_plain_fit
from mogecash.storage.run_directory import (
    FRONT_JSON_FILE,
    MODELS_DIRECTORY,
    REBUILD_HINT,
    RESTORE_HINT,
    SPLIT_FILE,
    RunDirectory,
)
from mogecash.storage.split_schema import StoredSplit, decode_split, encode_split
from mogecash.utils.errors import InputError
from mogecash.utils.typing import Floats
from mogecash.utils.versions import get_installed_versions

# `models.fit` and `fit_files` import scikit-learn, so they are imported only for a fit that needs its estimators.
if TYPE_CHECKING:
    from mogecash.models.fit import FoldEnsemble

INDEX_FILE = "index.json"
_PENDING_INDEX_PATTERN = "index-*.json"

# Stored probe scores depend on these three values, so they must never change.
_PROBE_ROW_COUNT = 24
_PROBE_VALUES = np.array([0, 1, 0.37, 2, 5, 9, 13, 38, -1, 61, 700, 9000, 2e5])
_SMALL_PROBE_VALUE_COUNT = 5  # Every second probe row uses only so many of the first values.
_PROBE_TOLERANCE = 1e-4


@cache
def get_library_versions() -> dict[str, str]:
    """Return the installed versions of the libraries that a saved model depends on."""
    return get_installed_versions("skops")


def save_models(models: ModelBundle, run_directory: Path) -> None:
    """Write `models` to `run_directory`, then remove the files of any that they replace."""
    models_directory = run_directory / MODELS_DIRECTORY
    complete_publication(run_directory)
    write_fits(models, models_directory)
    write_json(models_directory / INDEX_FILE, build_index(models, models.model_ids))
    remove_unused_fits(models, models_directory)


def write_fits(models: ModelBundle, models_directory: Path) -> None:
    """Write a file to `models_directory` for each fit that `models` use."""
    from mogecash.storage import fit_files

    models_directory.mkdir(exist_ok=True)
    for name in models.list_fit_names(models.model_ids):
        write_file(
            models_directory / f"{get_file_stem(name)}.skops", fit_files.dump_fits(models.get_estimator(name))
        )


def remove_unused_fits(models: ModelBundle, models_directory: Path) -> None:
    """Remove from `models_directory` the file of each fit that `models` do not use."""
    used_stems = set(map(get_file_stem, models.list_fit_names(models.model_ids)))
    for path in models_directory.glob("*.skops"):
        if path.stem not in used_stems:
            path.unlink()


def get_pending_index_path(run_directory: Path, front_content: bytes) -> Path:
    """Return where `run_directory` keeps the index that belongs to `front_content`, until it becomes index.json."""
    return run_directory / MODELS_DIRECTORY / f"index-{hashlib.sha256(front_content).hexdigest()[:16]}.json"


def find_index_path(run_directory: Path) -> Path:
    """Return the index that belongs to the front of `run_directory`, even if its run was killed while saving."""
    front_path = run_directory / FRONT_JSON_FILE
    if any((run_directory / MODELS_DIRECTORY).glob(_PENDING_INDEX_PATTERN)) and front_path.exists():
        pending_path = get_pending_index_path(run_directory, front_path.read_bytes())
        if pending_path.exists():
            return pending_path
    return run_directory / MODELS_DIRECTORY / INDEX_FILE


def complete_publication(run_directory: Path) -> None:
    """Make the index that belongs to front.json the only one in `run_directory`."""
    index_path = find_index_path(run_directory)
    if index_path.name != INDEX_FILE:
        index_path.replace(index_path.with_name(INDEX_FILE))
    for abandoned_path in (run_directory / MODELS_DIRECTORY).glob(_PENDING_INDEX_PATTERN):
        abandoned_path.unlink()


def serialize_model(models: ModelBundle, model_id: str) -> bytes:
    """Return a skops file that holds the fits, the index and the split of the model `model_id` of `models`."""
    content = BytesIO(_dump_fits(models, models.list_fit_names([model_id])))
    # A skops file is a zip archive. As a member of its own, the index stays readable when the estimators are not.
    with ZipFile(content, "a") as archive:
        archive.writestr(INDEX_FILE, format_json(build_index(models, [model_id])))
        if split := models.load_split():
            archive.writestr(SPLIT_FILE, format_json(encode_split(split)), ZIP_DEFLATED)
    return content.getvalue()


def build_index(models: ModelBundle, model_ids: Sequence[str]) -> StoredIndex:
    """Return the content of index.json for those of `models` that have `model_ids`."""
    probe_rows = _build_probe_rows(models.schema)
    probe_scores = {
        name: models.get_scorer(name).predict_scores(probe_rows).tolist()
        for name in models.list_fit_names(model_ids)
    }
    selected_models = {model_id: models.metadata.models[model_id] for model_id in model_ids}
    return encode_index(
        replace(models.metadata, models=selected_models), get_library_versions(), probe_scores
    )


def load_models(path: Path, plugins: Sequence[str] = (), preload: bool = False) -> ModelBundle:
    """Return the models of the run directory or the exported file at `path`, and trust the classes of `plugins`.

    With `preload`, the result reads no further file, so it can be pickled and can outlive `path`. A damaged file of a
    run then raises only for the models that need it.
    """
    index = read_index(path)
    with translate_format_errors(_get_index_location(path), REBUILD_HINT):
        metadata = decode_index(index)
        loader = _FitLoader(path, plugins, index, metadata.schema)
        load_split = _make_split_loader(path) if preload else partial(read_split, path)
        models = ModelBundle(metadata, loader.load_fit, load_split, loader.load_plain_fit)
        if preload:
            for name in models.list_fit_names(models.model_ids):
                with suppress(InputError) if path.is_dir() else nullcontext():
                    models.get_scorer(name)
        return models


def read_index(path: Path) -> StoredIndex:
    """Return the index of the run directory or the exported file at `path`. No estimator is loaded."""
    content = _read_index_json(path)
    with translate_format_errors(_get_index_location(path), REBUILD_HINT):
        if content["format"] < FIRST_UNMIGRATED_FORMAT:
            content = migrations.migrate_index(content)
        return msgspec.convert(content, StoredIndex)


def read_split(path: Path) -> Split | None:
    """Return the split of the run directory or the exported file at `path`, or None if it has none.

    Formats 1 and 2 stored none.
    """
    if not path.is_dir():
        content = _read_archive_json(path, SPLIT_FILE)
    elif (path / SPLIT_FILE).exists():
        content = read_json(path / SPLIT_FILE, RESTORE_HINT)
    else:
        content = None
    if content is None:
        return None
    with translate_format_errors(path / SPLIT_FILE if path.is_dir() else path, RESTORE_HINT):
        return decode_split(msgspec.convert(content, StoredSplit))


def _make_split_loader(path: Path) -> Callable[[], Split | None]:
    """Return a function that repeats the outcome of `read_split` for `path`, without reading a file."""
    try:
        return partial(_get_or_raise, read_split(path))
    except InputError as error:
        # The copy has no traceback, which cannot be pickled.
        return partial(_get_or_raise, InputError(str(error)))


def _get_or_raise(result: Split | InputError | None) -> Split | None:
    if isinstance(result, InputError):
        raise InputError(str(result))
    return result


def _dump_fits(models: ModelBundle, names: Sequence[str]) -> bytes:
    """Return a skops file that holds the fits of `models` that have `names`, by file stem."""
    scorers = {get_file_stem(name): models.get_scorer(name) for name in names}
    stored_fits = {stem: fit.stored for stem, fit in scorers.items() if isinstance(fit, PlainFit)}
    if len(stored_fits) == len(scorers):
        return skops_archive.write_dictionary(stored_fits)
    from mogecash.storage import fit_files

    return fit_files.dump_fits({get_file_stem(name): models.get_estimator(name) for name in names})


class _FitLoader:
    """Loads the fits at `path`, and checks that they still give the probe scores in `index`.

    An exported file holds all its fits together. A run directory's are read on demand. Each file is read once.
    """

    def __init__(self, path: Path, plugins: Sequence[str], index: StoredIndex, schema: Schema) -> None:
        self._path = path
        self._is_exported = not path.is_dir()
        self._plugins = plugins
        self._index = index
        self._schema = schema
        self._contents: dict[Path, bytes] = {}
        self._archives: dict[Path, skops_archive.SkopsValue | None] = {}
        self._estimators: dict[Path, Any] = {}
        if self._is_exported and not self._read_archive(path):
            self._read_estimators(path)  # A file with an untrusted type is refused at once.

    def load_plain_fit(self, name: str) -> PlainFit | None:
        """Return the fit called `name` as plain arrays, or None if `load_fit` must load it or report its damage."""
        stored = self._read_archive(self._get_fit_path(name))
        if not stored:
            return None
        try:
            fit = decode_plain_fit(stored.get_item(get_file_stem(name)) if self._is_exported else stored)
        except Exception:  # Damage, or another release of a library, can change any attribute.
            return None
        return fit if fit and self._has_saved_scores(fit, name) else None

    def load_fit(self, name: str) -> "FoldEnsemble":
        """Return the fit called `name`. Raise InputError if it is damaged or its scores have changed."""
        from mogecash.models.fit import FoldEnsemble

        path = self._get_fit_path(name)
        fit = self._read_estimators(path)
        if self._is_exported:
            fit = fit.get(get_file_stem(name)) if isinstance(fit, dict) else None
        if isinstance(fit, FoldEnsemble) and self._has_saved_scores(fit, name):
            return fit
        changes = self._describe_library_changes()
        state = f"no longer gives its saved scores ({changes})" if changes else "is damaged"
        raise InputError(
            f"{path} {state}. Fit it again from its recorded configuration: mogecash refit {self._path} --data FILE"
        )

    def _get_fit_path(self, name: str) -> Path:
        if self._is_exported:
            return self._path
        return self._path / MODELS_DIRECTORY / f"{get_file_stem(name)}.skops"

    def _read_content(self, path: Path) -> bytes:
        """Return the skops file `path` in the current format. It is empty if it cannot be read."""
        if path not in self._contents:
            try:
                content = path.read_bytes()
                if self._index.format_version < FIRST_UNMIGRATED_FORMAT:
                    content = migrations.migrate_fits(content)
            except (OSError, BadZipFile, LookupError, ValueError, AttributeError):
                content = b""
            self._contents[path] = content
        return self._contents[path]

    def _read_archive(self, path: Path) -> skops_archive.SkopsValue | None:
        if path not in self._archives:
            try:
                self._archives[path] = skops_archive.read_archive(self._read_content(path))
            except Exception:  # Damage can fail anywhere in zipfile or json.
                self._archives[path] = None
        return self._archives[path]

    def _read_estimators(self, path: Path) -> Any:
        from mogecash.storage import fit_files

        if path not in self._estimators:
            self._estimators[path] = fit_files.load_fits(self._read_content(path), path, self._plugins)
        return self._estimators[path]

    def _has_saved_scores(self, fit: AnyFit, name: str) -> bool:
        try:
            scores = fit.predict_scores(_build_probe_rows(self._schema))
            return np.allclose(
                scores, self._index.probe_scores[name], rtol=_PROBE_TOLERANCE, atol=_PROBE_TOLERANCE
            )
        except Exception:  # An estimator from another release can fail in any way.
            return False

    def _describe_library_changes(self) -> str:
        saved_versions = self._index.library_versions
        return "; ".join(
            f"{library} was {saved_versions.get(library)} and is now {version}"
            for library, version in get_library_versions().items()
            if saved_versions.get(library) != version
        )


def _get_index_location(path: Path) -> Path:
    """Return the file to name in an error about the index of the run directory or exported file at `path`."""
    return path / MODELS_DIRECTORY / INDEX_FILE if path.is_dir() else path


def _read_index_json(path: Path) -> JsonObject:
    if not path.exists():
        raise InputError(f"{path} does not exist. Give a run directory or an exported model.")
    if path.is_dir():
        index_path = find_index_path(path)
        if not index_path.exists():
            _ = RunDirectory(
                path
            ).front  # Raises a more specific error if this is no run, or an unfinished one.
        return read_json(index_path, REBUILD_HINT)
    content = _read_archive_json(path, INDEX_FILE)
    if content is None:
        raise InputError(f"{path} is damaged or is no exported model. Write it again with `mogecash export`.")
    check_format(content, path)
    return content


def _read_archive_json(path: Path, member_name: str) -> Any:
    """Return the JSON value in the member `member_name` of the zip file `path`, or None if it cannot be read."""
    with suppress(BadZipFile, KeyError, ValueError), ZipFile(path) as archive:
        return json.loads(archive.read(member_name))
    return None


def _build_probe_rows(schema: Schema) -> Floats:
    """Return synthetic rows for `schema`, of every order of magnitude, whose scores reveal a changed model."""
    row_indices, column_indices = np.ogrid[:_PROBE_ROW_COUNT, : len(schema.names)]
    scrambled_indices = row_indices * 7 + column_indices * 3 + row_indices * column_indices % 5
    value_counts = np.where(row_indices % 2, len(_PROBE_VALUES), _SMALL_PROBE_VALUE_COUNT)
    numbers = _PROBE_VALUES[scrambled_indices % value_counts]
    category_counts = np.array([len(levels or ()) for levels in schema.categories])
    category_codes = scrambled_indices % np.maximum(category_counts, 1)
    return np.where(category_counts > 0, category_codes, numbers).astype(np.float32)
