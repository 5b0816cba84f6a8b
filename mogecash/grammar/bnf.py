"""Parses BNF in PonyGE2's dialect, with ranges and table terminals added."""

import re
from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import Path
from typing import NamedTuple, NoReturn

from mogecash.grammar.limits import MAX_GRAMMAR_LENGTH, MAX_TOTAL_RANGE_SIZE
from mogecash.grammar.phenotype import ESCAPE_PATTERN, decode_escapes
from mogecash.grammar.ranges import RANGE_KINDS, expand_range
from mogecash.grammar.rules import Grammar, ProductionRule, Symbol, Symbols, format_source_location
from mogecash.grammar.space import remove_alternatives
from mogecash.grammar.terminals import (
    PLACEHOLDER_COLUMNS,
    TABLE_TERMINALS,
    TableColumn,
    build_terminal_alternatives,
)
from mogecash.utils.errors import InputError, format_suggestion
from mogecash.utils.expressions import QUOTED_NAME
from mogecash.utils.text import decode_text, escape_control_characters

_RULE_NAME = r"<[^\s<>|]++>"
_RANGE_CHARACTER = r"[^<>|\n]"
# The name of the group that matches is the token's kind. `range` also matches malformed ranges, so that they
# are reported instead of being read as text.
_TOKEN_PATTERN = re.compile(
    rf"""(?P<comment>\#.*)
    |(?P<head>{_RULE_NAME})\s*+::=
    |(?P<range><[ ]?(?i:{"|".join(RANGE_KINDS)})[ \t]{_RANGE_CHARACTER}*+>?
        |<(?={_RANGE_CHARACTER}*?[0-9][ ]*+\.\.|[a-zA-Z]++[ ]++[-+.]?[0-9]){_RANGE_CHARACTER}*+>)
    |(?P<name>{_RULE_NAME})
    |(?P<bar>\|)
    |(?P<space>\s+)
    |(?P<escape>{ESCAPE_PATTERN.pattern})
    |(?P<apostrophe>(?<=[^\W\d])'(?=[^\W\d]))
    |(?P<quoted>"(?:[^"\\\n]|\\.)*+"|'(?:[^'\\\n]|\\.)*+'|\u201c[^\u201c\u201d\n]*+\u201d|\u2018[^\u2018\u2019\n]*+\u2019)
    |(?P<unclosed_quote>"|(?<!\w)')
    |(?P<misplaced_definition>::=)
    |(?P<text>(?=`.*`){QUOTED_NAME}|GE_RANGE:\w*|GE_BETWEEN:\([-0-9 ]*\)|>>|\w+|.)""",
    re.VERBOSE,
)
_MISTYPED_DEFINITION_PATTERN = re.compile(r"[ \t]*+(?::[ :]{0,3}=|::|-+>|→)")
_GE_RANGE_PATTERN = re.compile(
    r"GE_RANGE:(?P<count>[0-9]{1,18})|GE_BETWEEN:\( *(?P<low>-?[0-9]{1,18}) *- *(?P<high>-?[0-9]{1,18}) *\)"
)
_CONTROL_CHARACTER_PATTERN = re.compile(r"[\x00-\x08\x0e-\x1b]")
# Enough to see that a file is too long, at up to 4 bytes for each character.
_MAX_READ_BYTES = 4 * (MAX_GRAMMAR_LENGTH + 1)
_MAX_EXCERPT_LENGTH = 60  # Of a token in an error message.
# The offset of the dummy alternative of a terminal that the table cannot supply.
_UNAVAILABLE_OFFSET = -1


class _Token(NamedTuple):
    kind: str
    text: str
    offset: int


class _Definition(NamedTuple):
    """The tokens of one rule: its name, and everything after its `::=`."""

    head: _Token
    body: list[_Token]


