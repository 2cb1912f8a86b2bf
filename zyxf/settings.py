"""`zyxf.config`: the options, their environment variables and their per-thread overrides."""

import contextlib
import math
import operator
import os
import threading
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from zyxf.debug_flags import Flags, parse_flags
from zyxf.jax_options import JAX_OPTIONS, Fixed, Forwarded

PRECISIONS = {
    "default": "default",
    "fastest": "default",
    "bfloat16": "default",
    "high": "high",
    "tensorfloat32": "high",
    "bfloat16_3x": "high",
    "highest": "highest",
    "float32": "highest",
}


def _parse_flag(value: object) -> bool:
    word = str(value).lower()
    if word not in ("1", "true", "yes", "on", "0", "false", "no", "off"):
        raise ValueError("expected true or false")
    return word in ("1", "true", "yes", "on")


def _parse_precision(value: object) -> str | None:
    if value is not None and value not in PRECISIONS:
        raise ValueError(f"expected one of {', '.join(PRECISIONS)}")
    return _parse_text(value)


def _parse_seconds(value: object) -> float:
    with contextlib.suppress(ValueError):
        if 0 < float(str(value)) < math.inf:
            return float(str(value))
    raise ValueError("expected a positive number of seconds")


def _parse_bytes(value: object) -> int:
    with contextlib.suppress(ValueError):
        if 0 <= float(str(value)) < math.inf:
            return int(float(str(value)))
    raise ValueError("expected a number of bytes, such as 1000000 or 2e9")


def _parse_count(value: object) -> int:
    with contextlib.suppress(ValueError):
        if (count := int(str(value))) == -1 or 1 <= count <= 1024:
            return count
    raise ValueError("expected a number from 1 to 1024, or -1 for the default")


def _parse_text(value: object) -> str | None:
    return None if value is None else str(value)


def _one_of(*choices: str) -> Callable[[object], object]:
    def parse(value: object) -> object:
        if value not in choices:
            raise ValueError(f"expected one of {', '.join(choices)}")
        return value

    return parse


class _Option(NamedTuple):
    default: object
    parse: Callable[[object], object]
    is_in_jax: bool = False


_OPTIONS = {
    "enable_x64": _Option(False, _parse_flag, is_in_jax=True),
    "default_matmul_precision": _Option(None, _parse_precision, is_in_jax=True),
    "disable_jit": _Option(False, _parse_flag, is_in_jax=True),
    "numpy_dtype_promotion": _Option("standard", _one_of("standard", "strict"), is_in_jax=True),
    "numpy_rank_promotion": _Option("allow", _one_of("allow", "warn", "raise"), is_in_jax=True),
    "threefry_partitionable": _Option(True, _parse_flag, is_in_jax=True),
    "debug": _Option(Flags(0), parse_flags),
    "debug_nans": _Option(False, _parse_flag, is_in_jax=True),
    "debug_infs": _Option(False, _parse_flag, is_in_jax=True),
    "debug_bounds": _Option(False, _parse_flag),
    "check_tracer_leaks": _Option(False, _parse_flag, is_in_jax=True),
    "debug_checks": _Option(False, _parse_flag),
    "log_compiles": _Option(False, _parse_flag, is_in_jax=True),
    "no_tracing": _Option(False, _parse_flag, is_in_jax=True),
    "autotune": _Option(False, _parse_flag),
    "autotune_seconds": _Option(15.0, _parse_seconds),
    "device": _Option(None, _parse_text),
    "platforms": _Option(None, _parse_text, is_in_jax=True),
    "num_cpu_devices": _Option(-1, _parse_count, is_in_jax=True),
    "num_gpu_devices": _Option(-1, _parse_count),
    "cache_dir": _Option(None, _parse_text),
    "cache_max_bytes": _Option(2**30, _parse_bytes),
}
NAMES_IN_JAX = [
    *(f"jax_{name}" for name in JAX_OPTIONS),
    *(f"jax_{name}" for name, option in _OPTIONS.items() if option.is_in_jax),
]


def _option_name(name: str) -> str:
    short = name.removeprefix("jax_").removeprefix("zyxf_")
    if short not in _OPTIONS and short not in JAX_OPTIONS:
        raise AttributeError(
            f"Unknown config option {name!r}. The options are: {', '.join(_OPTIONS)}, and those of JAX's "
            "that docs/reference/options.md describes."
        )
    return short


def _parse(option: str, value: object, spelled: str) -> object:
    try:
        return _OPTIONS[option].parse(value) if option in _OPTIONS else _parse_for_jax(option, value)
    except ValueError as error:
        raise ValueError(f"{spelled} cannot be {value!r}: {error}.") from None


def _parse_for_jax(option: str, value: object) -> object:
    meaning = JAX_OPTIONS[option]
    if isinstance(meaning.default, bool):
        value = _parse_flag(value)
    elif isinstance(meaning.default, int | float) and isinstance(value, str):
        value = type(meaning.default)(value)
    if isinstance(meaning, Fixed) and value not in (accepted := (meaning.default, *meaning.also)):
        raise ValueError(f"expected {' or '.join(map(repr, accepted))}, since {meaning.reason}")
    return value


