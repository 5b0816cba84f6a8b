"""Draws what a trial runs: a population, one learner of a shipped grammar, and a combination of options."""

import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from claims import generator
from claims.generator import Population, choose_item

GRAMMAR_DIRECTORY = Path(__file__).parents[2] / "grammars"
EQUIVALENCES = ("recoded_labels", "renamed_columns", "noise_column", "audit", "python")

_CUTOFF_STEP = "Cutoff(rate=<real 0.001..0.999 step 0.001>)"
_GRAMMAR_PROBABILITIES = {
    "cash": 0.5,
    "interpretable": 0.2,
    "paper": 0.14,
    "scorecard": 0.06,
    "rules": 0.04,
    "features": 0.06,
}
# For each grammar with several learners, the rule that chooses among them.
_LEARNER_RULES = {"cash": "<learner>", "interpretable": "<learner>", "paper": "<model>"}
_MONOTONE_LEARNERS = re.compile("boosted|Logistic|logistic|Ridge|Tree|tree|sparse|scorecard|rules")
_PERFORMANCE_OBJECTIVES = (
    ("accuracy",),
    ("accuracy",),
    ("balanced_accuracy",),
    ("f1",),
    ("precision", "recall"),
    ("cost",),
    ("auc",),
    ("ks",),
    ("average_precision",),
    ("log_loss",),
)
_FAIRNESS_OBJECTIVES = (
    "spd",
    "impact_ratio",
    "smd",
    "eod",
    "fpr_gap",
    "aod",
    "marginal",
    "subgroup",
    "subgroup_fp",
    "subgroup_fn",
)

# For each kind of trial of applicants, whether it has declined rows and whether it has estimated groups.
_APPLICANT_TRAITS = ((True, False), (False, True), (True, True))
_APPLICANT_ROW_FACTOR = 2  # Declined rows teach nothing, and a probability says less than a known group.


class Learner(NamedTuple):
    """A `name` for messages, and the text of a `grammar` that yields only this learner."""

    name: str
    grammar: str


@dataclass(frozen=True)
class Scenario:
    """The inputs of one trial. `options` are keyword arguments of `FairSearch`, with `protected` added."""

    population: Population
    row_count: int
    learner: Learner
    options: dict[str, Any]
    equivalence: str = "audit"

    def describe(self) -> dict[str, Any]:
        """Return the scenario as JSON-compatible data, without the traits that the population lacks."""
        return {
            "learner": self.learner.name,
            "row_count": self.row_count,
            "population": {name: value for name, value in vars(self.population).items() if value},
            "options": self.options,
            "equivalence": self.equivalence,
        }


def sample_scenario(seed: int, has_applicants: bool = False) -> Scenario:
    """Return the scenario of `seed`, which does not depend on the installed release.

    With `has_applicants`, its population has declined rows, estimated groups, or both.
    """
    rng = np.random.default_rng(seed)
    population = generator.sample_population(rng)
    if has_applicants:
        population = _add_applicant_traits(population, seed, rng)
    grammar_name = rng.choice(list(_GRAMMAR_PROBABILITIES), p=list(_GRAMMAR_PROBABILITIES.values()))
    learner = choose_item(list_learners(str(grammar_name)), rng)
    options = get_role_options(population) | _sample_options(population, learner, rng)
    if population.has_estimated_groups:
        options = _adapt_to_estimated_groups(options)
    options |= {"population": 3, "generations": 1, "front_size": 4, "random_state": seed}
    equivalence = EQUIVALENCES[seed % len(EQUIVALENCES)]
    if equivalence == "renamed_columns":
        # A fit's seed depends on its configuration's text, which names columns in this alternative.
        learner = learner._replace(grammar=re.sub(r"(?m)^\s*\| KeepColumns.*\n", "", learner.grammar))
    row_count = choose_item((1200, 1500, 2400), rng) * (_APPLICANT_ROW_FACTOR if has_applicants else 1)
    return Scenario(population, row_count, learner, options, equivalence)


def read_grammar(grammar_name: str) -> str:
    """Return the text of the shipped grammar `grammar_name`."""
    return (GRAMMAR_DIRECTORY / f"{grammar_name}.bnf").read_text(encoding="utf-8")


