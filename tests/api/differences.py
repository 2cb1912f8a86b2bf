"""Where zyxf does not give JAX's result.

Each entry is in docs/reference/differences.md, and excuses as little as it can.
"""

import fnmatch
import re
from typing import NamedTuple

from tests.support import JAX_IS_REFERENCE
from zyxf import kernel, nn, optim

WEAK = r"\[(float|int|\w+ with float),"
UNSIGNED_OR_LIMITS = r"\[uint|\[int8, odd\].* extreme"
NAN_IN_JAX, NAN_IN_ZYXF = "NaN in JAX", "NaN in zyxf"


class Difference(NamedTuple):
    # Shell patterns.
    names: str
    aspects: tuple[str, ...]
    # A regular expression, which is looked for in a mismatch's heading.
    where: str


def _only(names, where, *aspects):
    return Difference(names, aspects, where)


DIFFERENCES = {
    "JAX's gradient is NaN where the derivative has a value or a limit, or outside the support": _only(
        "numpy.vander numpy.polyfit scipy.special.xlog1py scipy.special.factorial scipy.special.expn "
        "scipy.stats.*",
        "grad of",
        NAN_IN_JAX,
    ),
    "JAX's gradient is NaN from 1.5 to 2": _only("scipy.special.spence", "grad of", NAN_IN_JAX),
    "JAX gives NaN at an infinity where there is a limit": _only(
        "numpy.i0 numpy.trapezoid lax.igamma* scipy.special.i[01] scipy.special.beta scipy.special.betaln "
        "scipy.special.gammainc* scipy.special.kl_div scipy.stats.poisson.cdf scipy.stats.gamma.*pdf "
        "scipy.stats.chi2.*pdf scipy.stats.t.*",
        "extreme",
        NAN_IN_JAX,
    ),
    "JAX gives a number at a NaN": _only(
        "scipy.special.rel_entr scipy.stats.gamma.*pdf scipy.stats.binom.* scipy.stats.truncnorm.* "
        "scipy.stats.uniform.cdf",
        "extreme",
        NAN_IN_ZYXF,
    ),
    "A scale that is not positive": _only(
        "scipy.stats.expon.* scipy.stats.laplace.* scipy.stats.uniform.cdf",
        r"f\(1, 0, a\).* extreme",
        *("values", NAN_IN_ZYXF),
    ),
    "Cauchy's far tails": _only("scipy.stats.cauchy.log[cs]*f", "extreme", "values"),
    "Cauchy's quantiles of 0, of 1, and of what is no probability": _only(
        "scipy.stats.cauchy.ppf scipy.stats.cauchy.isf", "kinks|extreme", "values", NAN_IN_ZYXF
    ),
    "JAX draws these from a uniform sample of 16 bits": _only(
        "random.cauchy random.lognormal random.pareto random.wald", "float16'", "values"
    ),
    "Slopes that JAX takes from a special case": _only(
        "numpy.ldexp scipy.special.i0 scipy.special.ndtri scipy.stats.norm.ppf scipy.stats.norm.isf",
        "grad of.* kinks",
        "values",
    ),
    "JAX gives NaN at an infinity where a simple formula has a limit": _only(
        "numpy.interp numpy.sinc nn.soft_sign nn.squareplus", "extreme", NAN_IN_JAX
    ),
    "A zeroth power is flat at 0": _only(
        "numpy.pow* numpy.float_power Array.__*pow__", "grad of.* kinks", NAN_IN_JAX
    ),
    "JAX's 1 + tanh cancels": _only("nn.gelu", "grad of.*complex", "values"),
    "A weight of 0 has a slope": _only("*.logsumexp", r"grad of f\(m, 1, v.* kinks", "values"),
    "JAX's integers wrap around in an activation's formula": _only(
        "nn.log_sigmoid nn.soft_sign nn.squareplus nn.standardize", UNSIGNED_OR_LIMITS, "values"
    ),
    "JAX's derivative has the wrong sign left of the imaginary axis": _only(
        "numpy.arccosh numpy.acosh lax.acosh", "grad of.*complex", "values"
    ),
    "JAX's integers wrap around before they become floats": _only(
        "*.softmax *.log_softmax nn.log1mexp numpy.linalg.vector_norm numpy.unravel_index",
        UNSIGNED_OR_LIMITS,
        *("values", NAN_IN_JAX, NAN_IN_ZYXF),
    ),
    "JAX passes over the least integer": _only("*.partition *.argpartition", r"\[int8.* extreme", "values"),
    "JAX looks only at the real part": _only("*.all *.any", "complex.* kinks", "values"),
    "JAX ignores fill_value for an empty array": _only(
        "*.nonzero numpy.argwhere numpy.flatnonzero numpy.where", "fill_value.*, no (rows|columns)", "values"
    ),
    "Coordinates that repeat": _only("numpy.gradient", r"rising.*\[bool", NAN_IN_JAX),
    "JAX divides by a False": _only("numpy.fmod", r"\[bool", "values"),
    "Padding counts as 0 times an infinite or NaN tap": _only(
        "numpy.convolve numpy.correlate", "extreme", NAN_IN_ZYXF
    ),
    "Narrow integers widen, as the Array API asks": _only("numpy.cumulative_prod", "int", "dtype"),
    "The norm of integers is a float": _only("numpy.linalg.vector_norm", r"\[(u?int|bool)", "dtype"),
    "An empty axis has no mean to pad with": _only("numpy.pad", "'mean'.*no columns", "raises"),
    "More reflectors than rows": _only("lax.linalg.ormqr", "no columns", "raises"),
    "An empty real signal, as in NumPy": _only("numpy.fft.rfft2 numpy.fft.rfftn", "no columns", "raises"),
    "An empty operand gives an empty result, as in SciPy": _only(
        "scipy.signal.fftconvolve scipy.signal.convolve scipy.signal.correlate", "no rows|no columns", "shape"
    ),
    "A grid needs two points": _only("scipy.interpolate.*", "size 1", "raises"),
    "Complex labels": _only("nn.one_hot", "complex", "raises"),
    "A power of weak operands is weak": _only("Array.__rpow__", WEAK, "weak type"),
    "Weak arrays": _only(
        "numpy.linalg.* lax.linalg.* scipy.linalg.* lax.psum* lax.pmean lax.pmax lax.pmin numpy.setxor1d "
        "numpy.intersect1d scipy.stats.multivariate_normal.* scipy.stats.bernoulli.ppf "
        "scipy.sparse.linalg.* lax.custom_linear_solve scipy.signal.detrend lax.random_gamma_grad "
        "scipy.interpolate.*",
        WEAK,
        "weak type",
    ),
    "Attention's softmax is in float32 on both sides": _only("nn.dot_product_attention", "float64", "values"),
    "JAX returns an empty signal three times": _only(
        "scipy.signal.stft scipy.signal.welch scipy.signal.csd", "no rows|no columns", "shape", "raises"
    ),
    "Operands of lax need one dtype": _only("lax.random_gamma_grad", r"\w+ with float", "raises"),
    "The side of a branch cut": _only("nn.log1mexp", "complex.* kinks", "values"),
    "JAX rounds some steps to 16 bits": _only("scipy.fft.idct*", "float16", "values"),
}
# What JAX has changed since 0.10, which zyxf follows.
LATER_CHANGES = {
    "A default dtype": _only("numpy.tri", "x64", "dtype"),
    "A slope outside the domain": _only("numpy.arccosh numpy.acosh lax.acosh", "grad of", NAN_IN_JAX),
    "The gradient is not made symmetric": _only(
        "scipy.linalg.cholesky scipy.linalg.cho_factor", "grad of", "values"
    ),
    "A weak result": _only("numpy.log2", WEAK, "weak type"),
    "Limits": _only("numpy.sinc *.digamma lax.lgamma *.gammaln *.gamma", "kinks|extreme", NAN_IN_ZYXF),
}


