"""Parses and formats phenotypes, which are calls joined by `>>`. They are data, so nothing in them can run.

The canonical text of a configuration seeds its fits and names its files, so `format_value` must stay stable.
Python's spellings are normalized to that text: pipelines become chains, modules are dropped, and arithmetic is done.
"""

import math
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, NamedTuple, NoReturn, TypeAlias

import numpy as np

from mogecash.grammar import spellings
from mogecash.grammar.arithmetic import evaluate_arithmetic, match_arithmetic
from mogecash.grammar.expression import STRING_LITERAL, Expression, parse_expression
from mogecash.grammar.limits import MAX_NESTING, MAX_PHENOTYPE_LENGTH
from mogecash.utils.errors import InputError
from mogecash.utils.expressions import QUOTED_NAME, unquote_name
from mogecash.utils.text import escape_control_characters

Value: TypeAlias = "bool | int | float | str | tuple[Value, ...] | dict[Any, Value] | Step | None"

ESCAPE_PATTERN = re.compile(
    r"""\\(?:[\\'"nrt]|x[0-9a-fA-F]{2}|u[0-9a-fA-F]{4}|U00(?:0[0-9a-fA-F]|10)[0-9a-fA-F]{4})"""
)
_NUMBER_PATTERN = re.compile(
    r"[-+]?(?:inf|(?:[0-9]{1,99}(?:\.[0-9]{0,99})?|\.[0-9]{1,99})(?:[eE][-+]?[0-9]{1,9})?)"
)
_WORD_PATTERN = re.compile(r"[^\W\d][\w.+-]*")
_TOKEN_PATTERN = re.compile(rf"[\w.+-]+(?: +[\w.+-]+)*|>>|{STRING_LITERAL}|{QUOTED_NAME}|\S")
_OPENING_PATTERN = re.compile(r"\s*\(")
_EQUALS_PATTERN = re.compile(r"\s*=")
_INFINITY_PATTERN = re.compile(r"""(-?)(?:(?:np|numpy|math)\.inf\b|float\((['"]?)inf\2\))""")
_END_TOKEN = ""
# The steps and parameters whose value is one expression, or a set of expressions in square brackets.
_EXPRESSION_PARAMS = {("AddFeature", "formula"), ("Scorecard", "lines")}
_CONSTANTS = {"None": None, "True": True, "False": False}
_CLOSING_BRACKETS = {"(": ")", "[": "]", "{": "}"}
_WEIGHT_SUM_TOLERANCE = 1e-6
# How many characters an error message shows: of a token, and of the phenotype before and after the error.
_MAX_TOKEN_EXCERPT = 40
_EXCERPT_BEFORE = 120
_EXCERPT_AFTER = 80


@dataclass(frozen=True, repr=False)
class Step:
    """One call, with its `params` sorted by name.

    Steps compare by their canonical `text`, which distinguishes True, 1 and 1.0.
    """

    name: str = field(compare=False)
    params: tuple[tuple[str, Value], ...] = field(default=(), compare=False)
    text: str = field(init=False)

    def __post_init__(self) -> None:
        params = tuple(sorted(self.params, key=lambda param: param[0]))
        arguments = ", ".join([f"{name}={format_value(value)}" for name, value in params])
        object.__setattr__(self, "params", params)
        object.__setattr__(self, "text", f"{self.name}({arguments})")

    def __repr__(self) -> str:
        return self.text

    @property
    def kwargs(self) -> dict[str, Any]:
        """The parameters as a new dictionary."""
        return dict(self.params)

    def with_params(self, /, **params: Value) -> "Step":
        """Return a copy of the step with `params` added or replaced."""
        return Step(self.name, tuple((self.kwargs | params).items()))


