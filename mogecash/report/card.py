"""Formats a scorecard, binned or of rules, for the terminal, the report and a CSV file."""

import math
import re
import textwrap
from dataclasses import dataclass
from typing import Any

from mogecash.grammar.phenotype import STRING_LITERAL, parse_value
from mogecash.storage.front import ModelResult, ParetoFront
from mogecash.storage.scorecard_schema import StoredPointsTable
from mogecash.utils.errors import InputError
from mogecash.utils.expressions import QUOTED_NAME, unquote_name
from mogecash.utils.text import escape_control_characters, format_csv

_TERMINAL_WIDTH = 79
_WORDS_BY_OPERATOR = {
    "<=": "is at most",
    ">=": "is at least",
    "==": "is",
    "!=": "is not",
    "<": "is under",
    ">": "is over",
}
_CONDITION_TOKEN = re.compile(
    rf"(?P<negation>\bnot )?\bblank\((?P<blank>{QUOTED_NAME}|\w+)\)"
    rf"|(?P<literal>{STRING_LITERAL})|(?P<name>{QUOTED_NAME})| *(?P<operator>[<>=!]=|[<>]) *"
)


@dataclass(frozen=True)
class ScorecardView:
    """A scorecard in words. A binned card has `tables`, and a card of rules has `rules` with their points.

    `instructions` say how to add it up, and `notes` how to read its total and its bins.
    """

    instructions: list[str]
    tables: list[StoredPointsTable]
    rules: list[tuple[str, int]]
    notes: list[str]
    positive_label: str


def build_scorecard_view(model: ModelResult, front: ParetoFront) -> ScorecardView | None:
    """Return the scorecard `model` of `front` in words, or None if it is no scorecard."""
    card = model.scorecard
    if not card:
        return None
    negative_label, positive_label = front.labels
    decision = (
        f"The decision is {positive_label} if the points add up to at least {card['least']}, "
        f"and otherwise {negative_label}."
    )
    if "lines" in card:
        rules = [(format_condition(condition), points) for condition, points in card["lines"]]
        instructions = ["Add up the points of every line that is true.", decision]
        return ScorecardView(instructions, [], rules, [], positive_label)
    instructions = [
        f"Start with {card['base_points']} points. For each column, add the points of the bin that applies.",
        decision,
    ]
    notes = [
        _describe_scale(card, positive_label),
        "A range runs up to the start of the next one. "
        "The first percentage is the bin's share of the training rows, "
        f"and the second is the share of those whose outcome was {positive_label}.",
    ]
    return ScorecardView(instructions, card["tables"], [], notes, positive_label)


def format_condition(condition: str) -> str:
    """Return a rule's `condition`, such as `age > 40`, in words."""

    def format_token(match: re.Match[str]) -> str:
        if match["blank"]:
            return f"{unquote_name(match['blank'])} is {'not ' if match['negation'] else ''}blank"
        if match["operator"]:
            return f" {_WORDS_BY_OPERATOR[match['operator']]} "
        if match["literal"]:
            return str(parse_value(match["literal"]))
        return unquote_name(match["name"])

    return _CONDITION_TOKEN.sub(format_token, condition)


def format_scorecard_lines(model: ModelResult, front: ParetoFront) -> list[str]:
    """Return the scorecard `model` of `front` as lines for the terminal; or [] if it is no scorecard."""
    view = build_scorecard_view(model, front)
    if view is None:
        return []
    lines = [line for instruction in view.instructions for line in _wrap_text(instruction)]
    for condition, points in view.rules:
        lines += _wrap_text(condition, f"{points:+5d}  ")
    if view.tables:
        lines.append("  points  rows  outcome")
    for table in view.tables:
        lines += _wrap_text(table["feature"])
        for row in table["bins"]:
            prefix = f"{row['points']:8d}{row['row_fraction']:6.0%}{row['positive_rate']:9.0%}  "
            lines += _wrap_text(row["text"], prefix)
    for note in view.notes:
        lines += _wrap_text(note)
    return lines


def format_scorecard_csv(model: ModelResult, front: ParetoFront) -> str:
    """Return the scorecard `model` of `front` as CSV text. Its last row holds the cutoff."""
    card = model.scorecard
    if not card:
        raise InputError(
            f"{model.id} is no scorecard with one cutoff, so it cannot be written as CSV. "
            "End --out with .skops, or search with --grammar grammars/scorecard.bnf."
        )
    cutoff_text = f"{front.labels[1]} if the points add up to at least"
    if "lines" in card:
        lines = [*card["lines"], (f"cutoff: {cutoff_text}", card["least"])]
        return format_csv([{"line": text, "points": points} for text, points in lines])
    rows = [
        (table["feature"], row["text"], row["points"]) for table in card["tables"] for row in table["bins"]
    ]
    rows.append(("(base points)", "every row", card["base_points"]))
    rows.append(("(cutoff)", cutoff_text, card["least"]))
    return format_csv([{"feature": feature, "bin": text, "points": points} for feature, text, points in rows])


def _describe_scale(card: dict[str, Any], positive_label: str) -> str:
    """Return what the totals of the binned `card` mean as odds of `positive_label`."""
    doublings = (card["least"] - card["base_score"]) / card["points_to_double"]
    log_odds = math.log(card["base_odds"]) + doublings * math.log(2)
    probability = (1 + math.tanh(log_odds / 2)) / 2
    return (
        f"A total of {card['base_score']:g} means odds of {card['base_odds']:g} to 1 for {positive_label}, "
        f"and every {card['points_to_double']:g} more points double the odds. "
        f"At the cutoff that is a probability of {probability:.0%}."
    )


def _wrap_text(text: str, prefix: str = "") -> list[str]:
    """Return `text`, escaped for a terminal, as lines that are aligned after `prefix`."""
    return textwrap.wrap(
        escape_control_characters(text),
        _TERMINAL_WIDTH,
        initial_indent=prefix,
        subsequent_indent=" " * len(prefix),
        break_long_words=False,
        break_on_hyphens=False,
    )