def is_excused(mismatch):
    refused = mismatch.aspect == "raises" and mismatch.detail.startswith(("ValueError", "TypeError"))
    if refused and not JAX_IS_REFERENCE and not mismatch.case.is_base:
        # Later versions accept more dtypes and edge shapes.
        return True
    listed = DIFFERENCES if JAX_IS_REFERENCE else DIFFERENCES | LATER_CHANGES
    name = mismatch.case.call.name
    return any(
        mismatch.aspect in aspects
        and re.search(where, mismatch.heading)
        and any(fnmatch.fnmatchcase(name, pattern) for pattern in names.split())
        for names, aspects, where in listed.values()
    )


# JAX's parameters that zyxf lacks, so that giving one raises.
MISSING_PARAMETERS = {
    **dict.fromkeys(["P", "sharding.PartitionSpec"], "unreduced reduced"),
    "ShapeDtypeStruct": "manual_axis_type is_ref",
    "interpreters.partial_eval.trace_to_jaxpr_dynamic": "keep_inputs lower auto_dce",
    "api_util.debug_info": "static_argnums static_argnames result_paths_thunk sourceinfo signature",
    "api_util.flatten_axes": "kws tupled_args",
    **dict.fromkeys(["api_util.flatten_fun", "api_util.flatten_fun_nokwargs"], "use_eq_store unk_names"),
    "extend.core.unmapped_aval": "explicit_mesh_axis",
    "interpreters.batching.bdim_at_front": "mesh_axis",
    "debug.visualize_sharding": "use_color scale min_width max_width color_map",
    **dict.fromkeys(["new_ref", "ref.new_ref", "empty_ref", "ref.empty_ref"], "memory_space kind"),
    "jit": "compiler_options",
    "lax.all_gather": "to",
    "sharding.ManualAxisType": "unreduced reduced",
    "local_devices": "host_id",
    "tree_util.Partial": "func",
}
# zyxf's own names, and classes that only the framework constructs.
OTHER_SIGNATURES = {
    "compat.install",
    "errors.DeviceError",
    "core.Tracer",
    "Ref",
    "Shard",
    "ref.AbstractRef",
    "ref.Ref",
    # JAX has withdrawn these two, which many programs still call.
    "device_put_replicated",
    "device_put_sharded",
    "errors.CollectiveError",
    *(f"debug.{name}" for name in ("Page", "flags", "to_dot", "visualize")),
    *(f"distributed.{name}" for name in ("barrier", "broadcast", "initialize", "shard")),
    "profiler.Profile",
    "debug_bounds",
    "experimental.checkify.Error",
    "export.Exported",
    *(f"extend.core.{name}" for name in ("AbstractValue", "OpaqueTraceState", "ShapedArray", "eval_jaxpr")),
    *(f"extend.core.{name}" for name in ("Jaxpr", "JaxprEqn", "Var", "trace_state_clean")),
    "extend.linear_util.WrappedFun",
    # JAX curries these, so their signatures are not how they are called.
    *(f"extend.linear_util.transformation{end}" for end in ("", "2", "_with_aux", "_with_aux2")),
    "interpreters.ad.JVPTracer",
    "interpreters.mlir.emit_python_callback",
    "interpreters.batching.moveaxis",
    "interpreters.partial_eval.PartialVal",
    "io.load",
    "io.metadata",
    "io.save",
    *(f"kernel.{name}" for name in kernel.__all__),
    "load_compiled",
    *(f"nn.{name}" for name in nn.__all__ if name[0].isupper() or name in ("field", "inference_mode")),
    "nn.load_state_dict",
    *(f"optim.{name}" for name in optim.__all__),
    "stages.Compiled",
    "stages.Lowered",
    "stages.Traced",
}
