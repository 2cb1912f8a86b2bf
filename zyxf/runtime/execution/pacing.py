"""Keeps the host from queueing more of a long scan than Ctrl-C should have to wait for."""

_LONGEST_SECONDS = 0.25


class Pace:
    """How many of a scan's steps may be queued at once. The first run finds that out, by timing some."""

    def __init__(self) -> None:
        self.steps, self._is_timed = 1, False

    def is_slow(self, count: int) -> bool:
        return self._is_timed and self.steps < count

    def note(self, steps: int, seconds: float) -> None:
        """It only grows, since a timing may include a compile, or work that was queued before."""
        self.steps = max(self.steps, int(steps * _LONGEST_SECONDS / max(seconds, 1e-9)))
        self._is_timed = True
