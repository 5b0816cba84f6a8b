"""The individuals and the generations of a run as tables, for `mogecash history`."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Iterator
from statistics import fmean
from typing import Any

import msgspec

from mogecash.storage.front import DECIMALS, ParetoFront
from mogecash.storage.journal import JOURNAL_FILE, iter_lines
from mogecash.storage.journal_schema import EvaluationEvent, GenerationEvent, ProgressEvent, StoredIndividual
from mogecash.storage.run_directory import RunDirectory
from mogecash.utils.errors import InputError
from mogecash.utils.text import escape_control_characters

Row = dict[str, Any]
Rows = list[Row]
_STATES_WITH_COLUMNS = (
    "invalid",
    "over budget",
    "screened out",
    "fitted",
)  # The rest are counted as "other".


def tabulate_individuals(run: RunDirectory) -> Rows:
    """Return one row for each individual of `run`."""
    objectives = run.front.objectives
    model_ids = defaultdict(list)
    for model in run.front.models:
        for individual_id in model.individual_ids:
            model_ids[individual_id].append(model.id)
    rows = []
    for event in _read_generations(run):
        survivor_ids = {survivor.id for survivor in event.population}
        for individual in event.individuals:
            row = {"generation": event.generation, **_describe_individual(individual)}
            row["survived"] = individual.id in survivor_ids
            row["models"] = " ".join(model_ids[individual.id])
            row.update(zip(objectives, individual.objective_values or [None] * len(objectives), strict=True))
            rows.append(row)
    return rows


def tabulate_generations(run: RunDirectory) -> Rows:
    """Return one row for each generation of `run`."""
    progress_by_generation = run.read_progress()
    rows = []
    for event in _read_generations(run):
        row = _summarize_individuals(event) | _summarize_population(event, run.front)
        progress = progress_by_generation.get(event.generation)
        row["hypervolume"] = progress.hypervolume if progress else None
        row["seconds"] = progress.seconds if progress else None
        rows.append(row)
    return rows


def iter_evaluations_by_generation(run: RunDirectory) -> Iterator[tuple[int, list[EvaluationEvent]]]:
    """Yield the generation of each progress event of `run`, with the evaluations logged since the previous one."""
    path = run.path / JOURNAL_FILE
    lines_by_tag = [iter_lines(path, tag, skip_candidates=False) for tag in ("evaluation", "progress")]
    evaluations: list[EvaluationEvent] = []
    for _, content in heapq.merge(*lines_by_tag):  # In the order of their line numbers.
        event = msgspec.convert(content, EvaluationEvent | ProgressEvent)
        if isinstance(event, EvaluationEvent):
            evaluations.append(event)
        else:
            yield event.generation, evaluations
            evaluations = []


def _describe_individual(individual: StoredIndividual) -> Row:
    return {
        "id": individual.id,
        "genome": individual.genome,
        "parents": " ".join(map(str, individual.parent_ids)),
        "operator": individual.operator,
        "depth": individual.depth,
        "used_codons": individual.used_codon_count,
        "learner": individual.learner,
        "configuration": escape_control_characters(individual.configuration or ""),
        "fate": individual.state,
        "measured_on": individual.evaluation_split,
    }


def _summarize_individuals(event: GenerationEvent) -> Row:
    row: Row = {"generation": event.generation, "individuals": len(event.individuals)}
    state_counts = Counter(individual.state for individual in event.individuals)
    for state in _STATES_WITH_COLUMNS:
        row[state.replace(" ", "_")] = state_counts.pop(state, 0)
    row["other"] = state_counts.total()
    valid_individuals = [individual for individual in event.individuals if individual.depth]
    row["mean_depth"] = _compute_mean([individual.depth for individual in valid_individuals])
    row["mean_used_codons"] = _compute_mean([individual.used_codon_count for individual in valid_individuals])
    row["learners"] = len({individual.learner for individual in valid_individuals})
    return row


def _summarize_population(event: GenerationEvent, front: ParetoFront) -> Row:
    row: Row = {"population": len(event.population)}
    for index, name in enumerate(front.objectives):
        values = [survivor.objective_values[index] for survivor in event.population]
        select_best = max if front.registry[name].greater_is_better else min
        row[f"best_{name}"] = select_best(values, default=None)
        row[f"mean_{name}"] = _compute_mean(values)
    return row


def _compute_mean(values: list[Any]) -> float | None:
    return round(fmean(values), DECIMALS) if values else None


def _read_generations(run: RunDirectory) -> list[GenerationEvent]:
    # A resumed run logs its unfinished generation again, and the later event counts.
    events = {event.generation: event for event in run.read_events(GenerationEvent)}
    if not events:
        raise InputError(
            f"{run.path} has no individuals: it is from an earlier release, or evaluated one --configuration. "
            "Run a search to get a history."
        )
    return list(events.values())