def read_grammar(path: str | Path, column_count: int | None = None) -> Grammar:
    """Return the grammar in the file at `path`. `column_count` is the value of GE_RANGE:dataset_n_vars."""
    try:
        with Path(path).open("rb") as file:
            content = file.read(_MAX_READ_BYTES)
    except OSError as error:
        raise InputError(f"Cannot read the grammar {path}: {error.strerror}. Check the path.") from error
    text = decode_text(content)
    if "\0" in text:
        raise InputError(f"{path} is not a text file. Save the grammar as plain text in UTF-8.")
    return parse_grammar(text, str(path), column_count)


def parse_grammar(
    text: str,
    source: str = "<grammar>",
    column_count: int | None = None,
    table_columns: Sequence[TableColumn] = PLACEHOLDER_COLUMNS,
) -> Grammar:
    """Return the grammar in `text`, which error messages call `source`.

    `column_count` is the value of GE_RANGE:dataset_n_vars. `table_columns` define terminals such as <column>.
    An alternative that needs a terminal that they cannot supply is removed.
    """
    if len(text) > MAX_GRAMMAR_LENGTH:
        raise InputError(
            f"{source} is longer than {MAX_GRAMMAR_LENGTH:,} characters. Write long lists of numbers as ranges."
        )
    text = re.sub(r"\r\n?", "\n", text.removeprefix("\ufeff"))
    parser = _GrammarParser(text, source, column_count, table_columns)
    grammar = Grammar(parser.parse_rules(), text, source)
    if not parser.unavailable_terminals:
        return grammar
    reduced_grammar = remove_alternatives(grammar, {_UNAVAILABLE_OFFSET})
    if not reduced_grammar:
        token = parser.unavailable_terminals[0]
        parser.raise_error(
            token.offset, f"the table has no columns, or too many, for {token.text}. Do without it."
        )
    return reduced_grammar


