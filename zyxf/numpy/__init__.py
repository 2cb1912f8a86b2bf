"""NumPy's functions on `Array`, with the signatures and dtype rules of `jax.numpy`.

Arrays are immutable: write `x = x.at[i].set(y)` for `x[i] = y`, and leave `out` unset. Most functions take
arrays and numbers but not lists, which `array` converts.

The default dtypes are float32 and int32, and 64-bit dtypes are narrowed to them, unless `enable_x64` is on. A
Python number is weakly typed: it takes the dtype of the array that it meets, if that is of its kind.

An index out of range does not raise: `x[i]` clamps it, and an update skips it. Under `jit` every shape must
be known while tracing, so a function whose result's size depends on the data, such as `nonzero`, needs
`size`.
"""

from numpy import (
    array_repr,
    array_str,
    can_cast,
    character,
    complexfloating,
    dtype,
    e,
    euler_gamma,
    flexible,
    floating,
    generic,
    get_printoptions,
    index_exp,
    inexact,
    inf,
    integer,
    iterable,
    nan,
    newaxis,
    number,
    object_,
    pi,
    printoptions,
    s_,
    save,
    savez,
    set_printoptions,
    signedinteger,
    unsignedinteger,
)
from numpy.exceptions import ComplexWarning

from zyxf.core.array import Array
from zyxf.dtypes import finfo, iinfo
from zyxf.numpy import array_api, fft, linalg, methods
from zyxf.numpy.arithmetic import (
    absolute,
    angle,
    ceil,
    clip,
    conjugate,
    copysign,
    divmod,
    fabs,
    floor,
    floor_divide,
    fmod,
    imag,
    nan_to_num,
    positive,
    power,
    real,
    reciprocal,
    remainder,
    rint,
    round,
    sign,
    signbit,
    square,
    true_divide,
    trunc,
)
from zyxf.numpy.arranging import block, diagflat, rollaxis, rot90
from zyxf.numpy.array_api import cumulative_prod, cumulative_sum, isdtype
from zyxf.numpy.calculus import ediff1d, gradient, interp, trapezoid, unwrap
from zyxf.numpy.choosing import choose, piecewise, select
from zyxf.numpy.conversion import (
    array,
    asarray,
    astype,
    copy,
    from_dlpack,
    iscomplexobj,
    isrealobj,
    isscalar,
    ndim,
    shape,
    size,
)
from zyxf.numpy.convolution import convolve, correlate
from zyxf.numpy.creation import (
    arange,
    empty,
    empty_like,
    full,
    full_like,
    linspace,
    meshgrid,
    ones,
    ones_like,
    zeros,
    zeros_like,
)
from zyxf.numpy.diagonals import diag, diagonal, eye, identity, trace, tri, tril, triu
from zyxf.numpy.editing import (
    compress,
    delete,
    extract,
    fill_diagonal,
    insert,
    place,
    put,
    put_along_axis,
    resize,
    trim_zeros,
)
from zyxf.numpy.einstein import einsum, einsum_path
from zyxf.numpy.floats import (
    float_power,
    fmax,
    fmin,
    frexp,
    heaviside,
    iscomplex,
    isreal,
    ldexp,
    modf,
    nextafter,
    sinc,
    spacing,
)
from zyxf.numpy.grids import c_, geomspace, logspace, mgrid, ogrid, r_
from zyxf.numpy.histograms import bincount, digitize, histogram, histogram2d, histogram_bin_edges, histogramdd
from zyxf.numpy.index_builders import (
    argwhere,
    diag_indices,
    diag_indices_from,
    flatnonzero,
    indices,
    ix_,
    mask_indices,
    ravel_multi_index,
    tril_indices,
    tril_indices_from,
    triu_indices,
    triu_indices_from,
    unravel_index,
)
from zyxf.numpy.indexing import take, take_along_axis
from zyxf.numpy.integers import bitwise_count, gcd, lcm, packbits, unpackbits
from zyxf.numpy.joining import (
    append,
    array_split,
    column_stack,
    concat,
    concatenate,
    dsplit,
    dstack,
    hsplit,
    hstack,
    split,
    stack,
    unstack,
    vsplit,
    vstack,
)
from zyxf.numpy.loading import frombuffer, fromfile, fromiter, fromstring, load
from zyxf.numpy.logic import (
    allclose,
    array_equal,
    array_equiv,
    equal,
    greater,
    greater_equal,
    invert,
    isclose,
    isfinite,
    isinf,
    isnan,
    isneginf,
    isposinf,
    left_shift,
    less,
    less_equal,
    logical_not,
    not_equal,
    right_shift,
    where,
)
from zyxf.numpy.mapping import apply_along_axis, apply_over_axes, fromfunction, vectorize
from zyxf.numpy.nan_reductions import (
    nanargmax,
    nanargmin,
    nancumprod,
    nancumsum,
    nanmax,
    nanmean,
    nanmin,
    nanprod,
    nanstd,
    nansum,
    nanvar,
)
from zyxf.numpy.ordering import argpartition, lexsort, partition, sort_complex
from zyxf.numpy.padding import pad
from zyxf.numpy.polynomial_fits import polyfit, roots
from zyxf.numpy.polynomials import poly, polyadd, polyder, polydiv, polyint, polymul, polysub, polyval, vander
from zyxf.numpy.products import dot, inner, matmul, outer, tensordot, vdot, vecdot
from zyxf.numpy.promotion import issubdtype, promote_types, result_type
from zyxf.numpy.quantiles import median, nanmedian, nanpercentile, nanquantile, percentile, quantile
from zyxf.numpy.rearranging import diff, flip, fliplr, flipud, repeat, roll, tile
from zyxf.numpy.reductions import (
    all,
    any,
    count_nonzero,
    cumprod,
    cumsum,
    max,
    mean,
    min,
    prod,
    ptp,
    std,
    sum,
    var,
)
from zyxf.numpy.scalar_types import (
    bfloat16,
    bool_,
    complex64,
    complex128,
    float8_e4m3fn,
    float8_e4m3fnuz,
    float8_e5m2,
    float8_e5m2fnuz,
    float16,
    float32,
    float64,
    int2,
    int4,
    int8,
    int16,
    int32,
    int64,
    uint2,
    uint4,
    uint8,
    uint16,
    uint32,
    uint64,
)
from zyxf.numpy.searching import argmax, argmin, argsort, nonzero, searchsorted, sort
from zyxf.numpy.sets import (
    intersect1d,
    isin,
    setdiff1d,
    setxor1d,
    union1d,
    unique,
    unique_all,
    unique_counts,
    unique_inverse,
    unique_values,
)
from zyxf.numpy.shapes import (
    atleast_1d,
    atleast_2d,
    atleast_3d,
    broadcast_arrays,
    broadcast_shapes,
    broadcast_to,
    expand_dims,
    matrix_transpose,
    moveaxis,
    permute_dims,
    ravel,
    reshape,
    squeeze,
    swapaxes,
    transpose,
)
from zyxf.numpy.statistics import average, corrcoef, cov
from zyxf.numpy.transcendental import (
    arccos,
    arccosh,
    arcsin,
    arcsinh,
    arctan,
    arctan2,
    arctanh,
    cbrt,
    cos,
    cosh,
    deg2rad,
    exp,
    exp2,
    expm1,
    hypot,
    log,
    log1p,
    log2,
    log10,
    rad2deg,
    sin,
    sinh,
    sqrt,
    tan,
    tanh,
)
from zyxf.numpy.ufuncs import (
    add,
    bitwise_and,
    bitwise_or,
    bitwise_xor,
    frompyfunc,
    logaddexp,
    logaddexp2,
    logical_and,
    logical_or,
    logical_xor,
    maximum,
    minimum,
    multiply,
    negative,
    subtract,
    ufunc,
)
from zyxf.numpy.vector_products import cross, kron, matvec, vecmat
from zyxf.numpy.windows import bartlett, blackman, hamming, hanning, i0, kaiser

