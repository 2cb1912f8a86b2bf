"""`jax.monitoring`: passes the events that libraries record to their listeners. zyxf records none itself."""

from collections.abc import Callable
from typing import Any

__all__ = [
    "clear_event_listeners",
    "record_event",
    "record_event_duration_secs",
    "record_event_time_span",
    "record_scalar",
    "register_event_duration_secs_listener",
    "register_event_listener",
    "register_event_time_span_listener",
    "register_scalar_listener",
    "unregister_event_duration_listener",
    "unregister_event_listener",
    "unregister_event_time_span_listener",
    "unregister_scalar_listener",
]


class _Listeners(list[Callable[..., None]]):
    def notify(self, event: str, *values: Any, **labels: Any) -> None:
        for listener in self.copy():
            listener(event, *values, **labels)


_events, _durations, _time_spans, _scalars = (_Listeners() for _ in range(4))

record_event = _events.notify
register_event_listener = _events.append
unregister_event_listener = _events.remove

record_event_duration_secs = _durations.notify
register_event_duration_secs_listener = _durations.append
unregister_event_duration_listener = _durations.remove

record_event_time_span = _time_spans.notify
register_event_time_span_listener = _time_spans.append
unregister_event_time_span_listener = _time_spans.remove

record_scalar = _scalars.notify
register_scalar_listener = _scalars.append
unregister_scalar_listener = _scalars.remove


def clear_event_listeners() -> None:
    for listeners in (_events, _durations, _time_spans, _scalars):
        listeners.clear()
