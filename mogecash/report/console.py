"""The rich consoles through which commands print."""

from rich.console import Console

_UNWRAPPED_WIDTH = 10_000


def create_console(stderr: bool = False) -> Console:
    """Return a console for standard output, or for standard error if `stderr`.

    It interprets no markup in the user's text, and wraps no lines when it writes to a file or a pipe.
    """
    console = Console(stderr=stderr, markup=False, emoji=False, highlight=False)
    if not console.is_terminal:
        console.width = _UNWRAPPED_WIDTH
    return console