class _GrammarParser:
    """Turns `text` into rules: first the named ones, then anonymous ones for ranges and table terminals."""

    def __init__(
        self, text: str, source: str, column_count: int | None, table_columns: Sequence[TableColumn]
    ) -> None:
        self.unavailable_terminals: list[_Token] = []
        self._text = text
        self._source = source
        self._column_count = column_count
        self._table_columns = table_columns
        self._named_rule_indices: dict[str, int] = {}
        self._terminal_rule_indices: dict[str, int] = {}
        self._anonymous_rules: list[ProductionRule] = []
        self._total_range_size = 0

    def parse_rules(self) -> tuple[ProductionRule, ...]:
        if match := _CONTROL_CHARACTER_PATTERN.search(self._text):
            self.raise_error(
                match.start(), f"{match[0]} is not text. Save the grammar as plain text in UTF-8."
            )
        definitions = self._collect_definitions()
        if not definitions:
            self.raise_error(0, "there is no rule. Write one such as <model> ::= LogisticRegression().")
        named_rules = [self._parse_rule(definition) for definition in definitions]
        return (*named_rules, *self._anonymous_rules)

    def raise_error(self, offset: int, message: str) -> NoReturn:
        location = format_source_location(self._source, self._text, offset)
        raise InputError(f"{location}: {escape_control_characters(message)}")

    def _collect_definitions(self) -> list[_Definition]:
        """Group the tokens by rule, and give each rule's name its index."""
        definitions: list[_Definition] = []
        for token in self._iter_tokens():
            if token.kind == "head":
                if token.text in self._named_rule_indices:
                    first_head = definitions[self._named_rule_indices[token.text]].head
                    line = self._text.count("\n", 0, first_head.offset) + 1
                    self.raise_error(
                        token.offset, f"{token.text} is already defined on line {line}. Join the two with |."
                    )
                self._named_rule_indices[token.text] = len(definitions)
                definitions.append(_Definition(token, []))
            elif definitions:
                definitions[-1].body.append(token)
            elif token.kind not in ("space", "comment"):
                self.raise_error(
                    token.offset, "expected a rule such as <model> ::= SVC(). Start a comment with #."
                )
        return definitions

    def _iter_tokens(self) -> Iterator[_Token]:
        is_line_start = True
        for match in _TOKEN_PATTERN.finditer(self._text):
            kind = str(match.lastgroup)
            token = _Token(kind, match[kind], match.start())
            if (
                kind == "name"
                and is_line_start
                and _MISTYPED_DEFINITION_PATTERN.match(self._text, match.end())
            ):
                self.raise_error(token.offset, f"a rule is defined with ::=. Write {token.text} ::= instead.")
            if kind == "misplaced_definition":
                self.raise_error(
                    token.offset, "::= must follow a name in angle brackets with no spaces, like <my_rule>."
                )
            if kind == "unclosed_quote":
                self.raise_error(
                    token.offset, f"this {token.text} is not closed on its line. Close it or remove it."
                )
            is_line_start = kind == "space" and (is_line_start or "\n" in token.text)
            yield token

    def _parse_rule(self, definition: _Definition) -> ProductionRule:
        head, body = definition
        alternatives: list[Symbols] = []
        offsets: list[int] = []
        for tokens in _split_alternatives(body):
            first_token = tokens[0]
            if first_token.kind == "text" and first_token.text.startswith(("GE_RANGE", "GE_BETWEEN")):
                new_alternatives = self._expand_ge_range(tokens)
            else:
                new_alternatives = [self._parse_symbols(tokens)]
            alternatives += new_alternatives
            offsets += [first_token.offset] * len(new_alternatives)
        if not alternatives:
            self.raise_error(head.offset, f'{head.text} has no alternative. Give it one; "" is empty text.')
        return ProductionRule(head.text, head.offset, tuple(alternatives), tuple(offsets))

    def _parse_symbols(self, tokens: list[_Token]) -> Symbols:
        """Return the symbols of the alternative `tokens`, with adjacent literals joined."""
        symbols: list[Symbol] = []
        token_symbols = map(self._parse_symbol, tokens)
        for is_literal, run in groupby(token_symbols, key=lambda symbol: isinstance(symbol, str)):
            if is_literal:
                symbols.append("".join(map(str, run)))
            else:
                symbols.extend(run)
        return tuple(symbols)

    def _parse_symbol(self, token: _Token) -> Symbol:
        match token.kind:
            case "name" | "range" if token.text in self._named_rule_indices:
                return self._named_rule_indices[token.text]
            case "name" if token.text in TABLE_TERMINALS:
                return self._resolve_terminal(token)
            case "name":
                self._raise_undefined_rule(token)
            case "range":
                return self._add_anonymous_rule(token, self._expand_range(token, token.text))
            case "quoted":
                return decode_escapes(token.text[1:-1])
            case "escape":
                return decode_escapes(token.text)
        return token.text

    def _add_anonymous_rule(self, token: _Token, alternatives: Sequence[Symbols]) -> int:
        """Add a rule with `alternatives` that `token` implies but does not define, and return its index."""
        if alternatives:
            offsets = (token.offset,) * len(alternatives)
        else:
            alternatives = [("",)]
            offsets = (_UNAVAILABLE_OFFSET,)
        self._anonymous_rules.append(ProductionRule(token.text, token.offset, tuple(alternatives), offsets))
        return len(self._named_rule_indices) + len(self._anonymous_rules) - 1

    def _resolve_terminal(self, token: _Token) -> int:
        """Return the index of the rule for the table terminal `token`, which is added on its first use."""

        def add_literal_rule(literals: Sequence[str]) -> int:
            return self._add_anonymous_rule(token, [(literal,) for literal in literals])

        if token.text not in self._terminal_rule_indices:
            alternatives = build_terminal_alternatives(token.text, self._table_columns, add_literal_rule)
            if not alternatives:
                self.unavailable_terminals.append(token)
            self._terminal_rule_indices[token.text] = self._add_anonymous_rule(token, alternatives)
        return self._terminal_rule_indices[token.text]

    def _raise_undefined_rule(self, token: _Token) -> NoReturn:
        name = token.text
        mistyped_definition = re.search(rf"^[ \t]*+({re.escape(name)})[ \t]*+[:=]", self._text, re.MULTILINE)
        if mistyped_definition:
            self.raise_error(
                mistyped_definition.start(1), f"a rule is defined with ::=. Write {name} ::= instead."
            )
        excerpt = name[:_MAX_EXCERPT_LENGTH]
        valid_names = [*self._named_rule_indices, *TABLE_TERMINALS]
        short_names = [valid_name for valid_name in valid_names if len(valid_name) < _MAX_EXCERPT_LENGTH]
        hint = (
            format_suggestion(excerpt, short_names, 0.7)
            or f" Add a rule {excerpt} ::= ..., or quote it if it is text."
        )
        self.raise_error(token.offset, f"{excerpt} is not defined.{hint}")

    def _expand_ge_range(self, tokens: list[_Token]) -> list[Symbols]:
        """Return the alternatives that the GE_RANGE or GE_BETWEEN in `tokens` stands for."""
        token = tokens[0]
        text = token.text
        if text == "GE_RANGE:dataset_n_vars":
            if self._column_count is None:
                self.raise_error(
                    token.offset,
                    "dataset_n_vars needs a table. Give it with --data, or write the number of columns.",
                )
            text = f"GE_RANGE:{self._column_count}"
        if text in ("GE_RANGE:dataset_n_is", "GE_RANGE:dataset_n_os"):
            self.raise_error(
                token.offset,
                f"{text} counts the symbols of PonyGE2's if-else classifier, which a table does not have. "
                "Write a range such as <int 1..10>, or GE_RANGE:dataset_n_vars for the number of columns.",
            )
        match = _GE_RANGE_PATTERN.fullmatch(text)
        if not match or len(tokens) > 1 or (match["count"] and int(match["count"]) == 0):
            self.raise_error(token.offset, "write GE_RANGE:10 or GE_BETWEEN:(1-10) as a whole alternative.")
        if match["count"]:
            return self._expand_range(token, f"<int 0..{int(match['count']) - 1}>")
        return self._expand_range(token, f"<int {match['low']}..{match['high']}>")

    def _expand_range(self, token: _Token, range_text: str) -> list[Symbols]:
        """Return one alternative for each value of `range_text`. Errors are reported at `token`."""
        try:
            values = expand_range(range_text)
        except InputError as error:
            message = f"in {token.text[:_MAX_EXCERPT_LENGTH]}, {error}"
            self.raise_error(token.offset, message if message.endswith((".", "?")) else f"{message}.")
        self._total_range_size += len(values)
        if self._total_range_size > MAX_TOTAL_RANGE_SIZE:
            self.raise_error(
                token.offset,
                f"the ranges hold over {MAX_TOTAL_RANGE_SIZE:,} values in all. Use larger steps.",
            )
        return [(value,) for value in values]


