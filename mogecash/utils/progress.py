"""The callback through which long work reports its progress."""

from typing import Protocol


class ProgressCallback(Protocol):
    """A function that is told of the progress of some work."""

    def __call__(self, stage: str, fraction: float | None = None) -> None:
        """Record that the work is at `stage`, of which `fraction` is done if that is known."""


def ignore_progress(stage: str, fraction: float | None = None) -> None:
    """Do nothing with `stage` and `fraction`. This is the default ProgressCallback."""
