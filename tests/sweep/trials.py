"""One call at one size, or its gradient: whether zyxf agrees with JAX, and how long each takes."""

import functools
import math
import re
from typing import NamedTuple

import jax
import numpy as np

import zyxf
from benchmarks.frameworks import JaxLike
from benchmarks.measure import Runner
from benchmarks.peers import start_peer
from tests.api.cases import Case, base_variant
from tests.api.differences import NAN_IN_JAX, is_excused
from tests.api.driver import Mismatch
from tests.api.operands import numpy_dtype
from tests.support import TOLERANCES
from tests.sweep.sizing import Sized
from tests.sweep.values import draw, recipes

TOLERANCE = 1e-3
# A GPU multiplies float32 matrices in TF32.
GPU_TOLERANCE = 5e-3
ROUNDS, ROUND_SECONDS, TRIAL_SECONDS = 5, 0.002, 1
# A speed under this gets more rounds, so that noise does not put it among the worst.
DOUBTED, MOST_ROUNDS = 0.7, 40
# JAX 0.11 does not fill an empty array, and rounding changes a large tridiagonal form wholly.
UNCOMPARED = {"numpy.empty", "numpy.empty_like", "lax.empty", "lax.linalg.tridiagonal"}
# Random vectors and scales make no reflections, so all but a few columns of their product overflow.
UNCOMPARED |= {"lax.linalg.householder_product"}
# JAX's cutoff for the rank grows with the points, and at these sizes drops a coefficient.
UNCOMPARED |= {"numpy.polyfit"}
# JAX's slope cancels near `loc`, and those few points are most of the sum that is the gradient in `loc`.
UNCOMPARED_GRADIENTS = {"scipy.stats.expon.logcdf"}
# On a GPU, JAX's are off by 1 / sqrt(2 n), as if an imaginary part that must be dropped reached cuFFT.
UNCOMPARED_GPU_GRADIENTS = {"numpy.fft.rfft", "numpy.fft.ihfft", "lax.fft"}


@functools.cache
def frameworks():
    return JaxLike("zyxf", zyxf), start_peer("jax", zyxf.default_backend() == "gpu")


@functools.lru_cache(12)
def _on_device(fw, recipe):
    return fw.to_device(draw(*recipe))


def _is_inexact(array):
    return jax.numpy.issubdtype(array.dtype, np.inexact)


def cotangents_of(sized):
    """The recipes of a gradient's further operands. Empty if there is nothing to differentiate."""
    if not any(map(_is_inexact, sized.types)):
        return ()
    results = filter(_is_inexact, jax.eval_shape(sized.function(jax), *sized.types))
    return tuple((f"cotangent {place}", "real", x.shape, x.dtype.name) for place, x in enumerate(results))


def _gradient(module, sized):
    function, count = sized.function(module), len(sized.operands)
    places = [place for place, operand in enumerate(sized.types) if _is_inexact(operand)]

    def gradient(*values):
        def inexact_results(*chosen):
            given = dict(enumerate(values[:count])) | dict(zip(places, chosen))
            return list(filter(_is_inexact, function(*given.values())))

        pull_back = module.vjp(inexact_results, *(values[place] for place in places))[1]
        return list(pull_back(list(values[count:])))

    return gradient


def distance(ours, theirs, ignores_their_nans=False):
    """The root mean square of each element's error, relative to its size plus the typical size."""
    if (ours.shape, ours.dtype) != (theirs.shape, theirs.dtype):
        return math.inf
    differs = ours != theirs
    if not differs.any():
        return 0.0
    if not _is_inexact(theirs):
        return math.sqrt(differs.mean())
    differs &= ~(np.isnan(theirs) & (np.isnan(ours) | ignores_their_nans))
    ours, theirs = (x.astype(np.result_type(x.dtype, np.float32), copy=False) for x in (ours, theirs))
    with np.errstate(all="ignore"):
        sizes = np.abs(theirs)
        typical = sizes.sum(where=np.isfinite(sizes), dtype=float) / sizes.size
        errors = np.fmin(np.abs(ours - theirs) / (sizes + np.float32(typical)), 1)
    return math.sqrt(np.square(errors).sum(where=differs, dtype=float) / sizes.size)


class Trial(NamedTuple):
    sized: Sized
    size: str
    layout: str
    # Empty unless the gradient is what runs.
    cotangents: tuple = ()

    def description(self):
        return {
            "name": self.sized.call.name,
            "call": self.sized.call.text,
            "grad": bool(self.cotangents),
            "size": self.size,
            "layout": self.layout,
            "shapes": {operand.name: operand.shape for operand in self.sized.operands},
        }

    @property
    def _recipes(self):
        return (*recipes(self.sized), *self.cotangents)

    def compiled(self, fw):
        """The jitted function, after compiling it for its operands' types."""
        module = zyxf if fw.name == "zyxf" else jax
        jitted = module.jit(_gradient(module, self.sized) if self.cotangents else self.sized.function(module))
        types = (module.ShapeDtypeStruct(recipe[2], numpy_dtype(recipe[3])) for recipe in self._recipes)
        jitted.lower(*types).compile()
        return jitted

    def start(self, fw, turn):
        """A runner, which has made its first call while it held the lock `turn`."""
        jitted, arguments = self.compiled(fw), tuple(_on_device(fw, recipe) for recipe in self._recipes)
        fw.wait_for(arguments)
        with turn:
            return Runner(fw, "jit", jitted, [arguments])

    def is_listed(self, aspect):
        """Whether tests/api knows of this difference from JAX."""
        case = Case(self.sized.call, base_variant(self.sized.call), bool(self.cotangents))
        return is_excused(Mismatch(case, "jitted", "plain", aspect, ""))

    def check(self, ours, theirs):
        """The error of the first calls, or None for a sampler that draws other values than JAX's."""
        is_gpu = zyxf.default_backend() == "gpu"
        gradients = UNCOMPARED_GRADIENTS | UNCOMPARED_GPU_GRADIENTS if is_gpu else UNCOMPARED_GRADIENTS
        uncompared = UNCOMPARED | gradients if self.cotangents else UNCOMPARED
        if not self.sized.call.values or self.is_listed("values") or self.sized.call.name in uncompared:
            return {"error": None, "passed": True}
        pairs = zip(ours.fw.to_host(ours.result), theirs.fw.to_host(theirs.result), strict=True)
        error = max(distance(*map(np.asarray, pair), self.is_listed(NAN_IN_JAX)) for pair in pairs)
        tolerance = GPU_TOLERANCE if is_gpu else TOLERANCE
        if narrow := re.search("b?float16", self.sized.call.text):
            tolerance = max(tolerance, TOLERANCES[narrow[0]])
        return {"error": error, "passed": error <= tolerance}


def times(ours, theirs):
    """The fastest of several alternating rounds, since noise only adds time."""
    once = [runner.seconds_per_call(1) for runner in (ours, theirs)]
    our_time, their_time = once
    for done in range(min(MOST_ROUNDS, int(TRIAL_SECONDS / sum(once)))):
        if done >= ROUNDS and their_time > DOUBTED * our_time:
            break
        # A lone call's time is mostly the wait for its end, so each round's length comes from the last's.
        our_time = min(our_time, ours.seconds_per_call(math.ceil(ROUND_SECONDS / our_time)))
        their_time = min(their_time, theirs.seconds_per_call(math.ceil(ROUND_SECONDS / their_time)))
    return {"zyxf_ms": 1000 * our_time, "jax_ms": 1000 * their_time, "speedup": their_time / our_time}
