"""The settings of grammatical evolution, as --ge gives them. docs/experiments.md describes each."""

from contextlib import suppress
from dataclasses import dataclass, fields
from typing import Any

from mogecash.grammar.limits import MAX_DEPTH
from mogecash.utils.errors import InputError, format_suggestion

_CHOICES = {
    "initialisation": ("random", "pi-grow"),
    "variation": ("tree", "codon"),
    "repair": ("yes", "no"),
    "selection": ("nsga2", "lexicase", "flex"),
    "surrogate": ("yes", "no"),
}
_RANGES = {
    "crossover": (0, 1),
    "mutation": (0, 1),
    "tournament": (1, 1000),
    "depth": (2, MAX_DEPTH),
    "initial_depth": (2, 20),
    "wraps": (0, 100),
}
_ALIASES = {"initialization": "initialisation", "true": "yes", "false": "no", "nsga-ii": "nsga2"}
# For a setting, the other setting and the value without which it has no effect.
_PREREQUISITES = {
    "wraps": ("variation", "codon"),
    "repair": ("variation", "codon"),
    "tournament": ("selection", "nsga2"),
    "initial_depth": ("initialisation", "pi-grow"),
}


@dataclass(frozen=True)
class EvolutionOptions:
    """The settings of grammatical evolution. Each field is named as its key in --ge."""

    crossover: float = 0.75
    mutation: float = 0.1
    tournament: int = 2
    selection: str = "nsga2"
    initialisation: str = "random"
    initial_depth: int = 10
    depth: int = MAX_DEPTH
    variation: str = "tree"
    repair: str = "yes"
    wraps: int = 0
    surrogate: str = "yes"


def check_evolution_options(options: EvolutionOptions) -> None:
    """Raise an InputError if a setting in `options` has no effect, since an experiment would then vary nothing."""
    for name, (other_name, required_value) in _PREREQUISITES.items():
        default = getattr(EvolutionOptions, name)
        if getattr(options, other_name) != required_value and getattr(options, name) != default:
            raise InputError(
                f"--ge {name.replace('_', '-')} has an effect only with {other_name}={required_value}. "
                f"Add that, or set it to {default}."
            )


def parse_evolution_setting(text: str) -> tuple[str, Any]:
    """Return the field of EvolutionOptions and the typed value that the KEY=VALUE `text` gives."""
    key, _, value_text = text.lower().replace("_", "-").partition("=")
    key = _ALIASES.get(key.strip(), key.strip())
    value_text = _ALIASES.get(value_text.strip(), value_text.strip())
    name = key.replace("-", "_")
    if name in _CHOICES:
        if value_text not in _CHOICES[name]:
            raise InputError(f"--ge {key} is one of {', '.join(_CHOICES[name])}, not {value_text!r}.")
        return name, value_text
    if name not in _RANGES:
        keys = [field.name.replace("_", "-") for field in fields(EvolutionOptions)]
        raise InputError(
            f"--ge has no key {key!r}.{format_suggestion(key, keys)} Write KEY=VALUE for any of {', '.join(keys)}."
        )
    minimum, maximum = _RANGES[name]
    number_type = type(getattr(EvolutionOptions, name))
    with suppress(ValueError):
        if minimum <= number_type(value_text) <= maximum:
            return name, number_type(value_text)
    description = "a whole number" if number_type is int else "a number"
    raise InputError(f"--ge {key} is {description} from {minimum} to {maximum:,}, not {value_text!r}.")
