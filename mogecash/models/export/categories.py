"""Lookup tables from text to category codes, recorded from the model's own reader.

Databases and onnxruntime lack Unicode normalization, so an export normalizes only some characters. Text with other
characters is an unknown category if one of them is in no spelling of any label. Otherwise it is unreadable.
"""

import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from mogecash.data import notation
from mogecash.data.column import Column
from mogecash.models.export.cells import ASCII, CURRENCY_AND_PERCENT, DIGITS, PADDING, UNREADABLE
from mogecash.utils.typing import Floats, Ints

# Text can be a number only if its first word consists of these.
NUMBER_CHARACTERS = DIGITS + "+-.,'()e\N{MINUS SIGN}\N{RIGHT SINGLE QUOTATION MARK}" + CURRENCY_AND_PERCENT
_SPACES = "\t\n\N{NO-BREAK SPACE}"
_CODE_POINT_LIMIT = 0x30000  # No later character has a case or a decomposition.


@dataclass(frozen=True, eq=False)
class CategoryLookup:
    """How an export finds the code of a cell in the column `name`, after trimming it.

    Attributes
    ----------
    name : str
        The column.
    normalizable : str
        The characters that the export can normalize: by `replacements`, then to lower case and single spaces.
    replacements : dict
        Characters, each with its normal form.
    codes : dict
        The code of each normalized text.
    literal_codes : dict
        The code of spellings that are not normalizable.
    number_codes : dict
        The code of each number that a label stands for.
    confusables : str
        The characters besides `list_ascii_confusables()` that may be part of a spelling of a label.
    other_code : float
        The code of an unknown category.
    """

    name: str
    normalizable: str
    replacements: dict[str, str]
    codes: dict[str, float]
    literal_codes: dict[str, float]
    number_codes: dict[float, float]
    confusables: str
    other_code: float


def build_lookup(name: str, labels: Sequence[str], read: Callable[[Column], Floats | Ints]) -> CategoryLookup:
    """Record the codes that `read` gives to the spellings of `labels` in the column `name`."""

    def read_texts(texts: Iterable[str]) -> dict[str, float]:
        distinct_texts = list(dict.fromkeys(texts))
        if not distinct_texts:
            return {}
        return dict(zip(distinct_texts, map(float, read(Column.from_text(distinct_texts))), strict=True))

    keys = _fold_texts([*labels, *notation.TRUE_WORDS, *notation.FALSE_WORDS, *notation.MISSING_MARKERS])
    composed_keys = [unicodedata.normalize("NFC", key) for key in keys]
    spellings = [
        unicodedata.normalize(form, spelling)
        for label in labels
        for spelling in (label, label.lower(), label.upper())
        for form in ("NFC", "NFD")
    ]
    spellings = [*labels, *spellings]
    normalizable, replacements = _find_normalizable("".join([*spellings, *composed_keys]))
    unknown_text = "x" * (max(map(len, keys)) + 2)
    other_code = read_texts([unknown_text])[unknown_text]

    number_texts = {}
    if notation.match_pattern(notation.to_string_array(labels), r"^[-+]?[\d.,]+$").any():
        numbers = Column.from_text(list(labels)).get_numbers()
        # With an exponent, the text can match by its value only.
        number_texts = {number: f"{number:.17e}" for number in numbers[~np.isnan(numbers)].tolist()}
    codes_by_text = read_texts(number_texts.values())
    number_codes = {number: codes_by_text[text] for number, text in number_texts.items()}

    codes = read_texts(key + period for key in composed_keys for period in ("", "."))
    if number_codes and not np.array_equal(codes[""], other_code, equal_nan=True):
        codes.setdefault("nan", UNREADABLE)  # A floating-point NaN is missing, but the word is a category.
    return CategoryLookup(
        name=name,
        normalizable=normalizable,
        replacements=replacements,
        codes={text: code for text, code in codes.items() if _needs_entry(text, code, other_code)},
        literal_codes=read_texts(text for text in spellings if not set(text) <= set(normalizable)),
        number_codes=number_codes,
        confusables=_find_confusables(keys),
        other_code=other_code,
    )


def group_by_code(codes: dict[str, float]) -> list[tuple[float, list[str]]]:
    """Return each distinct code in `codes`, NaN included, with its texts."""
    texts_by_code: dict[str, list[str]] = {}
    for text, code in codes.items():
        texts_by_code.setdefault(repr(code), []).append(text)
    return [(float(code), texts) for code, texts in texts_by_code.items()]


@cache
def list_ascii_confusables() -> str:
    """Return the other printable characters that normalize to ASCII, such as full-width letters, and padding."""
    characters = [
        character
        for character, folded in _tabulate_folds().items()
        if folded.isascii() and not character.isascii()
    ]
    return "".join(
        dict.fromkeys([*characters, *(character for character in PADDING if not character.isascii())])
    )


def _needs_entry(text: str, code: float, other_code: float) -> bool:
    """Return whether `text` needs a lookup entry. Without one, text with digits could be read as a number."""
    return not np.array_equal(code, other_code, equal_nan=True) or not set(text).isdisjoint(DIGITS)


def _fold_texts(texts: Iterable[str]) -> list[str]:
    return notation.normalize_text(notation.to_string_array(texts)).to_pylist()


@cache
def _tabulate_folds() -> dict[str, str]:
    """Return the result of `notation.fold` for each character that it changes."""
    surrogates = range(0xD800, 0xE000)
    characters = [chr(code) for code in range(1, _CODE_POINT_LIMIT) if code not in surrogates]
    # The letters around a character keep it from being trimmed.
    folds = [text[1:-1] for text in _fold_texts(f"x{character}x" for character in characters)]
    return {
        character: folded or " "
        for character, folded in zip(characters, folds, strict=True)
        if folded != character or character.isspace()
    }


def _find_normalizable(text: str) -> tuple[str, dict[str, str]]:
    """Return ASCII and the characters of `text` whose normal form is one character, and the forms that differ."""
    normalizable = ASCII
    replacements = {}
    for character in sorted(set(text + _SPACES) - set(ASCII) - {"\r", "\0"}):
        normal_form = unicodedata.normalize("NFC", _tabulate_folds().get(character, character))
        if len(normal_form) == 1 and not unicodedata.combining(normal_form):
            normalizable += character
            if normal_form != character:
                replacements[character] = normal_form
    return normalizable, replacements


def _find_confusables(keys: Sequence[str]) -> str:
    """Return the characters whose normal form is not ASCII and occurs in one of `keys`."""
    joined_keys = " ".join(keys)
    alphabet = set(joined_keys) - {"\0"}
    if joined_keys.isascii():
        return ""
    # Normalization can put other combining marks between the parts of one character.
    marks = "".join(sorted(filter(unicodedata.combining, alphabet)))
    gap = f"[{marks}]*" if marks else ""
    confusables = [
        character
        for character, folded in _tabulate_folds().items()
        if not folded.isascii()
        and set(folded) <= alphabet
        and re.search(gap.join(map(re.escape, folded)), joined_keys)
    ]
    return "".join(sorted({*confusables, *(alphabet - set(ASCII))}))
