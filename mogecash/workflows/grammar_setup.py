"""Chooses the grammar of a run, and checks it against the problem before the search starts."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from mogecash.config.run_config import RunConfig
from mogecash.data.table import Table
from mogecash.evaluation.problem import Problem
from mogecash.evolution.breeding import OffspringGenerator
from mogecash.examples import GRAMMAR_DIRECTORY
from mogecash.grammar import Grammar, parse_grammar, read_grammar
from mogecash.search.decoder import Decoder
from mogecash.search.user_input import format_model_grammar, parse_model, parse_start_genomes
from mogecash.storage.run_directory import GRAMMAR_FILE, RunDirectory
from mogecash.utils.errors import InputError


def choose_grammar(
    grammar_path: Path | None, config: RunConfig, table: Table, previous_run: RunDirectory | None
) -> Grammar:
    """Return the grammar for `table`: that in `grammar_path`, else that of `previous_run`, else that of `config`."""
    if config.is_baseline and grammar_path:
        raise InputError(f"--method {config.method} is a fixed set of models. Leave out --grammar.")
    if config.configuration:
        if grammar_path:
            raise InputError("--configuration is the one model to fit. Leave out --grammar.")
        return parse_grammar(format_model_grammar(config.configuration), "--configuration")
    grammar = read_grammar(grammar_path or _find_default_grammar(config, previous_run), len(table.names) - 1)
    if previous_run and grammar.digest != previous_run.metadata.grammar_digest:
        raise InputError(
            f"{previous_run.path} cannot be resumed: the grammar's rules differ from those that it began with, "
            f"in {previous_run.path / GRAMMAR_FILE}. Undo the edit, or choose another --out."
        )
    return grammar


def adapt_problem_to_grammar(problem: Problem, grammar: Grammar) -> Problem:
    """Return `problem` with group thresholds only if `grammar` allows them, and with notes on unusable steps.

    Raise InputError if `grammar` yields no valid model, or if a genome of `--start` is invalid.
    """
    config = problem.config
    decoder = Decoder(grammar, problem)
    rng = np.random.default_rng(0)
    sampled_genomes = decoder.survey_grammar(rng)
    if not sampled_genomes and decoder.first_error:
        raise decoder.first_error
    if config.configuration:
        threshold_grids = [parse_model(config.configuration)[1]]
    else:
        threshold_grids = [genome.threshold_grid for genome in sampled_genomes]
    _check_start_genomes(decoder, OffspringGenerator(grammar, config.evolution, rng), config)
    allows_shifts = any(any(grid.shifts) for grid in threshold_grids)
    return replace(
        problem,
        has_group_thresholds=problem.has_group_thresholds and allows_shifts,
        notes=problem.notes + _describe_excluded_steps(decoder),
    )


def _find_default_grammar(config: RunConfig, previous_run: RunDirectory | None) -> Path:
    if previous_run and (previous_run.path / GRAMMAR_FILE).exists():
        return previous_run.path / GRAMMAR_FILE
    if config.is_baseline:
        return GRAMMAR_DIRECTORY / f"baselines/{config.method}.bnf"
    return GRAMMAR_DIRECTORY / f"{config.preset or 'cash'}.bnf"


def _check_start_genomes(
    decoder: Decoder, offspring_generator: OffspringGenerator, config: RunConfig
) -> None:
    for genome in parse_start_genomes(decoder, config.start):
        if not offspring_generator.create_individual(genome, "").derivation:
            raise InputError(
                "--start has a genome that is deeper than --ge depth. Remove it, or raise the depth."
            )


def _describe_excluded_steps(decoder: Decoder) -> tuple[str, ...]:
    """Return a note for each reason for which `decoder` has excluded steps."""
    step_names_by_reason: dict[str, list[str]] = {}
    for step_name, reason in decoder.excluded_steps.items():
        step_names_by_reason.setdefault(reason, []).append(step_name)
    return tuple(
        f"Left out, since {reason}: {', '.join(sorted(step_names))}."
        for reason, step_names in step_names_by_reason.items()
    )
