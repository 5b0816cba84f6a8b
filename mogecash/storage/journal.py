"""The append-only log of a search. Given an earlier run's journal, a search replays that run without fitting."""

import hashlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import TypeVar

import msgspec
import numpy as np

from mogecash.storage.files import JsonObject, to_json_object
from mogecash.storage.journal_schema import EvaluationEvent, GenerationEvent, JournalEvent, ProgressEvent
from mogecash.utils.errors import InputError
from mogecash.utils.typing import Floats

JOURNAL_FILE = "journal.jsonl"
SCORES_DIRECTORY = "scores"
_SCORE_DTYPE = np.dtype("<f4")
_LINE_PREFIX = b'{"event": '
_CANDIDATES_KEY = b', "candidates": '

Event = TypeVar("Event", bound=JournalEvent)


def read_events(
    run_directory: Path, event_type: type[Event], skip_candidates: bool = False
) -> Iterator[Event]:
    """Yield the events of `event_type` in the journal of `run_directory`, in order.

    `skip_candidates` omits the candidates of evaluations, which are most of the journal and slow to parse.
    """
    path = run_directory / JOURNAL_FILE
    tag = str(event_type.__struct_config__.tag)
    for line_number, content in iter_lines(path, tag, skip_candidates):
        try:
            yield msgspec.convert(content, event_type)
        except msgspec.ValidationError:
            raise _make_damaged_line_error(path, line_number) from None


def get_file_stem(fit_name: object) -> str:
    """Return the stem of the files that belong to the fit whose text is `str(fit_name)`."""
    return hashlib.sha256(str(fit_name).encode()).hexdigest()[:16]


class Journal:
    """The writer of the journal and the out-of-fold scores in `run_directory`. Each fit has `row_count` scores.

    Scores are saved before the event that needs them, so a kill at any moment loses only unfinished work.
    """

    def __init__(self, run_directory: Path, row_count: int) -> None:
        self._path = run_directory / JOURNAL_FILE
        self._scores_directory = run_directory / SCORES_DIRECTORY
        self._row_count = row_count
        self._scores_directory.mkdir(exist_ok=True)
        self._previous_evaluations: dict[tuple[str, str, str], EvaluationEvent] = {
            (event.stage, event.name, event.threshold_grid_key): event
            for event in read_events(run_directory, EvaluationEvent)
        }
        # A replay completes these generations again, and they must not be logged twice.
        self._generations_to_replay = sum(1 for _ in read_events(run_directory, ProgressEvent))
        self._truncate_incomplete_line()

    @property
    def is_replaying(self) -> bool:
        """Whether the search has yet to reach the last generation that an earlier run completed."""
        return self._generations_to_replay > 0

    def get_evaluation(self, key: tuple[str, str, str]) -> EvaluationEvent | None:
        """Return the evaluation that an earlier run logged under `key`, or None."""
        return self._previous_evaluations.get(key)

    def append_evaluation(self, event: EvaluationEvent) -> None:
        """Append `event`. A new evaluation ends the replay."""
        self._generations_to_replay = 0
        self.append_event(event)

    def append_generation(self, generation: GenerationEvent | None, progress: ProgressEvent) -> None:
        """Append a completed `generation`, if it has individuals, and its `progress`, unless it is a replay."""
        if self.is_replaying:
            self._generations_to_replay -= 1
            return
        if generation is not None:
            self.append_event(generation)
        self.append_event(progress)

    def append_event(self, event: JournalEvent) -> None:
        """Append `event` as one line."""
        with self._path.open("a", encoding="ascii") as file:
            file.write(json.dumps(to_json_object(event)) + "\n")

    def save_scores(self, fit_name: object, scores: Floats) -> None:
        """Store the out-of-fold `scores` of `fit_name`."""
        self._get_scores_path(fit_name).write_bytes(scores.astype(_SCORE_DTYPE).tobytes())

    def load_scores(self, fit_name: object) -> Floats | None:
        """Return the out-of-fold scores of `fit_name`, or None if their file is missing or incomplete."""
        path = self._get_scores_path(fit_name)
        if not path.exists() or path.stat().st_size != _SCORE_DTYPE.itemsize * self._row_count:
            return None
        return np.frombuffer(path.read_bytes(), _SCORE_DTYPE)

    def drop_scores(self, fit_name: object) -> None:
        """Delete the out-of-fold scores of `fit_name`."""
        self._get_scores_path(fit_name).unlink(missing_ok=True)

    def _get_scores_path(self, fit_name: object) -> Path:
        return self._scores_directory / f"{get_file_stem(fit_name)}.f32"

    def _truncate_incomplete_line(self) -> None:
        with self._path.open("a+b") as file:
            file.seek(0)
            file.truncate(file.read().rfind(b"\n") + 1)


def iter_lines(path: Path, tag: str, skip_candidates: bool) -> Iterator[tuple[int, JsonObject]]:
    """Yield the number and the content of each line of `path` whose event is one of `tags`."""
    if not path.exists():
        return
    prefix = _LINE_PREFIX + json.dumps(tag).encode()
    # A kill can leave an incomplete line after the last newline.
    complete_lines = path.read_bytes().split(b"\n")[:-1]
    for line_number, line in enumerate(complete_lines, 1):
        if not line.startswith(_LINE_PREFIX):
            raise _make_damaged_line_error(path, line_number)
        if line.startswith(prefix):
            try:
                content = json.loads(_strip_candidates(line) if skip_candidates else line)
            except ValueError:
                raise _make_damaged_line_error(path, line_number) from None
            yield line_number, content


def _strip_candidates(line: bytes) -> bytes:
    end = line.find(_CANDIDATES_KEY)
    return line if end < 0 else line[:end] + b"}"


def _make_damaged_line_error(path: Path, line_number: int) -> InputError:
    return InputError(f"Line {line_number} of {path} is damaged. Delete that line, and try again.")