class Configuration(tuple[Step, ...]):
    """A chain of steps, as one frozen and hashable value. Its `str` is the canonical phenotype."""

    __slots__ = ()

    def __str__(self) -> str:
        return " >> ".join(step.text for step in self)

    @property
    def learner(self) -> Step:
        """The last step."""
        return self[-1]

    def with_learner(self, learner: Step) -> "Configuration":
        """Return a copy of the configuration with `learner` as its last step."""
        return Configuration((*self[:-1], learner))


class PhenotypeError(InputError):
    """A phenotype cannot be parsed. `offset` locates the error in it, so that it can be traced to the grammar."""

    offset = 0


class Span(NamedTuple):
    """A parameter's offsets in a phenotype: `name_start` for its name, and `start` and `stop` for its value."""

    name_start: int
    start: int
    stop: int


class Call(NamedTuple):
    """A parsed `step`, with its offset `start` in the phenotype and the `spans` of its parameters by name."""

    step: Step
    start: int
    spans: dict[str, Span]


def parse_phenotype(text: str) -> Configuration:
    """Return the configuration that the phenotype `text` describes, or raise a PhenotypeError."""
    return _to_configuration(parse_calls(text))


@lru_cache(maxsize=2048)
def parse_calls(text: str) -> tuple[Call, ...]:
    """Return the steps of the phenotype `text` with their offsets, or raise a PhenotypeError."""
    return _PhenotypeParser(text).parse_chain(_END_TOKEN)


def parse_average(text: str) -> tuple[list[tuple[Configuration, float]], Configuration]:
    """Return the weighted members of the average in `text`, and the steps that follow it, if any.

    An example of `text` is `(0.5 * [A()] + 0.5 * [B()]) >> C()`.
    """
    parser = _PhenotypeParser(text)
    parser.require_token("(", "a bracket")
    members = [parser.parse_weighted_chain()]
    while parser.token != ")":
        members.append(parser.parse_weighted_chain())
    weight_sum = sum(weight for _, weight in members)
    has_duplicates = len({configuration for configuration, _ in members}) < len(members)
    if abs(weight_sum - 1) > _WEIGHT_SUM_TOLERANCE or has_duplicates:
        parser.raise_error("an average is of different chains, whose weights add up to 1", offset=0)
    parser.consume_token()
    if parser.token == _END_TOKEN:
        return members, Configuration()
    parser.require_token(">>", ">> between steps")
    return members, _to_configuration(parser.parse_chain(_END_TOKEN))


def parse_value(text: str) -> Value:
    """Return the parameter value that the whole of `text` spells, or raise a PhenotypeError."""
    parser = _PhenotypeParser(text)
    value = parser.parse_value(depth=0)
    parser.require_token(_END_TOKEN, "the end of the value")
    return value


def parse_number(text: str) -> int | float | None:
    """Return the int or float that `text` spells, or None if it is not a number."""
    if not _NUMBER_PATTERN.fullmatch(text):
        return None
    return int(text) if text.lstrip("+-").isdigit() else float(text)


