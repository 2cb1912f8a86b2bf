"""A plan as JSON.

A tuple is an array. A dataclass or a named tuple is an object with its fields, and its class's name under
"is". Each distinct kernel is written once, in "kernels", and a launch holds its number.
"""

import dataclasses
import json
from typing import Any

import numpy as np

from zyxf.graph import dims
from zyxf.lower.plan import steps
from zyxf.lower.plan.steps import Kernel, Plan

# A new field with a default needs no new version. A field that is renamed, or changes its meaning, does.
VERSION = 1

# The only classes that reading makes.
_RECORDS: tuple[type, ...] = (
    dims.SymbolicDim,
    dims.Size,
    dims.Quotient,
    dims.Maximum,
    steps.Plan,
    steps.Slot,
    steps.TensorMap,
    steps.Gemm,
    steps.LapackCall,
    steps.CusolverCall,
    steps.Region,
    steps.Kernel,
    steps.Launch,
    steps.Copy,
    steps.Member,
    steps.Route,
    steps.StartCollective,
    steps.FinishCollective,
    steps.Repeat,
    steps.RepeatWhile,
    steps.Branch,
)
_NAMED = {record.__name__: record for record in _RECORDS}
_FIELDS = {
    record: getattr(record, "_fields", None) or [field.name for field in dataclasses.fields(record)]
    for record in _RECORDS
}
_PLAIN = frozenset([int, bool, str, type(None)])


def plan_to_json(written: Plan) -> str:
    """Raises `TypeError` for a plan that calls Python, which is not data."""
    kernels = {kernel: number for number, kernel in enumerate(dict.fromkeys(written.kernels))}

    def encode(item: Any) -> Any:
        kind = type(item)
        if kind in _PLAIN:
            return item
        if kind is tuple:
            return [encode(part) for part in item]
        if kind is Kernel:
            return kernels[item]
        return int(item) if isinstance(item, np.integer) else encode_record(item)

    def encode_record(item: Any) -> dict[str, Any]:
        kind = type(item)
        if kind not in _FIELDS:
            raise TypeError(f"A plan that holds a {kind.__name__} cannot be written as JSON.")
        return {"is": kind.__name__, **{name: encode(getattr(item, name)) for name in _FIELDS[kind]}}

    document = {"version": VERSION, "kernels": [*map(encode_record, kernels)], "plan": encode(written)}
    return json.dumps(document, separators=(",", ":"))


def plan_from_json(text: str | bytes) -> Plan:
    """Raises `ValueError` if `text` is not laid out as a plan of this version."""
    kernels: dict[int, Kernel] = {}

    def decode(item: Any) -> Any:
        if type(item) is list:
            return tuple(map(decode, item))
        if type(item) is not dict:
            return item
        record = _NAMED[item.pop("is")]
        fields = {name: decode(part) for name, part in item.items()}
        if record is steps.Launch:
            fields["kernel"] = kernels[fields["kernel"]]
        return record(**fields)

    try:
        document = json.loads(text)
        if document["version"] != VERSION:
            raise ValueError(f"The plan is of version {document['version']}, but zyxf reads {VERSION}.")
        kernels.update(enumerate(decode(document["kernels"])))
        read = decode(document["plan"])
    except (KeyError, TypeError) as error:
        raise ValueError(f"The JSON is not that of a plan ({error!r}).") from None
    if type(read) is not Plan:
        raise ValueError(f"The JSON holds a {type(read).__name__} in place of a plan.")
    return read
