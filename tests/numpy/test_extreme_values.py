"""Elementwise functions and their derivatives, over the whole range of each dtype."""

import ml_dtypes
import numpy as np
import pytest

import zyxf
from tests.numpy.closed_forms import ANALYTIC, BINARY, REAL
from zyxf import lax, nn
from zyxf import numpy as jnp

ULPS = 8
# These slopes come from the rounded result, so their error is in ulps of 1.
FROM_THE_RESULT = {"jnp.tanh(x)", "nn.sigmoid(x)"}
# These multiply such a slope by the operand, until it is 0.
GATED = {"nn.silu(x)", "nn.gelu(x)", "nn.mish(x)"}


def points(dtype):
    info = ml_dtypes.finfo(dtype)
    eps, least, most = float(info.eps), float(info.tiny), float(info.max)
    small = [least * 3, least**0.75, least**0.5 * 0.3, least**0.35, least**0.25, 1e-4, 0.01]
    middle = [0.3, 0.7, 1 - 2 * eps, 1 + 2 * eps, 1.5, 2.7, 5.3, 9.1, 17.2, 40.6, 85.3, 100.1, 1000.4]
    sizes = np.array([*small, *middle, most**0.25, most**0.35, most**0.5 * 3, most**0.75, most * 0.9])
    return np.concatenate([sizes, -sizes]).astype(dtype)


def pairs(dtype):
    return [grid.ravel() for grid in np.meshgrid(points(dtype), points(dtype))]


def wide(x):
    return np.asarray(x).astype(complex if x.dtype.kind == "c" else float)


def slope(function, place=0):
    def derivative(*operands):
        result, pullback = zyxf.vjp(function, *operands)
        return pullback(jnp.ones_like(result))[place]

    return derivative


def parsed(text):
    return eval(f"lambda x, y=None: {text}", {"jnp": jnp, "lax": lax, "nn": nn})


@np.errstate(all="ignore")
def misses(label, actual, reference, operands, among, floor=0):
    """Where the error exceeds a few ulps of the result, and what a few ulps of each operand would change."""
    info, exact = ml_dtypes.finfo(actual.dtype), list(map(wide, operands))
    eps, expected = float(info.eps), reference(*exact)
    nudged = [
        reference(*exact[:place], exact[place] * factor, *exact[place + 1 :])
        for place in range(len(exact))
        for factor in (1 - eps, 1 + eps)
    ]
    allowed = eps * (abs(expected) + floor) + np.fmax.reduce(abs(nudged - expected)) + float(info.tiny)
    among = among & (abs(expected) < float(info.max) / 2)
    assert among.sum() > 10, label
    wrong = np.flatnonzero(among & ~(abs(wide(actual) - expected) <= ULPS * allowed))
    return [f"{label} at {[x[i] for x in exact]} is {wide(actual)[i]}, not {expected[i]}" for i in wrong[:2]]


@np.errstate(all="ignore")
def has_result(reference, *operands):
    return abs(reference(*map(wide, operands))) < float(ml_dtypes.finfo(operands[0].dtype).max)


def check_unary(table, x, wrap):
    def orders(x):
        return {text: [(f := parsed(text))(x), slope(f)(x), slope(slope(f))(x)] for text in table}

    found = []
    for text, (value, first, second) in wrap(orders)(jnp.asarray(x)).items():
        references, size = table[text], abs(wide(x))
        among = has_result(references[0], x)
        if x.dtype.kind == "c":
            # Near 0, a second derivative is the difference of two terms of size 1.
            floors = 0, size < 1
        else:
            floors = (
                text in FROM_THE_RESULT,
                np.clip(size, 1, 20) if text in GATED else text in FROM_THE_RESULT,
            )
        found += misses(text, value, references[0], [x], among)
        found += misses(f"{text}'", first, references[1], [x], among, floors[0])
        among &= size < float(ml_dtypes.finfo(x.dtype).max) / 4
        found += misses(f"{text}''", second, references[2], [x], among, floors[1])
    assert not found, "\n".join(found)


def check_binary(dtype, wrap):
    def partials(x, y):
        return {text: [(f := parsed(text))(x, y), slope(f)(x, y), slope(f, 1)(x, y)] for text in BINARY}

    operands, found = pairs(dtype), []
    for text, results in wrap(partials)(*map(jnp.asarray, operands)).items():
        among = has_result(BINARY[text][0], *operands)
        for name, actual, reference in zip(("", "d/dx ", "d/dy "), results, BINARY[text]):
            found += misses(name + text, actual, reference, operands, among)
    assert not found, "\n".join(found)


def check(dtype, wrap):
    if dtype == np.complex64:
        real, imaginary = pairs(np.float32)
        check_unary(ANALYTIC, (real + 1j * imaginary).astype(dtype), wrap)
    else:
        check_unary(ANALYTIC | REAL, points(dtype), wrap)
        check_binary(dtype, wrap)


@pytest.mark.parametrize("dtype", [np.float32, ml_dtypes.bfloat16, np.float16, np.complex64])
def test_unjitted(dtype, host):
    check(dtype, lambda function: function)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [np.float32, np.float16, np.complex64])
def test_jitted(dtype):
    check(dtype, zyxf.jit)
