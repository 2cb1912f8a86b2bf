"""Runs cases on JAX and on zyxf, and lists the mismatches. A compile is the cost, so cases share programs."""

import contextlib
import functools
import warnings
from typing import NamedTuple

import jax
import numpy as np

import zyxf
from tests.api.cases import cases_of, outcome, rotating
from tests.api.differences import NAN_IN_JAX, NAN_IN_ZYXF, is_excused
from tests.api.operands import Variant, data
from tests.overheads import QUICK_XLA
from tests.support import JAX_IS_REFERENCE, TOLERANCES

FURTHER_KERNEL_CASES = 1


class Result(NamedTuple):
    outline: str
    types: list
    # NumPy arrays, for each flavour of data.
    values: dict


class Mismatch(NamedTuple):
    case: object
    mode: str
    flavour: str
    # "raises", "structure", "shape", "dtype", "weak type", "values", "NaN in JAX" or "NaN in zyxf"
    aspect: str
    detail: str

    @property
    def heading(self):
        return f"{self.case} {self.mode}, {self.flavour} data"

    def __str__(self):
        return f"{self.heading}: {self.aspect}: {self.detail}"


def mismatches(calls):
    """All that differs from JAX in these calls, and is not a listed difference."""
    cases = [case for call in calls for case in cases_of(call)]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        expected = oracle(cases)
        found = [
            Mismatch(case, "in JAX", "plain", "raises", expected[case])
            for case in cases
            if case.is_base and not isinstance(expected[case], Result)
        ]
        expected = {case: result for case, result in expected.items() if isinstance(result, Result)}
        # Outside `jit` a CPU evaluates with NumPy anyway, and so spares a compile for each loop.
        with zyxf.config.override("device", "numpy"):
            expected |= _own_values([case for case in expected if not case.call.values], expected)
            found += _unjitted(expected, expected) + _mapped(expected)
        raising = {mismatch.case for mismatch in found if mismatch.aspect == "raises"}
        chosen = _kernel_cases([case for case in expected if case not in raising], expected)
        found += _jitted(chosen, expected)
        if zyxf.devices()[0].platform == "gpu":
            found += _unjitted(chosen, expected)
    return [mismatch for mismatch in found if not is_excused(mismatch)]


def oracle(cases):
    """JAX's `Result` for each case, or the text of its refusal."""
    results = {}
    for x64 in (False, True):
        with jax.enable_x64(x64):
            group = [case for case in cases if case.variant.x64 == x64]
            results |= _compiled(jax, [case for case in group if not case.call.concrete])
            results |= {case: _eager(jax, case, ["plain"]) for case in group if case.call.concrete}
    return results


@functools.cache
def _compiler_options():
    """XLA's options come and go between versions."""
    known = {}
    for name, value in QUICK_XLA.items():
        with contextlib.suppress(jax.errors.JaxRuntimeError):
            jax.jit(lambda x: x, compiler_options={name: value})(0)
            known[name] = value
    return known


def _describe(error):
    return f"{type(error).__name__}: {str(error)[:200]}"


def _types(arrays):
    # A comparison of weak operands is a weak bool only in JAX.
    return [(x.shape, x.dtype, x.weak_type and x.dtype != bool) for x in arrays]


def _eager(module, case, flavours):
    values = {}
    try:
        for flavour in flavours:
            operands = [module.device_put(data(operand, flavour)) for operand in case.operands]
            arrays, outline = outcome(module, case, operands)
            values[flavour] = [np.asarray(array) for array in arrays]
    except Exception as error:
        return _describe(error)
    return Result(outline, _types(arrays), values)