def _split_alternatives(body: list[_Token]) -> Iterator[list[_Token]]:
    """Yield the tokens of each non-empty alternative in the rule's `body`, without comments or outer spaces.

    A bar ends an alternative. So does a comment, unless it is inside brackets or next to `>>`.
    """
    tokens: list[_Token] = []
    bracket_depth = 0
    for token, preceding_space, follows_comment in _iter_significant_tokens(body):
        if tokens:
            is_continued = bracket_depth > 0 or ">>" in (tokens[-1].text, token.text)
            if token.kind == "bar" or (follows_comment and not is_continued):
                yield tokens
                tokens = []
                bracket_depth = 0
        if token.kind == "bar":
            continue
        if tokens and preceding_space:
            tokens.append(_Token("space", preceding_space, token.offset))
        tokens.append(token)
        if token.text in ("(", "[", "{"):
            bracket_depth += 1
        elif token.text in (")", "]", "}"):
            bracket_depth -= 1
    if tokens:
        yield tokens


def _iter_significant_tokens(body: list[_Token]) -> Iterator[tuple[_Token, str, bool]]:
    """Yield each token of `body` but spaces and comments, the space before it, and whether a comment precedes it.

    A space that spans lines is reduced to one newline.
    """
    preceding_space = ""
    follows_comment = False
    for token in body:
        if token.kind == "space":
            preceding_space = "\n" if "\n" in token.text else token.text
        elif token.kind == "comment":
            follows_comment = True
        else:
            yield token, preceding_space, follows_comment
            preceding_space = ""
            follows_comment = False
