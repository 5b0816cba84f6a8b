"""The results of evaluation: candidates, one record for each evaluation, and its conversion to a journal event."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal

import msgspec

from mogecash.grammar import Configuration, Step, parse_phenotype
from mogecash.models.rules import RULE_STEP, DecisionRule
from mogecash.storage.journal_schema import EvaluationEvent, StoredCandidate, StoredCandidateGroup

Stage = Literal["screen", "fit", "sweep", "refit", "final"]
Status = Literal["ok", "failed", "timeout", "crashed"]
EnsembleMembers = tuple[tuple[Configuration, float], ...]
"""The fits behind a score: each one's configuration without a rule, and its weight."""


@dataclass(frozen=True)
class Candidate:
    """One model: a weighted average of fits, a decision rule, and its validation value for each objective."""

    members: EnsembleMembers
    rule: DecisionRule
    objective_values: tuple[float, ...]
    lexicase_errors: tuple[float, ...] = ()  # Empty unless parents are selected by lexicase or FLEX.

    @property
    def configuration(self) -> str:
        """The text of the model, as `--configuration` accepts it."""
        rule_params = self.rule.get_params()
        if not rule_params:
            return format_members(self.members)
        return f"{format_members(self.members)} >> {Step(RULE_STEP, tuple(rule_params.items()))}"


@dataclass(frozen=True)
class Evaluation:
    """The result of a fit on a sample ("screen") or in full ("fit"), or of a threshold search alone ("sweep")."""

    stage: Stage
    name: str
    threshold_grid_key: str
    status: Status = "ok"
    message: str = ""
    seconds: float = 0.0
    candidates: tuple[Candidate, ...] = ()

    @property
    def key(self) -> tuple[str, str, str]:
        """What identifies this evaluation in the journal."""
        return self.stage, self.name, self.threshold_grid_key


def collect_configurations(candidates: Iterable[Candidate]) -> set[Configuration]:
    """Return the configurations of all the fits that `candidates` use."""
    # The many rules over one score share one tuple of members, which is slow to hash.
    distinct_members = {id(candidate.members): candidate.members for candidate in candidates}
    return {configuration for members in distinct_members.values() for configuration, _ in members}


def format_members(members: EnsembleMembers) -> str:
    """Return the text of the weighted average of `members`, or of its only member."""
    if len(members) == 1:
        return str(members[0][0])
    terms = [f"{weight:g} * [{configuration}]" for configuration, weight in members]
    return f"({' + '.join(terms)})"


def encode_evaluation(evaluation: Evaluation) -> EvaluationEvent:
    """Return the journal event for `evaluation`."""
    rows_by_members: dict[EnsembleMembers, list[list[Any]]] = {}
    for candidate in evaluation.candidates:
        rows_by_members.setdefault(candidate.members, []).append(_encode_candidate(candidate))
    candidate_groups = tuple(
        StoredCandidateGroup(tuple((str(configuration), weight) for configuration, weight in members), rows)
        for members, rows in rows_by_members.items()
    )
    return EvaluationEvent(
        stage=evaluation.stage,
        name=evaluation.name,
        threshold_grid_key=evaluation.threshold_grid_key,
        status=evaluation.status,
        message=evaluation.message,
        seconds=evaluation.seconds,
        candidate_groups=candidate_groups,
    )


def decode_evaluation(event: EvaluationEvent) -> Evaluation:
    """Return the Evaluation that `event` holds."""
    candidates: list[Candidate] = []
    for group in event.candidate_groups:
        members = tuple((parse_phenotype(name), weight) for name, weight in group.members)
        candidates += [_decode_candidate(members, row) for row in group.candidates]
    return Evaluation(
        stage=event.stage,
        name=event.name,
        threshold_grid_key=event.threshold_grid_key,
        status=event.status,
        message=event.message,
        seconds=event.seconds,
        candidates=tuple(candidates),
    )


def _encode_candidate(candidate: Candidate) -> list[Any]:
    rule = candidate.rule
    stored = StoredCandidate(
        threshold=rule.threshold,
        offsets=rule.offsets,
        rate=rule.rate,
        shift=rule.shift,
        fairness_constraint=rule.fairness_constraint,
        objective_values=candidate.objective_values,
    )
    return [*msgspec.structs.astuple(stored), *candidate.lexicase_errors]


def _decode_candidate(members: EnsembleMembers, row: list[Any]) -> Candidate:
    field_count = len(StoredCandidate.__struct_fields__)
    stored = msgspec.convert(row[:field_count], StoredCandidate)
    rule = DecisionRule(
        threshold=stored.threshold,
        offsets=stored.offsets,
        rate=stored.rate,
        shift=stored.shift,
        fairness_constraint=stored.fairness_constraint,
    )
    return Candidate(
        members=members,
        rule=rule,
        objective_values=stored.objective_values,
        lexicase_errors=tuple(row[field_count:]),
    )
