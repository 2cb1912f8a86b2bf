"""What a tuner found for one program, kept in the disk cache as JSON."""

import contextlib
import json
from typing import NamedTuple

from zyxf.lower.plan.steps import Settings
from zyxf.runtime.cache import store


class Pick(NamedTuple):
    """One part of a program that is not as the default makes it."""

    key: str
    title: str
    settings: Settings
    # Of that part alone.
    speedup: float


class Tuning(NamedTuple):
    """What `Compiled.tuning` gives."""

    picks: tuple[Pick, ...] = ()
    # Of the whole program, or None if it could not be run on made-up inputs, or would take too long.
    speedup: float | None = None
    candidates: int = 0
    # The candidates that were faster, but gave other results.
    rejected: int = 0
    # Whether it had tried all it wanted to when the time was up.
    is_complete: bool = True
    # These two are of this process, and so are 0 if the choices came from the cache.
    measurements: int = 0
    seconds: float = 0.0

    def __str__(self) -> str:
        whole = "" if self.speedup is None else f", {self.speedup:.2f}x in all"
        heading = f"{len(self.picks)} picks from {self.candidates} candidates{whole}"
        lines = (
            f"  {pick.speedup:.2f}x  {pick.title}: {', '.join(map('='.join, pick.settings))}"
            for pick in self.picks
        )
        return "\n".join([heading + ("" if self.is_complete else "; the time ran out"), *lines])


def encode(tuning: Tuning) -> bytes:
    fields = tuning._asdict() | {"picks": [pick._asdict() for pick in tuning.picks]}
    del fields["measurements"], fields["seconds"]
    return json.dumps(fields, indent=1).encode()


def decode(text: bytes | None) -> Tuning | None:
    with contextlib.suppress(ValueError, TypeError, KeyError):
        fields = json.loads(text or b"")
        picks = [pick | {"settings": tuple(map(tuple, pick["settings"]))} for pick in fields["picks"]]
        return Tuning(**fields | {"picks": tuple(Pick(**pick) for pick in picks)})
    return None


def recall(key: tuple[str, ...]) -> Tuning | None:
    return decode(store.load(key, store.TUNING))


def keep(key: tuple[str, ...], tuning: Tuning) -> Tuning:
    """If another process has kept its choices meanwhile, those are returned, so that both get equal bits."""
    store.save(key, encode(tuning), store.TUNING, replaces=False)
    kept = recall(key)
    if kept is None:
        store.save(key, encode(tuning), store.TUNING)
    return (kept or tuning)._replace(measurements=tuning.measurements, seconds=tuning.seconds)
