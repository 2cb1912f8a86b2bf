"""Meshes of logical devices that `zyxf.devices()` does not list, so that other tests still see one."""

import collections
import functools

import numpy as np

import zyxf


@functools.cache
def logical_devices(device):
    return [device, *(device.twin(100 + number) for number in range(1, 8))]


def mesh_of(devices, kind="Auto", **sizes):
    types = (zyxf.sharding.AxisType[kind],) * len(sizes)
    return zyxf.make_mesh(tuple(sizes.values()), tuple(sizes), types, devices=devices)


def collectives(function, *args):
    return zyxf.jit(function).lower(*args).compile().collectives


def census(function, *args):
    """How many times a call runs each kind of collective."""
    counts = collections.Counter()
    for each in collectives(function, *args):
        counts[each.name] += each.times
    return dict(counts)


def assert_close(actual, expected, tolerance=1e-5):
    assert zyxf.tree.structure(actual) == zyxf.tree.structure(expected)
    for ours, theirs in zip(zyxf.tree.leaves(actual), zyxf.tree.leaves(expected)):
        np.testing.assert_allclose(np.asarray(ours), np.asarray(theirs), tolerance, tolerance, strict=True)
