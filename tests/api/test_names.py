"""Every public name has a row, and JAX's parameters. The rows that need no arrays are run here too."""

import inspect
import io
import re
from pathlib import Path
from types import ModuleType

import jax
import jax.experimental.checkify
import jax.extend
import numpy as np
import pytest

import zyxf
from tests.api.cases import namespace, resolve
from tests.api.differences import MISSING_PARAMETERS, OTHER_SIGNATURES
from tests.api.table import TABLE
from tests.support import JAX_IS_REFERENCE
from zyxf.core.array import ConcreteArray
from zyxf.core.packed import PackedArray
from zyxf.core.tracing import Tracer


def public_names(module):
    for name in module.__all__:
        value = getattr(module, name)
        if isinstance(value, ModuleType):
            yield from public_names(value)
        else:
            yield f"{module.__name__}.{name}".removeprefix("zyxf.")


def array_members():
    """Methods and properties, but not those that every class has."""

    class Plain:
        """From Python 3.13, a class statement adds members that `type()` does not."""

    plain = set(dir(Plain)) - {"__eq__", "__ne__", "__lt__", "__le__", "__gt__", "__ge__"}
    plain |= {"__annotations__", "__annotate_func__", "__array_priority__", "__slots__"}
    return [f"Array.{name}" for name in dir(zyxf.Array) if name not in plain and not re.match("_[^_]", name)]


def test_every_public_name_has_a_row_and_every_row_a_name():
    public = {*public_names(zyxf), *array_members()}
    rows = {*TABLE.calls, *TABLE.facts, *TABLE.covered}
    assert not public - rows, f"Add rows to tests/api/table for {sorted(public - rows)}"
    assert not rows - public, f"These rows are not of public names: {sorted(rows - public)}"


def test_a_file_that_covers_a_name_uses_it():
    tests = Path(__file__).parent.parent
    assert not [
        f"{path} does not use {name}"
        for name, path in TABLE.covered.items()
        if not re.search(rf"\.{name.rpartition('.')[2]}\b", (tests / path).read_text())
    ]


def raised(function, *args):
    try:
        function(*args)
    except Exception as error:
        return type(error).__name__


def saved(array):
    file = io.BytesIO()
    np.save(file, array)
    file.seek(0)
    return file


@pytest.mark.filterwarnings("ignore:.*(narrowed|truncated) to")
@pytest.mark.parametrize("name", TABLE.facts)
def test_facts_print_as_in_jax(name, host):
    for text in TABLE.facts[name]:
        ours, theirs = (
            repr(eval(text, namespace(module, name) | {"raised": raised, "saved": saved}))
            for module in (zyxf, jax)
        )
        assert ours == theirs, text


def test_arrays_and_tracers_show_no_attribute_that_jax_lacks():
    """Other libraries guess at an object by its names: Matplotlib calls `to_numpy`, and pandas `read`."""
    x = zyxf.numpy.arange(3)
    assert x.aval == zyxf.typeof(x)
    shown = {name for kind in (ConcreteArray, PackedArray, Tracer) for name in dir(kind) if name[0] != "_"}
    assert not shown - set(dir(jax.numpy.arange(3)))


def signature_faults(name):
    """A call that JAX accepts must bind the same way: by position, and by each keyword that JAX allows."""
    try:
        ours, theirs = (inspect.signature(resolve(module, name)).parameters for module in (zyxf, jax))
    except (TypeError, ValueError):
        return  # A constant, or a built-in with no signature.
    by_position = [p.name for p in ours.values() if p.kind <= p.POSITIONAL_OR_KEYWORD]
    for place, wanted in enumerate(theirs.values()):
        # `new_val` is the argument of each of JAX's option contexts, and is given by position.
        if (
            wanted.name.startswith("_")
            or wanted.name == "new_val"
            or wanted.name in MISSING_PARAMETERS.get(name, "").split()
        ):
            continue
        if wanted.kind in (wanted.POSITIONAL_OR_KEYWORD, wanted.KEYWORD_ONLY):
            found = ours.get(wanted.name)
            if found is None or found.kind == found.POSITIONAL_ONLY:
                yield f"{name} lacks the keyword {wanted.name}"
            elif wanted.kind != wanted.KEYWORD_ONLY and by_position[place : place + 1] != [wanted.name]:
                yield f"{name} does not take {wanted.name} at position {place}"
            elif found.default is found.empty and wanted.default is not wanted.empty:
                yield f"{name} has no default for {wanted.name}"


@pytest.mark.skipif(not JAX_IS_REFERENCE, reason="later versions add and rename parameters")
def test_parameters_are_those_of_jax():
    names = [name for name in public_names(zyxf) if name not in OTHER_SIGNATURES]
    assert not [fault for name in names for fault in signature_faults(name)]