class _Overrides(threading.local):
    def __init__(self) -> None:
        self.values: dict[str, object] = {}
        self.jax_values: dict[str, object] = {}


class Config:
    """The type of `zyxf.config`, which holds the options. Read one as an attribute.

    Each starts from the environment variable `ZYXF_<OPTION>`, and also answers to JAX's name, `jax_<option>`.

    Example:
        >>> with zyxf.config.override("log_compiles", True):
        ...     zyxf.config.log_compiles
        True
    """

    __slots__ = ("_initial", "_jax_values", "_overrides", "_snapshot", "_values")

    def __init__(self) -> None:
        self._overrides = _Overrides()
        self._values = {name: option.default for name, option in _OPTIONS.items()}
        for name in _OPTIONS:
            variable = f"ZYXF_{name.upper()}"
            if os.environ.get(variable):
                self._values[name] = _parse(name, os.environ[variable], variable)
        # Not an option, but a trace may depend on it as on one.
        self._values["meshes"] = None
        self._initial = self._values.copy()
        self._snapshot = tuple(self._values.values())
        # Kept only to be read back, and apart, since every jitted call has the others in its key.
        self._jax_values = {name: meaning.default for name, meaning in JAX_OPTIONS.items()}

    def read(self, name: str) -> Any:
        """The value of an option in this thread."""
        if name not in _OPTIONS and (name := _option_name(name)) in JAX_OPTIONS:
            return self._overrides.jax_values.get(name, self._jax_values[name])
        return self._overrides.values.get(name, self._values[name])

    def read_global(self, name: str) -> Any:
        """The value of an option outside every block that overrides it."""
        option = _option_name(name)
        return (self._values if option in _OPTIONS else self._jax_values)[option]

    def __getattr__(self, name: str) -> Any:
        return self.read(name)

    @property
    def x64_enabled(self) -> bool:
        """The option `enable_x64`."""
        return self.read("enable_x64")

    @property
    def values(self) -> dict[str, Any]:
        """The value of each option that JAX has, by JAX's name for it."""
        return {name: self.read(name) for name in NAMES_IN_JAX}

    def _changes(self, name: str, value: object) -> tuple[dict[str, object], dict[str, object]]:
        """What setting an option does to zyxf's options, and to those that only JAX has."""
        option = _option_name(name)
        parsed = _parse(option, value, name)
        if option in _OPTIONS:
            return {option: parsed}, {}
        meaning = JAX_OPTIONS[option]
        if not isinstance(meaning, Forwarded) or parsed == meaning.default == self.read(option):
            return {}, {option: parsed}
        if parsed in (None, meaning.default):
            return {meaning.target: self._initial[meaning.target]}, {option: parsed}
        return {meaning.target: _parse(meaning.target, meaning.convert(parsed), name)}, {option: parsed}

    def update(self, name: str, value: object) -> None:
        """Set an option for the whole process."""
        own, jax_only = self._changes(name, value)
        self._values.update(own)
        self._jax_values.update(jax_only)
        self._snapshot = tuple(self._values.values())

    @contextlib.contextmanager
    def override(self, name: str, value: object) -> Iterator[None]:
        """Set an option for a block, in this thread."""
        own, jax_only = self._changes(name, value)
        overrides = self._overrides
        before = overrides.values, overrides.jax_values
        overrides.values, overrides.jax_values = before[0] | own, before[1] | jax_only
        try:
            yield
        finally:
            overrides.values, overrides.jax_values = before

    def _meshes(self) -> Any:
        return self._overrides.values.get("meshes")

    def _set_meshes(self, meshes: object) -> None:
        others = {name: value for name, value in self._overrides.values.items() if name != "meshes"}
        self._overrides.values = others if meshes is None else others | {"meshes": meshes}

    def config_with_absl(self) -> None:
        """Make the options that JAX has flags of Abseil's, such as `--jax_enable_x64`, for `absl.app.run`."""
        from zyxf import absl_flags

        absl_flags.define(self.values, self.update)

    def parse_flags_with_absl(self) -> None:
        """As `config_with_absl`, but read those flags from the command line now."""
        from zyxf import absl_flags

        apply = absl_flags.define(self.values, self.update)
        absl_flags.parse_own_flags()
        apply()


config = Config()


# The options that can change what a function traces to.
TRACING_OPTIONS = (
    "enable_x64",
    "default_matmul_precision",
    "numpy_dtype_promotion",
    "numpy_rank_promotion",
    "threefry_partitionable",
    "debug_bounds",
    "debug_checks",
    "meshes",
)
_pick_tracing_options = operator.itemgetter(*TRACING_OPTIONS)


