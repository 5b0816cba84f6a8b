"""Finds the alternatives of a grammar that cannot be fitted, saved and loaded, for `mogecash grammar check`."""

import math
import re
from collections.abc import Sequence

import numpy as np

from mogecash.evaluation.cross_validator import CrossValidator
from mogecash.evaluation.dry_run import try_configuration
from mogecash.grammar import Derivation, Grammar
from mogecash.grammar.phenotype import Call, Configuration, PhenotypeError, format_value, parse_calls
from mogecash.grammar.space import remove_alternatives, sample_covering_derivations
from mogecash.utils.errors import InputError


def find_grammar_faults(
    grammar: Grammar, plugins: Sequence[str], sample: CrossValidator | None
) -> tuple[dict[int, str], int]:
    """Return each fault's cause by the offset of its alternative in `grammar`, and the number of trial fits.

    The trials use the rows of `sample`, or synthetic rows if it is None, and may use the estimators in `plugins`.
    """
    faults: dict[int, str] = {}
    tried_phenotypes: set[str] = set()
    remaining_grammar: Grammar | None = grammar
    # A trial stops at its first fault, so what that hid is tried again without the faulty alternatives.
    while remaining_grammar:
        earlier_faults = dict(faults)
        for derivation in sample_covering_derivations(remaining_grammar, np.random.default_rng(0)):
            if derivation.phenotype in tried_phenotypes:
                continue
            tried_phenotypes.add(derivation.phenotype)
            fault = _find_derivation_fault(remaining_grammar, derivation, plugins, sample)
            if fault and fault[1] not in earlier_faults.values():
                faults.setdefault(*fault)
        remaining_grammar = remove_alternatives(grammar, faults) if faults != earlier_faults else None
    return faults, len(tried_phenotypes)


def _find_derivation_fault(
    grammar: Grammar, derivation: Derivation, plugins: Sequence[str], sample: CrossValidator | None
) -> tuple[int, str] | None:
    """Return the offset of the alternative that makes `derivation` fail, and the cause; None if it works."""
    try:
        calls = parse_calls(derivation.phenotype)
        try_configuration(Configuration(call.step for call in calls), plugins, sample)
    except PhenotypeError as error:
        cause = str(error)
        offset = min(error.offset, len(derivation.phenotype) - 1)
    except InputError as error:
        cause = str(error)
        offset = _find_blamed_offset(calls, derivation.phenotype, cause)
    else:
        return None
    enclosing_nodes = [node for node in derivation.nodes if node.start <= offset < node.stop]
    node = enclosing_nodes[-1] if enclosing_nodes else derivation.nodes[0]
    return grammar.rules[node.rule].offsets[node.choice], cause


def _find_blamed_offset(calls: Sequence[Call], phenotype: str, message: str) -> int:
    """Return the offset in `phenotype` of the value, parameter or step that `message` names first, or else -1."""
    # A step that is quoted in full names all its parameters, and so singles out none.
    for call in calls:
        message = message.replace(str(call.step), call.step.name)

    def find_mention(word: str) -> float:
        match = re.search(rf"(?<![\w.]){re.escape(word)}(?!\w|\.\d)", message)
        return match.start() if match else math.inf

    mentioned_calls = [call for call in calls if find_mention(call.step.name) < math.inf]
    mentioned_params = [
        (call, name, value)
        for call in mentioned_calls or calls
        for name, value in call.step.params
        if find_mention(name) < math.inf
    ]
    if not mentioned_params:
        step_matches = re.finditer(r"\b\w+(?=\s*\()", phenotype)  # This finds nested steps too.
        first_mention, offset = min((find_mention(match[0]), match.start()) for match in step_matches)
        return offset if first_mention < math.inf else -1
    call, name, value = min(mentioned_params, key=lambda param: find_mention(param[1]))
    span = call.spans[name]
    if find_mention(format_value(value)) == math.inf:
        return span.name_start
    return span.stop - len(phenotype[span.start : span.stop].lstrip())
