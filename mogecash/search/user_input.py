"""Models that the user wrote: the genomes of --start, and the one model of --configuration."""

import re
from collections.abc import Sequence

import numpy as np

from mogecash.evaluation.cost import estimate_cost
from mogecash.evaluation.equivalence import get_predict_time_params, strip_predict_time_params
from mogecash.evaluation.evaluator import EvaluationTask
from mogecash.evaluation.problem import Problem
from mogecash.evaluation.records import Candidate, EnsembleMembers
from mogecash.grammar import Configuration, Genome, find_nearest_genome, map_genome, parse_phenotype
from mogecash.grammar.inverse import encode_phenotype
from mogecash.grammar.phenotype import parse_average
from mogecash.models.rules import RULE_STEP, ThresholdGrid
from mogecash.search.decoder import Decoder
from mogecash.search.executor import CachedExecutor
from mogecash.utils.errors import InputError

_CODON_LIST_PATTERN = re.compile(r"[\s,()\[\]]*(?:[0-9]{1,20}\b[\s,()\[\]]*)+")
_MAX_QUOTED_LENGTH = 80


def parse_model(text: str) -> tuple[EnsembleMembers, ThresholdGrid]:
    """Return the fits and the one decision rule of `text`, a configuration as front.csv or a grammar prints it."""
    members, steps = parse_average(text) if text.lstrip().startswith("(") else ([], parse_phenotype(text))
    rule = steps[-1] if steps and steps[-1].name == RULE_STEP else None
    chain = Configuration(steps[:-1] if rule else steps)
    if bool(members) == bool(chain):
        raise InputError(
            f"--configuration is a chain of steps or an average of chains, and then at most a {RULE_STEP}."
        )
    grid = ThresholdGrid()
    if rule:
        grid = ThresholdGrid.from_allowed_values({name: [value] for name, value in rule.params})
    return tuple(members) or ((chain, 1.0),), grid


def format_model_grammar(text: str) -> str:
    """Return a grammar of just the fits of the model `text`, for its run directory."""
    members, _ = parse_model(text)
    escaped_fits = (str(fit).replace("\\", "\\\\").replace('"', '\\"') for fit, _ in members)
    rule = f" >> {RULE_STEP}(rate=<real 0.001..0.999 step 0.001>)"
    return "<model> ::= " + "\n          | ".join(f'"{fit}"{rule}' for fit in escaped_fits) + "\n"


def evaluate_model(
    text: str, problem: Problem, decoder: Decoder, executor: CachedExecutor
) -> Sequence[Candidate]:
    """Evaluate the model `text` for `problem` on `executor`. Return its candidate, or none if a fit fails."""
    members, grid = parse_model(text)
    _check_members(members, problem)
    if problem.is_rate_required:
        grid = decoder.restrict_to_rate(grid)
    is_ensemble = len(members) > 1
    tasks = [
        EvaluationTask(
            "fit",
            ((strip_predict_time_params(fit), 1.0),),
            ThresholdGrid() if is_ensemble else grid,
            tuple(get_predict_time_params(fit).values()),
            estimate_cost(fit, problem.cross_validator),
        )
        for fit, _ in members
    ]
    evaluations = executor.run_tasks(tasks)
    if not all(evaluation and evaluation.status == "ok" for evaluation in evaluations):
        return ()
    [evaluation] = (
        executor.run_tasks([EvaluationTask("sweep", members, grid)]) if is_ensemble else evaluations
    )
    return evaluation.candidates if evaluation else ()


def parse_start_genomes(decoder: Decoder, lines: Sequence[str]) -> list[Genome]:
    """Return a genome for each of `lines`, which holds codons or a configuration that `decoder`'s grammar yields."""
    genomes = []
    for line in lines:
        try:
            genome = _parse_genome(decoder, line)
            decoder.decode_genome(genome)
        except InputError as error:
            raise InputError(f"--start has {line[:_MAX_QUOTED_LENGTH]!r}. {error}") from None
        genomes.append(genome)
    return genomes


def _check_members(members: EnsembleMembers, problem: Problem) -> None:
    for fit, _ in members:
        if unsupported := problem.cross_validator.find_unsupported_step(fit):
            step_name, reason = unsupported
            raise InputError(f"--configuration cannot use {step_name}, since {reason}. Take that step out.")
    if len(members) > 1 and problem.objectives.get_metrics_by_input("model"):
        raise InputError(
            "An average is not searched with complexity as an objective. Leave that objective out."
        )


def _parse_genome(decoder: Decoder, line: str) -> Genome:
    grammar = decoder.grammar
    if _CODON_LIST_PATTERN.fullmatch(line):
        codons = tuple(map(int, re.findall("[0-9]+", line)))
        if not map_genome(grammar, codons):
            raise InputError(
                f"The genome has {len(codons)} codons, too few to complete the derivation. Give more."
            )
        return codons
    if genome := encode_phenotype(grammar, line):
        return genome
    steps = parse_phenotype(line)
    fit = Configuration(step for step in steps if step.name != RULE_STEP)
    for target in steps, parse_phenotype(f"{fit} >> {RULE_STEP}()"):
        genome = find_nearest_genome(grammar, target, np.random.default_rng(0))
        if genome and fit and decoder.decode_genome(genome).configuration == strip_predict_time_params(fit):
            return genome
    raise InputError(
        "The grammar does not yield just that. Give every parameter a value that the grammar allows."
    )
