"""The schema of journal.jsonl. Each line is one event, whose first key is "event"."""

from typing import Any, Literal

from msgspec import Struct, field

from mogecash.storage.files import Number


class JournalEvent(Struct, frozen=True, tag_field="event"):
    """The base class of events. A subclass's tag is its value of the key "event"."""


class StartEvent(JournalEvent, frozen=True, tag="start"):
    """A search began, or was resumed, `seconds` after its command."""

    seconds: float


class StoredCandidate(Struct, frozen=True, array_like=True):
    """A decision rule and its objective values. Any lexicase errors follow these items in the same array."""

    threshold: float
    offsets: tuple[float, ...]
    rate: Number | None
    shift: Number
    fairness_constraint: str
    objective_values: tuple[Number, ...]


class StoredCandidateGroup(Struct, frozen=True, array_like=True):
    """The candidates that share one score."""

    members: tuple[tuple[str, Number], ...]  # The name and the weight of each fit.
    candidates: list[list[Any]]  # The items of a StoredCandidate, then its lexicase errors.


class EvaluationEvent(JournalEvent, frozen=True, kw_only=True, tag="evaluation"):
    """The stored form of an Evaluation."""

    stage: Literal["screen", "fit", "sweep", "refit", "final"]
    name: str
    threshold_grid_key: str = field(default="", name="rules")
    status: Literal["ok", "failed", "timeout", "crashed"]
    message: str = ""
    seconds: float = 0.0
    # This field must stay last, so that a reader can skip it.
    candidate_groups: tuple[StoredCandidateGroup, ...] = field(default=(), name="candidates")


class BatchEvent(JournalEvent, frozen=True, kw_only=True, omit_defaults=True, tag="batch"):
    """Tasks that were submitted together at `priority`, in order. The two times are the search thread's CPU time."""

    submit_time: float = field(name="submitted")
    await_time: float = field(name="awaited")
    task_seconds: tuple[float, ...] = field(name="seconds")
    priority: int = 0
    # For each task, if any is a full fit: its estimated seconds, and the part of `task_seconds` in each fold.
    fit_costs: tuple[float, ...] = field(default=(), name="costs")
    fold_seconds: tuple[tuple[float, ...], ...] = field(default=(), name="folds")
    # For a batch of final fits, how long the run waited for it.
    final_wait_seconds: float | None = field(default=None, name="final")


class StoredIndividual(Struct, frozen=True, kw_only=True):
    """An individual and its result. The fields that need a derivation are None for an invalid genome."""

    id: int
    genome: str
    parent_ids: tuple[int, ...] = field(name="parents")
    operator: str
    depth: int | None
    used_codon_count: int | None = field(name="used_codons")
    learner: str | None
    configuration: str | None
    state: str = field(name="fate")
    evaluation_split: str = field(name="measured_on")
    objective_values: tuple[Number, ...] | None = field(name="values")


class StoredSurvivor(Struct, frozen=True, array_like=True):
    """A member of the population after selection."""

    id: int
    objective_values: tuple[Number, ...]


class GenerationEvent(JournalEvent, frozen=True, kw_only=True, tag="generation"):
    """The individuals of a generation, and the population after it."""

    individuals: tuple[StoredIndividual, ...]
    population: tuple[StoredSurvivor, ...]
    generation: int


class ProgressEvent(JournalEvent, frozen=True, kw_only=True, tag="progress"):
    """The totals of the search after a generation."""

    generation: int
    fit_count: int = field(default=0, name="fits")
    screened_count: int = field(default=0, name="screened")
    ensemble_count: int = field(default=0, name="averages")
    failure_count: int = field(default=0, name="failed")
    hypervolume: float
    best_value: float | None = field(name="best")  # Of the primary objective.
    seconds: float


class EndEvent(JournalEvent, frozen=True, kw_only=True, tag="end"):
    """The search stopped."""

    stop_reason: str = field(name="reason")
    generation: int
    seconds: float
