"""Respells the options in a message for a Python caller: `--min-rows` becomes `min_rows`."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from mogecash.config.run_config import OPTIONS
from mogecash.utils.errors import InputError, NoModelError

_PARAMETERS = {option.flag: option.parameter for option in OPTIONS.values()} | {
    "--confidence": "confidence",
    "--grammar": "grammar",
    "--model": "model",
    "--out": "out",
    "--reason-text": "reason_text",
    "--reasons-for": "reasons_for",
    "--test-data": "test_data",
}
_ASSIGNMENTS = {
    "--allow-changes": "allow_changes=True",
    "--intersections": "intersections=True",
    "--no-screening": "screening=False",
    "--no-shrinkage": "shrinkage=False",
    "--no-starting-genomes": "starting_genomes=False",
    "--resume": "resume=True",
}
_QUOTED_TEXT = r"""(?<!\w)(?:'[^']*'|"[^"]*")"""
# Quoted text is the user's own, and a shell command is to be typed as it stands, so both are matched and kept.
_TOKEN = re.compile(
    rf"{_QUOTED_TEXT}|mogecash (?:refit|export|audit|grammar) [^`\n]*|"
    rf"(?<![\w-])(?P<flag>--[a-z]+(?:-[a-z]+)*)(?: (?P<literal>{_QUOTED_TEXT}|\d+(?:\.\d+)?\b))?"
)


def translate_option_names(message: str) -> str:
    """Return `message` with each command-line option spelled as its Python parameter."""

    def translate_match(match: re.Match[str]) -> str:
        flag = match["flag"]
        if flag in _ASSIGNMENTS:
            return _ASSIGNMENTS[flag] + match[0].removeprefix(flag)
        if flag not in _PARAMETERS:
            return match[0]
        return f"{_PARAMETERS[flag]}={match['literal']}" if match["literal"] else f"`{_PARAMETERS[flag]}`"

    return _TOKEN.sub(translate_match, message)


@contextmanager
def translate_error_options() -> Iterator[None]:
    """Apply `translate_option_names` to the message of any InputError or NoModelError that the block raises."""
    try:
        yield
    except (InputError, NoModelError) as error:
        error.args = (translate_option_names(str(error)),)
        raise
