"""`mogecash grammar`: look at a grammar before searching it."""

import math
import re
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
import numpy as np

from mogecash.cli import options
from mogecash.grammar import Grammar, collect_step_names, count_derivations, map_genome, read_grammar
from mogecash.grammar.limits import MAX_CODONS, MAX_DEPTH, MAX_PHENOTYPE_LENGTH
from mogecash.grammar.mapping import grow_derivation
from mogecash.grammar.terminals import TABLE_TERMINALS
from mogecash.report.progress import ProgressDisplay
from mogecash.storage.run_directory import GRAMMAR_FILE, RunDirectory
from mogecash.storage.run_directory import TERMINALS_FILE as TERMINALS_FILE
from mogecash.utils.errors import InputError
from mogecash.utils.text import escape_control_characters

if TYPE_CHECKING:
    from mogecash.evaluation.cross_validator import CrossValidator

_GRAMMAR_OPTIONS = options.combine_decorators(
    click.argument("file", type=options.PATH),
    options.add_table_options(required=False),
    options.add_config_options(*options.ROLE_OPTIONS),
)


@click.group()
def grammar() -> None:
    """Check a grammar, or see what it yields."""


@grammar.command(short_help="Report the size of the space, and try every alternative.")
@_GRAMMAR_OPTIONS
@options.plugins
def check(file: Path, plugins: tuple[str, ...], **table_options: Any) -> None:
    """Report the size of the space of the grammar FILE, and fit, save and reload every alternative on a few rows.

    A grammar that names columns needs --data. The other options then read that table as `run` does.
    """
    from mogecash.workflows.grammar_faults import find_grammar_faults

    loaded_grammar, sample_rows = _load_grammar(file, plugins=plugins, **table_options)
    size = count_derivations(loaded_grammar)
    click.echo(f"Configurations: {'unlimited' if size == math.inf else f'{size:,}'}")
    click.echo(f"Steps: {', '.join(sorted(collect_step_names(loaded_grammar))) or 'none'}")
    unreached_names = [
        rule.name
        for index, rule in enumerate(loaded_grammar.rules)
        if index not in loaded_grammar.derivation_counts and rule.name not in TABLE_TERMINALS
    ]
    if unreached_names:
        click.echo(
            escape_control_characters(
                f"Never reached from {loaded_grammar.rules[0].name}: {', '.join(unreached_names)}"
            )
        )
    with ProgressDisplay("Trying each alternative"):
        faults, trial_count = find_grammar_faults(loaded_grammar, plugins, sample_rows)
    if faults:
        lines = [
            f"{loaded_grammar.format_location(offset)}: {escape_control_characters(cause)}"
            for offset, cause in sorted(faults.items())
        ]
        noun = "fault" if len(lines) == 1 else "faults"
        raise InputError("\n".join([f"The grammar has {len(lines)} {noun}.", *lines]))
    click.echo(
        f"No faults in {trial_count:,} trial fits, which use every alternative and both ends of each range."
    )


@grammar.command()
@_GRAMMAR_OPTIONS
@click.option(
    "--count",
    metavar="N",
    type=click.IntRange(min=0),
    default=10,
    show_default=True,
    help="How many to print.",
)
@click.option(
    "--seed", metavar="N", type=click.IntRange(min=0), default=0, show_default=True, help="Seed of the draws."
)
def sample(file: Path, count: int, seed: int, **table_options: Any) -> None:
    """Print random phenotypes of the grammar FILE, one on each line."""
    loaded_grammar = _load_stored_or_given_grammar(file, **table_options)
    rng = np.random.default_rng(seed)
    for _ in range(count):
        click.echo(escape_control_characters(grow_derivation(loaded_grammar, rng).phenotype))


@grammar.command("map")
@_GRAMMAR_OPTIONS
@click.argument("codons", nargs=-1, required=True)
@click.option(
    "--wraps",
    metavar="N",
    type=click.IntRange(min=0),
    default=0,
    show_default=True,
    help="Extra passes over the codons.",
)
def map_codons(file: Path, codons: tuple[str, ...], wraps: int, **table_options: Any) -> None:
    """Print the phenotype of a genome, given as 3 14 15 or as 3,14,15. FILE may be a run directory."""
    words = re.findall(r"[^\s,()\[\]]+", " ".join(codons))
    for word in words:
        if not re.fullmatch(r"[0-9]{1,20}", word):
            raise InputError(f"{word[:40]!r} is not a codon. Give whole numbers from 0 up, such as 3 14 15.")
    loaded_grammar = _load_stored_or_given_grammar(file, **table_options)
    derivation = map_genome(loaded_grammar, [int(word) for word in words], wraps)
    if not derivation:
        raise InputError(
            f"The genome is invalid: its codons run out, or it passes {MAX_DEPTH} levels, "
            f"{MAX_CODONS:,} codons or {MAX_PHENOTYPE_LENGTH:,} characters. Give more codons, or raise --wraps."
        )
    click.echo(escape_control_characters(derivation.phenotype))
    click.echo(f"Codons used: {len(derivation.genome)}. Depth: {derivation.depth}.", err=True)


def _load_stored_or_given_grammar(path: Path, **table_options: Any) -> Grammar:
    """Return the grammar at `path`. That of a run directory has its terminals as the search had them."""
    run_directory = path.parent if path.name == GRAMMAR_FILE else path
    if (run_directory / TERMINALS_FILE).exists():
        return RunDirectory(run_directory).grammar
    return _load_grammar(path, **table_options)[0]


def _load_grammar(
    path: Path, data: Path | None, header: bool | None, sheet: str | None, **config_values: Any
) -> tuple[Grammar, "CrossValidator | None"]:
    """Return the grammar at `path`. With `data`, fill in its terminals as a run would, and also return some rows."""
    if data is None:
        return read_grammar(path), None
    from mogecash.config.builder import resolve_config
    from mogecash.data.reading import read_table
    from mogecash.evaluation.dry_run import subsample_rows
    from mogecash.workflows.problem_setup import fill_terminals, prepare_problem

    table = read_table(data, header, sheet)
    unfilled_grammar = read_grammar(path, len(table.names) - 1)
    config = resolve_config(options.select_given_options(config_values))
    problem = prepare_problem(table, config, grammar=unfilled_grammar)
    return fill_terminals(unfilled_grammar, problem), subsample_rows(problem.cross_validator)