def tracing_options() -> tuple[object, ...]:
    overrides = config._overrides.values
    return _pick_tracing_options(config._values | overrides if overrides else config._values)


@contextlib.contextmanager
def tracing_with(options: tuple[object, ...]) -> Iterator[None]:
    """A block with what `tracing_options` gave earlier."""
    before = config._overrides.values
    if options != tracing_options():
        config._overrides.values = before | dict(zip(TRACING_OPTIONS, options))
    try:
        yield
    finally:
        config._overrides.values = before


def call_options() -> tuple[object, ...]:
    """Every option's value in this thread, as a key for whatever may depend on any of them."""
    overrides = config._overrides.values
    return tuple((config._values | overrides).values()) if overrides else config._snapshot


def enable_x64(enabled: bool = True) -> contextlib.AbstractContextManager[None]:
    """A context manager that allows 64-bit dtypes in a block. Otherwise they are narrowed to 32 bits.

    Like every such block it holds in this thread only. `config.update("enable_x64", True)` holds for all.

    Args:
        enabled: False forbids them instead.

    Example:
        >>> with zyxf.enable_x64():
        ...     print(jnp.arange(3).dtype)
        int64
    """
    return config.override("enable_x64", enabled)


def disable_jit(disable: bool = True) -> contextlib.AbstractContextManager[None]:
    """A context manager in which jitted functions, loops and branches run as plain Python, for debugging.

    Args:
        disable: False compiles them again instead.

    Example:
        >>> with zyxf.disable_jit():
        ...     print(zyxf.jit(lambda x: x if x > 0 else -x)(jnp.array(-2)))
        2
    """
    return config.override("disable_jit", disable)


def debug_nans(enabled: bool = True) -> contextlib.AbstractContextManager[None]:
    """A context manager in which a NaN in a result raises FloatingPointError, naming the line that made it.

    Args:
        enabled: False turns the check off instead.

    Example:
        >>> with zyxf.debug_nans():
        ...     jnp.log(-1.0)
        Traceback (most recent call last):
        FloatingPointError: ...
    """
    return config.override("debug_nans", enabled)


def debug_infs(enabled: bool = True) -> contextlib.AbstractContextManager[None]:
    """As `debug_nans`, for infinities. `enabled=False` turns the check off instead."""
    return config.override("debug_infs", enabled)


def checking_leaks(enabled: bool = True) -> contextlib.AbstractContextManager[None]:
    """A context manager in which a traced function raises as it returns, if it has stored a traced value.

    It searches Python's heap at each trace, which is slow.

    Args:
        enabled: False turns the check off instead.

    Example:
        >>> seen = []
        >>> with zyxf.checking_leaks():
        ...     zyxf.jit(seen.append)(1.0)
        Traceback (most recent call last):
        zyxf.errors.UnexpectedTracerError: Leaked trace ...
    """
    return config.override("check_tracer_leaks", enabled)


def debug_bounds(enabled: bool = True) -> contextlib.AbstractContextManager[None]:
    """A context manager in which an index out of range raises IndexError, naming the index and its line.

    Otherwise such an index is clamped, or its update is dropped.

    Args:
        enabled: False turns the check off instead.

    Example:
        >>> with zyxf.debug_bounds():
        ...     jnp.arange(3)[jnp.array(5)]
        Traceback (most recent call last):
        IndexError: ...
    """
    return config.override("debug_bounds", enabled)


def log_compiles(enabled: bool = True) -> contextlib.AbstractContextManager[None]:
    """A context manager that logs each compile, and the reason for each trace, to the logger "zyxf"."""
    return config.override("log_compiles", enabled)


def no_tracing(enabled: bool = True) -> contextlib.AbstractContextManager[None]:
    """A context manager in which a jitted function raises RuntimeError if it must be traced, and says why."""
    return config.override("no_tracing", enabled)


def default_matmul_precision(precision: str | None) -> contextlib.AbstractContextManager[None]:
    """A context manager that sets the precision of the matmuls and convolutions that name none.

    "highest" keeps full float32. "default" and "high" let tensor cores round the operands to TF32.
    """
    return config.override("default_matmul_precision", precision)


def numpy_dtype_promotion(mode: str) -> contextlib.AbstractContextManager[None]:
    """A context manager that sets whether `zyxf.numpy` may mix dtypes.

    With "standard" it promotes them. With "strict" it promotes only weak values, such as Python numbers, and
    raises `TypePromotionError` for the others.
    """
    return config.override("numpy_dtype_promotion", mode)


def numpy_rank_promotion(mode: str) -> contextlib.AbstractContextManager[None]:
    """A context manager that sets whether to "allow", "warn" or "raise" when broadcasting adds axes."""
    return config.override("numpy_rank_promotion", mode)


def threefry_partitionable(enabled: bool = True) -> contextlib.AbstractContextManager[None]:
    """A context manager that, given False, draws the random bits that JAX drew before its version 0.5."""
    return config.override("threefry_partitionable", enabled)
