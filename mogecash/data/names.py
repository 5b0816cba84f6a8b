"""Infers from the name of a column whether it holds a sensitive attribute."""

import re
from collections.abc import Iterable

from mogecash.data.column import Column
from mogecash.data.table import normalize_column_name

# In the order in which they become the default protected column.
SENSITIVE_KINDS = ("sex", "race")
_KINDS_BY_WORD = {"sex": "sex", "gender": "sex", "race": "race", "ethnicity": "race"}
_KINDS_BY_LAST_WORD = _KINDS_BY_WORD | {"ethnic": "race", "racial": "race"}
_SEX_WORDS = {"male", "female"}
# Words that can follow sex or race in the name of a column that holds it, or one dummy of it.
_SUFFIXES = re.compile(
    r"( (\d+|code|cd|id|name|desc|description|label|text|group|grp|category|cat|class|type|flag|ind|binary|identity"
    r"|origin|at birth|m|f|white|black|asian|hispanic|caucasian|african american|other))+$"
)
_PROBABILITY_WORDS = {"p", "pr", "prob", "probability", "bisg", "bifsg"}
_RACE_WORDS = {"white", "black", "hispanic", "latino", "asian", "api", "aian"}
_MAX_GROUP_COUNT = 30
_MAX_NUMERIC_GROUP_COUNT = 20


def split_name_words(name: str) -> list[str]:
    """Return the lower-case words of a column `name`, as in customer_id, CustomerID or race2."""
    return [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[^\W\d_][^\W\d_A-Z]*|\d+", name)]


def get_exact_sensitive_kind(name: str) -> str | None:
    """Return "sex" or "race" if the column `name` is just sex, gender, race or ethnicity; otherwise None."""
    return _KINDS_BY_WORD.get(normalize_column_name(name))


def find_race_probabilities(names: Iterable[str]) -> list[str]:
    """Return the `names` that stand for the probability of a race, as p_black does, if there are two or more."""
    words_by_name = {name: set(split_name_words(name)) for name in names}
    matches = [
        name for name, words in words_by_name.items() if words & _PROBABILITY_WORDS and words & _RACE_WORDS
    ]
    return matches if len(matches) > 1 else []


def get_sensitive_kind(name: str, column: Column) -> str | None:
    """Return "sex" or "race" if `name` says that `column` holds it, as applicant_sex and is_male do; otherwise None."""
    if kind := get_exact_sensitive_kind(name):
        return kind
    last_word = _SUFFIXES.sub("", " ".join(split_name_words(name))).rpartition(" ")[2]
    if last_word in _SEX_WORDS:
        # With more values, it is a count or a fraction, such as pct_female.
        return "sex" if len(column.counts) == 2 else None
    if last_word not in _KINDS_BY_LAST_WORD or not 2 <= len(column.counts) <= _MAX_GROUP_COUNT:
        return None
    if column.value_format and (
        len(column.counts) > _MAX_NUMERIC_GROUP_COUNT or (column.get_numbers() % 1 > 0).any()
    ):
        return None
    return _KINDS_BY_LAST_WORD[last_word]
