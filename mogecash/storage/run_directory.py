"""Reads a run directory. docs/run-directory.md gives the format."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import msgspec

from mogecash.config.run_config import RunConfig
from mogecash.grammar import Grammar, parse_grammar, read_grammar
from mogecash.storage import migrations
from mogecash.storage.files import FIRST_UNMIGRATED_FORMAT, JsonObject, read_json, translate_format_errors
from mogecash.storage.front import ParetoFront, decode_front
from mogecash.storage.front_schema import StoredFront
from mogecash.storage.journal import Event, read_events
from mogecash.storage.journal_schema import ProgressEvent
from mogecash.storage.run_schema import RunMetadata, StoredRun, decode_run
from mogecash.storage.terminals_schema import StoredTerminals, decode_table_column
from mogecash.utils.errors import InputError, NoModelError

METADATA_FILE = "run.json"
GRAMMAR_FILE = "grammar.bnf"
SPLIT_FILE = "split.json"
TERMINALS_FILE = "terminals.json"
START_FILE = "start.txt"
FRONT_CSV_FILE = "front.csv"
FRONT_JSON_FILE = "front.json"
MODELS_DIRECTORY = "models"

# How the message about a damaged file ends.
RESTORE_HINT = "Restore it from a copy, or start a new run."
REBUILD_HINT = "Repeat the run's command with --resume to write it again."


@dataclass(frozen=True)
class RunDirectory:
    """A reader of the run directory at `path`. `metadata` and `front` are read once, on first use."""

    path: Path

    @cached_property
    def metadata(self) -> RunMetadata:
        """The content of run.json."""
        with translate_format_errors(self.path / METADATA_FILE, RESTORE_HINT):
            return decode_run(msgspec.convert(self._read_metadata_json(), StoredRun))

    @property
    def config(self) -> RunConfig:
        """The options of the run."""
        return self.metadata.config

    @property
    def is_finished(self) -> bool:
        """Whether the search ended without an interruption."""
        return self.metadata.stop_reason not in (None, "interrupted")

    @property
    def has_history(self) -> bool:
        """Whether the journal records individuals, which it does from format 3."""
        return self.metadata.format_version >= FIRST_UNMIGRATED_FORMAT

    @property
    def has_front(self) -> bool:
        """Whether a front has been published."""
        return (self.path / FRONT_JSON_FILE).exists()

    @cached_property
    def front(self) -> ParetoFront:
        """The content of front.json. Raises NoModelError if the run has failed or has no front yet."""
        if self.metadata.failure is not None and not self.has_front:
            raise NoModelError(f"{self.path} ended with no model. {self.metadata.failure}")
        if not self.is_finished and not self.has_front:
            raise NoModelError(f"{self.path} has no front yet. Finish it: repeat its command with --resume.")
        path = self.path / FRONT_JSON_FILE
        with translate_format_errors(path, REBUILD_HINT):
            content = read_json(path, REBUILD_HINT)
            if content["format"] < FIRST_UNMIGRATED_FORMAT:
                content = migrations.migrate_front(content, self.metadata)
            return decode_front(msgspec.convert(content, StoredFront), self.config.metrics)

    @property
    def grammar(self) -> Grammar:
        """The grammar, with the terminals that the table supplied to the search."""
        grammar_path = self.path / GRAMMAR_FILE
        # Only the text is needed here, so any column count will do.
        text = read_grammar(grammar_path, 1).text
        if self.metadata.format_version < FIRST_UNMIGRATED_FORMAT:
            return read_grammar(grammar_path)
        terminals_path = self.path / TERMINALS_FILE
        with translate_format_errors(terminals_path, REBUILD_HINT):
            terminals = msgspec.convert(read_json(terminals_path, REBUILD_HINT), StoredTerminals)
            columns = [decode_table_column(column) for column in terminals.columns]
            return parse_grammar(text, str(grammar_path), terminals.column_count, columns)

    def read_events(self, event_type: type[Event], skip_candidates: bool = False) -> Iterator[Event]:
        """Yield the journal's events of `event_type`. `skip_candidates` makes evaluations quick to read."""
        return read_events(self.path, event_type, skip_candidates)

    def read_progress(self) -> dict[int, ProgressEvent]:
        """Return the progress by generation. If a resumed run logged a generation again, the later event counts."""
        return {event.generation: event for event in self.read_events(ProgressEvent)}

    def _read_metadata_json(self) -> JsonObject:
        path = self.path / METADATA_FILE
        if not path.exists():
            raise InputError(
                f"{self.path} is not a run directory: it has no {METADATA_FILE}. Give the --out of a run."
            )
        content = read_json(path, RESTORE_HINT)
        return content if content["format"] >= FIRST_UNMIGRATED_FORMAT else migrations.migrate_run(content)