def _compiled(module, cases):
    """One program for all the cases. If it fails, its halves, so that the failure names its case."""
    # Tame cases have inputs of their own, since their loops may never end on other data.
    inputs = dict.fromkeys((operand, case.call.tame) for case in cases for operand in case.operands)
    results = {}

    def program(*values):
        given, outputs = dict(zip(inputs, values)), []
        for case in cases:
            try:
                arrays, outline = outcome(module, case, [given[o, case.call.tame] for o in case.operands])
                results[case] = Result(outline, _types(arrays), {})
                if module is jax and not (case.call.values and case.has_values):
                    arrays = []
            except Exception as error:
                arrays, results[case] = [], _describe(error)
            outputs.append(arrays)
        return outputs

    compiled = jax.jit(program, compiler_options=_compiler_options()) if module is jax else zyxf.jit(program)
    try:
        for flavour in dict.fromkeys(flavour for case in cases for flavour in [*case.flavours, "other"]):
            outputs = compiled(
                *(data(o, "other" if tame and flavour != "plain" else flavour) for o, tame in inputs)
            )
            for case, arrays in zip(cases, outputs):
                if isinstance(results[case], Result):
                    results[case].types[: len(arrays)] = _types(arrays)
                    results[case].values[flavour] = [np.asarray(array) for array in arrays]
    except Exception as error:
        if len(cases) == 1:
            return {cases[0]: _describe(error)}
        return _compiled(module, cases[: len(cases) // 2]) | _compiled(module, cases[len(cases) // 2 :])
    return results


def _own_values(cases, expected):
    """Where JAX gives only the types, `vmap` and kernels must agree with zyxf's un-jitted values."""
    results = {}
    for case in cases:
        with zyxf.enable_x64(case.variant.x64):
            own = _eager(zyxf, case, ["plain", "other"] if case.is_base else ["plain"])
        if isinstance(own, Result):
            results[case] = expected[case]._replace(values=own.values)
    return results


def _unjitted(cases, expected):
    found = []
    for case in cases:
        with zyxf.enable_x64(case.variant.x64):
            actual = _eager(zyxf, case, ["plain"] if case.call.concrete else case.flavours)
        found += _compare(case, "un-jitted", actual, expected[case], expected)
    return found


def _mapped(expected):
    """`vmap` over two sets of data must give JAX's results for each."""
    found, flavours = [], ("plain", "other")
    for case, result in expected.items():
        if case.is_base and case.operands and result.types and not case.call.concrete:
            stacks = [np.stack([data(o, flavour) for flavour in flavours]) for o in case.operands]
            try:
                arrays = zyxf.vmap(lambda *values, case=case: outcome(zyxf, case, values)[0])(*stacks)
                values = {f: [np.asarray(x)[lane] for x in arrays] for lane, f in enumerate(flavours)}
                actual = Result(result.outline, [(s[1:], *rest) for s, *rest in _types(arrays)], values)
            except Exception as error:
                actual = _describe(error)
            found += _compare(case, "under vmap", actual, result, expected)
    return found


def _kernel_cases(cases, expected):
    """For each name, its first case. Unless it is costly, also a rotating one with a result to compute."""
    rows = {}
    for case in cases:
        if case.has_values and not case.call.concrete and not case.variant.x64:
            row = rows.setdefault(case.call.name, [])
            if not row or any(0 not in shape for shape, _, _ in expected[case].types):
                row.append(case)
    return [
        case
        for name, row in rows.items()
        for case in [row[0], *rotating(row[1:], 0 if row[0].call.costly else FURTHER_KERNEL_CASES, name)]
    ]


def _jitted(cases, expected):
    found = []
    for case, actual in _compiled(zyxf, cases).items():
        if isinstance(actual, Result):
            actual = actual._replace(values={flavour: actual.values[flavour] for flavour in case.flavours})
        found += _compare(case, "jitted", actual, expected[case], expected)
    return found


def _compare(case, mode, actual, wanted, expected):
    def mismatch(aspect, ours, theirs, flavour="plain"):
        return Mismatch(case, mode, flavour, aspect, f"{ours}, but JAX gives {theirs}")

    if not isinstance(actual, Result):
        return [mismatch("raises", actual, "a result")]
    ours, theirs = actual.outline, wanted.outline
    if not JAX_IS_REFERENCE:
        # Later versions return tuples where 0.10 returns lists.
        ours, theirs = ours.replace("list", "tuple"), theirs.replace("list", "tuple")
    if ours != theirs:
        return [mismatch("structure", ours, theirs)]
    found = []
    for place, aspect in enumerate(["shape", "dtype", "weak type"]):
        ours, theirs = ([str(kind[place]) for kind in result.types] for result in (actual, wanted))
        if ours != theirs:
            found.append(mismatch(aspect, ours, theirs))
            if aspect != "weak type":
                return found
    for flavour, arrays in actual.values.items() if case.has_values else ():
        for place, (ours, theirs) in enumerate(zip(arrays, wanted.values[flavour])):
            wrong = ~_close(ours, theirs, case)
            if wrong.any() and theirs.dtype.name in ("float16", "bfloat16"):
                with contextlib.suppress(KeyError):
                    wide = expected[case._replace(variant=Variant(("float32", "float32")))]
                    wrong &= ~_as_accurate(ours, theirs, wide.values[flavour][place], case)
            ours_nan, theirs_nan = ours != ours, theirs != theirs
            kinds = {NAN_IN_JAX: theirs_nan, NAN_IN_ZYXF: ours_nan, "values": ~(ours_nan | theirs_nan)}
            found += [
                mismatch(aspect, *_excerpt(case, flavour, wrong & among, ours, theirs), flavour)
                for aspect, among in kinds.items()
                if (wrong & among).any()
            ]
    return found


def _close(ours, theirs, case):
    if theirs.dtype.name not in TOLERANCES:
        return np.asarray((ours == theirs) | ((ours != ours) & (theirs != theirs)))
    tolerance = TOLERANCES[theirs.dtype.name]
    if case.call.tolerance:
        # A row's tolerance is for float32, and float64's is wider by the same factor.
        widened = tolerance * case.call.tolerance / TOLERANCES["float32"]
        tolerance = tolerance if theirs.dtype.itemsize == 2 else widened
    wide = np.complex128 if theirs.dtype.kind == "c" else np.float64
    return np.asarray(
        np.isclose(ours.astype(wide), theirs.astype(wide), tolerance, tolerance, equal_nan=True)
    )


def _as_accurate(ours, theirs, wide, case):
    """16-bit steps round in other places than JAX's, so it is enough to be as near float32's result."""
    if case.variant.dtypes[0] != case.variant.dtypes[1] or wide.shape != theirs.shape:
        return np.zeros(theirs.shape, bool)
    error, allowed = (np.abs(x.astype(np.float64) - wide) / (1 + np.abs(wide)) for x in (ours, theirs))
    worst = allowed[np.isfinite(allowed)].max(initial=0)
    return (error <= worst + TOLERANCES[theirs.dtype.name]) | (ours == wide)


def _excerpt(case, flavour, wrong, ours, theirs):
    operands = [data(operand, flavour) for operand in case.operands]
    at = ", ".join(str(x[wrong][:4].tolist()) for x in operands if x.shape == wrong.shape)
    return f"{ours[wrong][:4].tolist()}", f"{theirs[wrong][:4].tolist()}" + (f" at {at}" if at else "")