def list_learners(grammar_name: str) -> list[Learner]:
    """Return the shipped grammar `grammar_name` once for each alternative of its learner rule."""
    grammar = read_grammar(grammar_name)
    if grammar_name not in _LEARNER_RULES:
        return [Learner(grammar_name, grammar)]
    [rule] = re.finditer(rf"(?m)^{_LEARNER_RULES[grammar_name]} ::=(.*(?:\n +\|.*)*)", grammar)
    # paper.bnf has no Cutoff step, and without one a fit gives a single model and cannot take --rate.
    suffix = "" if "Cutoff(" in grammar else f" >> {_CUTOFF_STEP}"
    return [
        Learner(
            f"{grammar_name}: {alternative.partition('(')[0].strip()}",
            f"{grammar[: rule.start(1)]} {alternative.strip()}{suffix}{grammar[rule.end(1) :]}",
        )
        for alternative in rule[1].split("|")
    ]


def get_role_options(population: Population) -> dict[str, Any]:
    """Return the options that declare the special columns of `population`."""
    options = {"positive": population.labels[1], "protected": ["sex"]}
    if population.has_weights:
        options["weight"] = generator.WEIGHT
    if population.has_split_date:
        options["split_by"] = generator.SPLIT_DATE
    if population.incumbent_type:
        options["incumbent"] = generator.INCUMBENT
    if population.incumbent_type == "decision":
        options["positive_decision"] = 1
    if population.has_estimated_groups:
        options["group_probabilities"] = {generator.ESTIMATED_COLUMN: population.probability_columns}
    return options


def _add_applicant_traits(population: Population, seed: int, rng: np.random.Generator) -> Population:
    has_declined_rows, has_estimated_groups = _APPLICANT_TRAITS[seed % len(_APPLICANT_TRAITS)]
    return replace(
        population,
        has_declined_rows=has_declined_rows,
        has_estimated_groups=has_estimated_groups,
        incumbent_type=choose_item(("score", "score", "grade", "decision", None), rng),
    )


def _adapt_to_estimated_groups(options: dict[str, Any]) -> dict[str, Any]:
    """Return `options` with the estimated column protected, and without what needs each row's group."""
    column = generator.ESTIMATED_COLUMN
    options = options | {"protected": list(dict.fromkeys([*options["protected"], column]))}
    options.pop("intersections", None)
    if options["mode"] in ("aware", "inferred"):
        options["mode"] = "blind"
    if "reference" in options:
        options["reference"] = {column: generator.PROBABILITY_PREFIX + options["reference"][column]}
    return options


def _sample_options(population: Population, learner: Learner, rng: np.random.Generator) -> dict[str, Any]:
    options: dict[str, Any] = {
        "mode": choose_item(("blind", "blind", "neutral", "inferred", "aware", "aware"), rng),
        "protected": choose_item((["sex"], ["sex"], ["race"], ["sex", "race"]), rng),
    }
    if rng.random() < 0.75:
        options |= _sample_objectives(learner, rng)
    if rng.random() < 0.4 and population.incumbent_type != "decision":
        options["rate"] = choose_item((0.03, 0.1, 0.3, 0.7), rng)
    if rng.random() < 0.25:
        options |= choose_item(({"max": {"spd": 0.1}}, {"min": {"impact_ratio": 0.8}}), rng)
    if rng.random() < 0.85:
        options["folds"] = choose_item((1, 2, 2, 3), rng)
    if rng.random() < 0.4 and _MONOTONE_LEARNERS.search(learner.name):
        options["monotone"] = {"income": "+", "debt_ratio": "-"}
    if rng.random() < 0.5 and len(options["protected"]) == 2:
        options["intersections"] = True
    elif rng.random() < 0.35 and "race" in options["protected"]:
        options["reference"] = {"race": "white"}
    # In the other half of the trials, the run must detect the person column and the special code.
    if rng.random() < 0.5 and population.has_repeated_subjects:
        options["group_by"] = generator.PERSON_ID
    if rng.random() < 0.5 and population.has_special_code:
        options["missing"] = {generator.SPECIAL_CODE_COLUMN: generator.SPECIAL_CODE}
    return options


def _sample_objectives(learner: Learner, rng: np.random.Generator) -> dict[str, Any]:
    objectives = list(choose_item(_PERFORMANCE_OBJECTIVES, rng))
    objectives += rng.choice(_FAIRNESS_OBJECTIVES, rng.integers(1, 3), replace=False).tolist()
    if rng.random() < 0.4 and learner.name.startswith("interpretable"):
        objectives.append("complexity")
    if "cost" in objectives:
        return {"objectives": objectives, "cost": {"fp": 3, "fn": 1}}
    return {"objectives": objectives}