def format_value(value: Value) -> str:
    """Return the canonical text of the parameter value `value`."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, Expression):
        return str(value)
    if isinstance(value, str):
        is_bare_word = _WORD_PATTERN.fullmatch(value) and value not in _CONSTANTS and not _is_infinity(value)
        return value if is_bare_word else repr(value)
    if isinstance(value, tuple | list):
        items_text = ", ".join(map(format_value, value))
        if isinstance(value, tuple) and value and isinstance(value[0], Expression):
            return f"[{items_text}]"
        return f"({items_text},)" if len(value) == 1 else f"({items_text})"
    if isinstance(value, dict):
        items = sorted(f"{format_value(key)}: {format_value(item)}" for key, item in value.items())
        return "{" + ", ".join(items) + "}"
    return repr(value)


def decode_escapes(text: str) -> str:
    """Return `text` with each valid backslash escape replaced by its character."""
    return ESCAPE_PATTERN.sub(lambda match: match[0].encode().decode("unicode_escape"), text)


def _to_configuration(calls: Iterable[Call]) -> Configuration:
    return Configuration(call.step for call in calls)


def _is_infinity(word: str) -> bool:
    return word == "inf" or bool(_INFINITY_PATTERN.match(word))


def _is_dotted_name(token: str) -> bool:
    return all(part.isidentifier() for part in token.split("."))


def _to_nested_step(calls: list[Call]) -> Value:
    """Return `calls` as the value of a parameter. Several stay a Pipeline, since a value cannot hold `>>`."""
    if not calls:
        return "passthrough"
    if len(calls) == 1:
        return calls[0].step
    named_steps = tuple((f"step{number}", call.step) for number, call in enumerate(calls, 1))
    return Step(spellings.PIPELINE_STEP, (("steps", named_steps),))


class _PhenotypeParser:
    """A recursive-descent parser of `text`. `token` is the next token, and `depth` counts the open brackets.

    Python's own parser has no bare words such as newton-cg, and no bound on its time or memory.
    """

    def __init__(self, text: str) -> None:
        self.token = _END_TOKEN
        self._token_start = 0
        self._text = text
        if len(text) > MAX_PHENOTYPE_LENGTH:
            self.raise_error(
                f"it is longer than {MAX_PHENOTYPE_LENGTH:,} characters; use fewer steps or parameters"
            )
        self._skip_to(0)

    def consume_token(self) -> str:
        """Return the current token, and advance to the next."""
        consumed_token = self.token
        if match := next(self._matches, None):
            self.token = match[0]
            self._token_start = match.start()
        else:
            self.token = _END_TOKEN
            self._token_start = len(self._text)
        return consumed_token

    def require_token(self, token: str, description: str) -> None:
        """Consume `token`, or raise an error that says that `description` was expected."""
        if self.token != token:
            self._raise_unexpected_token(description)
        self.consume_token()

    def raise_error(self, cause: str, offset: int | None = None) -> NoReturn:
        """Raise a PhenotypeError for `cause` at `offset`, which defaults to that of the current token."""
        if offset is None:
            offset = self._token_start
        excerpt = escape_control_characters(
            self._text[max(offset - _EXCERPT_BEFORE, 0) : offset + _EXCERPT_AFTER]
        )
        error = PhenotypeError(f"Cannot read `{excerpt}`: {cause}.")
        error.offset = offset
        raise error

    def parse_chain(self, end_token: str) -> tuple[Call, ...]:
        """Parse calls joined by `>>` up to `end_token`, which is not consumed."""
        start = self._token_start
        if self.token in spellings.ADVICE_BY_OPENING_BRACKET:
            self.raise_error(spellings.ADVICE_BY_OPENING_BRACKET[self.token])
        calls = self._parse_steps(depth=0)
        while self.token != end_token:
            self.require_token(">>", ">> between steps")
            calls += self._parse_steps(depth=0)
        if not calls:
            self.raise_error("there is no step; end with a learner such as LogisticRegression()", start)
        return tuple(calls)

    def parse_weighted_chain(self) -> tuple[Configuration, float]:
        """Parse one member of an average, such as `+ 0.5 * [A()]`."""
        weight = parse_number(self.token.removeprefix("+").strip())
        if weight is None or not 0 < weight <= 1:
            self._raise_unexpected_token(
                "a weight up to 1, as in (0.5 * [Ridge()] + 0.5 * [LGBMRegressor()])"
            )
        self.consume_token()
        self.require_token("*", "*")
        self.require_token("[", "[")
        configuration = _to_configuration(self.parse_chain("]"))
        self.consume_token()
        return configuration, float(weight)

    def parse_value(self, depth: int) -> Value:
        """Parse one parameter value, inside `depth` open brackets."""
        if (number := self._parse_numeric_value()) is not None:
            return number
        token = self.token
        if token in _CLOSING_BRACKETS:
            return self._parse_mapping(depth) if token == "{" else self._parse_sequence(depth)
        if len(token) > 1 and token[0] in "'\"":
            return decode_escapes(self.consume_token()[1:-1])
        if len(token) > 1 and token[0] == "`":
            return unquote_name(self.consume_token())
        if not _WORD_PATTERN.match(token):
            self._raise_unexpected_token("a value (a number, a word or quoted text)")
        if _is_dotted_name(token) and self._is_followed_by(_OPENING_PATTERN):
            return _to_nested_step(self._parse_steps(depth))
        self.consume_token()
        return _CONSTANTS.get(token, token)

    def _parse_numeric_value(self) -> int | float | None:
        """Parse a number or arithmetic on numbers. Return None, and consume nothing, at any other value."""
        start = self._token_start
        if infinity := _INFINITY_PATTERN.match(self._text, start):
            self._skip_to(infinity.end())
            return -math.inf if infinity[1] else math.inf
        arithmetic = match_arithmetic(self._text, start)
        if arithmetic and parse_number(arithmetic.strip("() \t\n")) is None:
            try:
                result = evaluate_arithmetic(arithmetic)
            except InputError as error:
                self.raise_error(str(error))
            self._skip_to(start + len(arithmetic))
            return result
        number = parse_number(self.token)
        if number is not None:
            self.consume_token()
        return number

    def _skip_to(self, offset: int) -> None:
        """Make the first token from `offset` on the current one."""
        self._matches = _TOKEN_PATTERN.finditer(self._text, offset)
        self.consume_token()

    def _is_followed_by(self, pattern: re.Pattern[str]) -> bool:
        return bool(pattern.match(self._text, self._token_start + len(self.token)))

    def _raise_unexpected_token(self, expected: str) -> NoReturn:
        actual = repr(self.token[:_MAX_TOKEN_EXCERPT]) if self.token else "the end"
        self.raise_error(f"expected {expected}, but found {actual}")

    def _iter_items(self, depth: int) -> Iterator[None]:
        """Consume a pair of brackets and its commas, and yield at each item for the caller to parse it."""
        if depth >= MAX_NESTING:
            self.raise_error(f"brackets nest more than {MAX_NESTING} deep; use fewer")
        closing_bracket = _CLOSING_BRACKETS[self.consume_token()]
        while self.token != closing_bracket:
            yield
            if self.token != closing_bracket:
                self.require_token(",", f"a comma or {closing_bracket}")
        self.consume_token()

    def _parse_steps(self, depth: int) -> list[Call]:
        """Parse one link of a chain: a call, a pipeline, which gives its steps, or a skipped step, which gives none."""
        if self.token in spellings.SKIPPED_STEPS or self.token[1:-1] == "passthrough":
            self.consume_token()
            return []
        if not _is_dotted_name(self.token):
            self._raise_unexpected_token("a step such as LogisticRegression()")
        start = self._token_start
        name = self.consume_token()
        if self.token != "(":
            self.raise_error(f"a step needs brackets, as in {name[:_MAX_TOKEN_EXCERPT]}()", start)
        try:
            step_name = spellings.resolve_step_name(name)
        except InputError as error:
            self.raise_error(str(error), start)
        if step_name in spellings.PIPELINE_CONSTRUCTORS:
            return self._parse_pipeline(step_name, depth)
        return [self._parse_arguments(step_name, start, depth)]

    def _parse_pipeline(self, constructor_name: str, depth: int) -> list[Call]:
        """Parse the arguments of Pipeline or make_pipeline, and return the steps in them."""
        calls = []
        for _ in self._iter_items(depth):
            keyword = "steps"
            keyword_start = self._token_start
            if self._is_followed_by(_EQUALS_PATTERN):
                keyword = self.consume_token()
                self.consume_token()
            if keyword != "steps":
                if self.parse_value(depth + 1) not in (None, False):
                    self.raise_error(
                        f"remove {keyword[:_MAX_TOKEN_EXCERPT]}; a pipeline takes only steps, and may not touch files",
                        keyword_start,
                    )
            elif constructor_name == spellings.PIPELINE_STEP:
                calls += self._parse_named_steps(depth + 1)
            else:
                calls += self._parse_steps(depth + 1)
        return calls

    def _parse_named_steps(self, depth: int) -> list[Call]:
        """Parse a list of (name, step) pairs, and return the steps."""
        description = "(name, step) pairs, as in Pipeline([(a, MinMaxScaler()), (b, GaussianNB())])"
        if self.token not in ("[", "("):
            self._raise_unexpected_token(description)
        calls = []
        for _ in self._iter_items(depth):
            self.require_token("(", description)
            self.parse_value(depth + 2)
            self.require_token(",", description)
            calls += self._parse_steps(depth + 2)
            if self.token == ",":
                self.consume_token()
            self.require_token(")", description)
        return calls

    def _reject_positional_argument(self, step_name: str, index: int, depth: int) -> NoReturn:
        """Raise the error for the argument at `index` of `step_name`, which does not start with `name=`."""
        start = self._token_start
        self.parse_value(depth)
        value_text = " ".join(self._text[start : self._token_start].split())
        if self.token not in (",", ")"):
            self.raise_error("expected a parameter as name=value", start)
        if len(value_text) > _MAX_TOKEN_EXCERPT:
            value_text = f"{value_text[:_MAX_TOKEN_EXCERPT]}..."
        advice = spellings.format_positional_advice(step_name, index, escape_control_characters(value_text))
        self.raise_error(advice, start)

    def _parse_arguments(self, step_name: str, step_start: int, depth: int) -> Call:
        params: list[tuple[str, Value]] = []
        spans = {}
        for _ in self._iter_items(depth):
            if not (self.token.isidentifier() and self._is_followed_by(_EQUALS_PATTERN)):
                self._reject_positional_argument(step_name, len(params), depth + 1)
            name_start = self._token_start
            name = self.consume_token()
            if name in spans:
                self.raise_error(f"{name[:_MAX_TOKEN_EXCERPT]} is given twice; keep one", name_start)
            value_start = self._token_start + len("=")
            self.consume_token()
            if (step_name, name) in _EXPRESSION_PARAMS:
                value = self._parse_expression_param(depth + 1)
            else:
                value = self.parse_value(depth + 1)
            params.append((name, value))
            spans[name] = Span(name_start, value_start, self._token_start)
        return Call(Step(step_name, tuple(params)), step_start, spans)

    def _parse_expression_param(self, depth: int) -> Value:
        """Parse one expression, or a list of them, which is sorted and deduplicated."""
        if self.token != "[":
            return self._parse_expression()
        return tuple(sorted({self._parse_expression() for _ in self._iter_items(depth)}))

    def _parse_expression(self) -> Expression:
        start = self._token_start
        bracket_depth = 0
        while self.token != _END_TOKEN and (bracket_depth or self.token not in (",", ")", "]")):
            token = self.consume_token()
            if token == "(":
                bracket_depth += 1
            elif token == ")":
                bracket_depth -= 1
        try:
            return parse_expression(self._text[start : self._token_start].strip())
        except InputError as error:
            self.raise_error(str(error), start)

    def _parse_sequence(self, depth: int) -> Value:
        values = []
        token_after_item = _END_TOKEN
        for _ in self._iter_items(depth):
            values.append(self.parse_value(depth + 1))
            token_after_item = self.token
        # As in Python, (5) is a number and (5,) is a tuple.
        if len(values) == 1 and token_after_item == ")":
            return values[0]
        return tuple(values)

    def _parse_mapping(self, depth: int) -> Value:
        mapping: dict[Any, Value] = {}
        for _ in self._iter_items(depth):
            key_start = self._token_start
            key = self.parse_value(depth + 1)
            if isinstance(key, tuple | dict | Step) or key in mapping:
                self.raise_error("the keys between { and } must be different numbers or words", key_start)
            self.require_token(":", "a colon after the key")
            mapping[key] = self.parse_value(depth + 1)
        return mapping
