"""Patterns whose implementations do the same arithmetic as they do, so one bound holds for both ways."""

import contextlib

import numpy as np

import zyxf
from tests.fuzz.user_kernels import centre, centred, gate, gated, gated_backward
from zyxf import kernel


@zyxf.custom_vjp
def _fused_gate(x, w):
    return gated(x.ravel(), w.ravel())[0].reshape(x.shape)


def _pull_back(saved, dy):
    return tuple(part.reshape(dy.shape) for part in gated_backward(*(x.ravel() for x in (*saved, dy))))


_fused_gate.defvjp(lambda x, w: (_fused_gate(x, w), (x, w)), _pull_back)


def _fused_centre(x):
    y, peaks, _ = centred(x.reshape(-1, x.shape[-1]))
    return y.reshape(x.shape), peaks.reshape(*x.shape[:-1], 1)


def _are_alike(x, *others):
    return x.size > 0 and x.dtype != bool and all((y.shape, y.dtype) == (x.shape, x.dtype) for y in others)


@contextlib.contextmanager
def registered():
    example = zyxf.ShapeDtypeStruct((3, 5), np.float32)
    with (
        kernel.register(gate, _fused_gate, (example, example), where=_are_alike),
        kernel.register(centre, _fused_centre, (example,), where=_are_alike),
    ):
        yield
