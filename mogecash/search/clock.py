"""The only source of time in a search, and its interruption flag."""

import math
import time
from dataclasses import dataclass, field


@dataclass
class Clock:
    """Measures the seconds since `start_time`, and says when work must stop.

    Attributes
    ----------
    limit : float or None
        The value of --time.
    fit_deadline, sweep_deadline : float
        The elapsed seconds at which fits are cancelled, and at which threshold searches are.
    interrupted : bool
        Whether the user has asked the search to stop.
    """

    limit: float | None = None
    start_time: float = field(default_factory=time.monotonic)
    fit_deadline: float = math.inf
    sweep_deadline: float = math.inf
    interrupted: bool = False

    @property
    def elapsed(self) -> float:
        """The seconds since `start_time`."""
        return time.monotonic() - self.start_time

    def should_stop_fits(self) -> bool:
        """Return whether fits must be cancelled."""
        return self.interrupted or self.elapsed >= self.fit_deadline

    def should_stop_sweeps(self) -> bool:
        """Return whether threshold searches must be cancelled too."""
        return self.interrupted or self.elapsed >= max(self.fit_deadline, self.sweep_deadline)
