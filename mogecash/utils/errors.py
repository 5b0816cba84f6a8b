"""The errors that reach a user as one message with no traceback, and helpers that word them."""

from collections.abc import Iterable, Sequence
from difflib import get_close_matches

_MAX_MESSAGE_LENGTH = 400


class InputError(ValueError):
    """A file, option or argument cannot be used. The message names the cause and how to fix it."""


class NoModelError(LookupError):
    """No model meets the request."""


def format_suggestion(name: str, valid_names: Iterable[str], min_similarity: float = 0.6) -> str:
    """Return " Did you mean ...?" with the one of `valid_names` that is nearest to `name`, ignoring case.

    Return "" if none reaches `min_similarity`, which is from 0 to 1.
    """
    names_by_key = {valid_name.casefold().strip("'"): valid_name for valid_name in sorted(valid_names)}
    matches = get_close_matches(name.casefold(), names_by_key, n=1, cutoff=min_similarity)
    return f" Did you mean {names_by_key[matches[0]]}?" if matches else ""


def make_positive_label_error(subject: str, labels: Sequence[str], action: str = "Add") -> InputError:
    """Return the error that says that `subject` needs --positive to name one of the two `labels`.

    `action` begins the sentence that tells the user what to do.
    """
    return InputError(
        f"{subject} depends on which label is the favourable one. "
        f"{action} --positive {labels[1]!r} or --positive {labels[0]!r}."
    )


def format_exception(error: Exception) -> str:
    """Return the message of `error` on one truncated line, after its type unless it is an InputError."""
    message = " ".join(str(error).split())[:_MAX_MESSAGE_LENGTH]
    return message if isinstance(error, InputError) else f"{type(error).__name__}: {message}"


def find_model_index(model_ids: list[str], requested_id: str) -> int:
    """Return the index of `requested_id` in `model_ids`, ignoring its case and spaces, or raise an InputError."""
    normalized_id = requested_id.strip().lower()
    if normalized_id not in model_ids:
        choices = model_ids[0] if len(model_ids) == 1 else f"one from {model_ids[0]} to {model_ids[-1]}"
        raise InputError(f"There is no model {requested_id!r}. Choose {choices}.")
    return model_ids.index(normalized_id)