methods.attach()

__array_api_version__ = array_api.VERSION
__array_namespace_info__ = array_api.NamespaceInfo

# Other names for the same things.
abs = absolute
acos, asin, atan, atan2 = arccos, arcsin, arctan, arctan2
acosh, asinh, atanh = arccosh, arcsinh, arctanh
amax, amin = max, min
around = round
bitwise_invert = bitwise_not = invert
bitwise_left_shift, bitwise_right_shift = left_shift, right_shift
bool, int_, uint, float_ = bool_, int64, uint64, float64
conj = conjugate
degrees, radians = rad2deg, deg2rad
divide, mod, pow = true_divide, remainder, power
ndarray = Array
single, double = float32, float64
csingle, cdouble, complex_ = complex64, complex128, complex128

__all__ = [
    "ComplexWarning", "abs", "absolute", "acos", "acosh", "add", "all", "allclose", "amax", "amin", "angle",
    "any", "append", "apply_along_axis", "apply_over_axes", "arange", "arccos", "arccosh", "arcsin",
    "arcsinh", "arctan", "arctan2", "arctanh", "argmax", "argmin", "argpartition", "argsort", "argwhere",
    "around", "array", "array_equal", "array_equiv", "array_repr", "array_split", "array_str", "asarray",
    "asin", "asinh", "astype", "atan", "atan2", "atanh", "atleast_1d", "atleast_2d", "atleast_3d", "average",
    "bartlett", "bfloat16", "bincount", "bitwise_and", "bitwise_count", "bitwise_invert",
    "bitwise_left_shift", "bitwise_not", "bitwise_or", "bitwise_right_shift", "bitwise_xor", "blackman",
    "block", "bool", "bool_", "broadcast_arrays", "broadcast_shapes", "broadcast_to", "c_", "can_cast",
    "cbrt", "cdouble", "ceil", "character", "choose", "clip", "column_stack", "complex128", "complex64",
    "complex_", "complexfloating", "compress", "concat", "concatenate", "conj", "conjugate", "convolve",
    "copy", "copysign", "corrcoef", "correlate", "cos", "cosh", "count_nonzero", "cov", "cross", "csingle",
    "cumprod", "cumsum", "cumulative_prod", "cumulative_sum", "deg2rad", "degrees", "delete", "diag",
    "diag_indices", "diag_indices_from", "diagflat", "diagonal", "diff", "digitize", "divide", "divmod",
    "dot", "double", "dsplit", "dstack", "dtype", "e", "ediff1d", "einsum", "einsum_path", "empty",
    "empty_like", "equal", "euler_gamma", "exp", "exp2", "expand_dims", "expm1", "extract", "eye", "fabs",
    "fft", "fill_diagonal", "finfo", "flatnonzero", "flexible", "flip", "fliplr", "flipud", "float16",
    "int2", "int4", "uint2", "uint4",
    "float32", "float64", "float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz",
    "float_", "float_power", "floating", "floor",
    "floor_divide", "fmax", "fmin", "fmod", "frexp", "from_dlpack", "frombuffer", "fromfile", "fromfunction",
    "fromiter", "frompyfunc", "fromstring", "full", "full_like", "gcd", "generic", "geomspace",
    "get_printoptions", "gradient", "greater", "greater_equal", "hamming", "hanning", "heaviside",
    "histogram", "histogram2d", "histogram_bin_edges", "histogramdd", "hsplit", "hstack", "hypot", "i0",
    "identity", "iinfo", "imag", "index_exp", "indices", "inexact", "inf", "inner", "insert", "int16",
    "int32", "int64", "int8", "int_", "integer", "interp", "intersect1d", "invert", "isclose", "iscomplex",
    "iscomplexobj", "isdtype", "isfinite", "isin", "isinf", "isnan", "isneginf", "isposinf", "isreal",
    "isrealobj", "isscalar", "issubdtype", "iterable", "ix_", "kaiser", "kron", "lcm", "ldexp", "left_shift",
    "less", "less_equal", "lexsort", "linalg", "linspace", "load", "log", "log10", "log1p", "log2",
    "logaddexp", "logaddexp2", "logical_and", "logical_not", "logical_or", "logical_xor", "logspace",
    "mask_indices", "matmul", "matrix_transpose", "matvec", "max", "maximum", "mean", "median", "meshgrid",
    "mgrid", "min", "minimum", "mod", "modf", "moveaxis", "multiply", "nan", "nan_to_num", "nanargmax",
    "nanargmin", "nancumprod", "nancumsum", "nanmax", "nanmean", "nanmedian", "nanmin", "nanpercentile",
    "nanprod", "nanquantile", "nanstd", "nansum", "nanvar", "ndarray", "ndim", "negative", "newaxis",
    "nextafter", "nonzero", "not_equal", "number", "object_", "ogrid", "ones", "ones_like", "outer",
    "packbits", "pad", "partition", "percentile", "permute_dims", "pi", "piecewise", "place", "poly",
    "polyadd", "polyder", "polydiv", "polyfit", "polyint", "polymul", "polysub", "polyval", "positive", "pow",
    "power", "printoptions", "prod", "promote_types", "ptp", "put", "put_along_axis", "quantile", "r_",
    "rad2deg", "radians", "ravel", "ravel_multi_index", "real", "reciprocal", "remainder", "repeat",
    "reshape", "resize", "result_type", "right_shift", "rint", "roll", "rollaxis", "roots", "rot90", "round",
    "s_", "save", "savez", "searchsorted", "select", "set_printoptions", "setdiff1d", "setxor1d", "shape",
    "sign", "signbit", "signedinteger", "sin", "sinc", "single", "sinh", "size", "sort", "sort_complex",
    "spacing", "split", "sqrt", "square", "squeeze", "stack", "std", "subtract", "sum", "swapaxes", "take",
    "take_along_axis", "tan", "tanh", "tensordot", "tile", "trace", "transpose", "trapezoid", "tri", "tril",
    "tril_indices", "tril_indices_from", "trim_zeros", "triu", "triu_indices", "triu_indices_from",
    "true_divide", "trunc", "ufunc", "uint", "uint16", "uint32", "uint64", "uint8", "union1d", "unique",
    "unique_all", "unique_counts", "unique_inverse", "unique_values", "unpackbits", "unravel_index",
    "unsignedinteger", "unstack", "unwrap", "vander", "var", "vdot", "vecdot", "vecmat", "vectorize",
    "vsplit", "vstack", "where", "zeros", "zeros_like",
]  # fmt: skip
