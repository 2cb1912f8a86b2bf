"""A function that has been traced for some types, and its bytes, which are those of `Compiled.save`."""

import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from zyxf.core import pytree
from zyxf.core.avals import aval_of
from zyxf.graph.dims import resolve_within, solve_sizes
from zyxf.graph.sizing import conditions, first_unmet
from zyxf.runtime.discovery import default_device
from zyxf.transforms.arguments import flatten_arrays, name_of
from zyxf.transforms.staging.jit import Jitted, call_closed
from zyxf.transforms.staging.loading import load_compiled
from zyxf.transforms.staging.stages import Compiled, Traced, abstract_type


def default_export_platform() -> str:
    """What functions are exported for, by the default device: "cpu", "cuda", or another GPU's "gpu"."""
    device = default_device()
    return "cuda" if device.backend == "cuda" else device.platform


class Exported:
    """A function for arguments of certain types, whose sizes may be symbolic.

    `export` or `deserialize` makes one. `in_tree` and `in_avals` describe `(args, kwargs)`, and
    `out_tree` and `out_avals` the result.
    """

    nr_devices = 1

    def __init__(
        self,
        name: str,
        arguments: Any,
        results: Any,
        call: Callable[..., Any],
        compile: Callable[[], Compiled],
    ) -> None:
        (inputs, self.in_tree), (outputs, self.out_tree) = pytree.flatten(arguments), pytree.flatten(results)
        self.in_avals, self.out_avals = (
            tuple(aval_of(abstract_type(x)) for x in xs) for xs in (inputs, outputs)
        )
        self.fun_name, self.platforms = name, (default_export_platform(),)
        self._call, self._compile = call, compile

    def __repr__(self) -> str:
        return f"Exported({self.fun_name}: {self.in_avals} -> {self.out_avals})"

    def call(self, *args: Any, **kwargs: Any) -> Any:
        """Call it with the arguments that were not static. Once deserialised, it cannot be transformed."""
        return self._call(*args, **kwargs)

    def serialize(self, vjp_order: int = 0) -> bytearray:
        """Compile it, and give the bytes that `Compiled.save` writes. They hold no derivative."""
        if vjp_order:
            raise NotImplementedError(
                "A saved program holds no derivative. Export the gradient as a function too."
            )
        with tempfile.TemporaryDirectory() as folder:
            self._compile().save(path := Path(folder, "exported"))
            return bytearray(path.read_bytes())


def _call_traced(traced: Traced, fun: Jitted, shape_of_call: tuple[Any, Any]) -> Callable[..., Any]:
    graph, captures = traced.closed
    expected = graph.input_types[len(captures) :]

    def takes() -> str:
        types = traced.argument_structure.unflatten(expected)
        return f"{name_of(fun)} was exported for (args, kwargs) like {types}"

    def call(*args: Any, **kwargs: Any) -> Any:
        arrays, structure = flatten_arrays((args, kwargs), "(args, kwargs)")
        if structure != traced.argument_structure or any(
            x.dtype != t.dtype for x, t in zip(arrays, expected)
        ):
            raise ValueError(f"{takes()}, but got {structure.unflatten(x._type for x in arrays)}.")
        try:
            sizes = solve_sizes((type.shape for type in expected), (x.shape for x in arrays))
        except TypeError as error:
            raise ValueError(f"{takes()}. {error}") from None
        if sizes and first_unmet(conditions(graph), sizes) is not None:
            at_sizes = fun._cache.trace(*shape_of_call, resolve_within(tuple(expected), sizes))
            return at_sizes.unflatten_results(call_closed(at_sizes.closed, arrays))
        return traced.unflatten_results(call_closed(traced.closed, arrays, tuple(sizes.items())))

    return call


def export(
    fun_jit: Jitted, *, platforms: Sequence[str] | None = None, disabled_checks: Sequence[Any] = ()
) -> Callable[..., Exported]:
    """Make a function that traces a jitted one for some arguments, and returns an `Exported`.

    Args:
        fun_jit: What `jit` returned.
        platforms: None, or a list of `default_export_platform()` alone, since what is saved is kernels.
        disabled_checks: Must be empty.

    Returns:
        A function of the same arguments, each of which may be a `ShapeDtypeStruct`.

    Example:
        >>> spec = zyxf.ShapeDtypeStruct(zyxf.export.symbolic_shape("batch, 2"), jnp.float32)
        >>> exported = zyxf.export.export(zyxf.jit(lambda x: x.sum(1)))(spec)
        >>> print(exported.call(jnp.ones((3, 2))))
        [2. 2. 2.]
    """
    if not isinstance(fun_jit, Jitted):
        raise ValueError(f"export takes the result of jit, but got {fun_jit!r:.80}.")
    if disabled_checks:
        raise NotImplementedError(
            "export has none of StableHLO's checks to disable. Leave disabled_checks out."
        )
    if platforms is not None and set(platforms) != {default_export_platform()}:
        raise NotImplementedError(
            f"export saves kernels for the default device's platform, {default_export_platform()!r}, and not "
            f"for {platforms!r}. Export on each of them."
        )

    def exporter(*args: Any, **kwargs: Any) -> Exported:
        lowered = fun_jit.lower(*args, **kwargs)
        traced = lowered._traced
        if traced.ref_passers:
            raise NotImplementedError(
                f"{fun_jit} uses a Ref, so it cannot be exported. Pass arrays in and out."
            )
        graph, captures = traced.closed
        arguments = traced.argument_structure.unflatten(map(aval_of, graph.input_types[len(captures) :]))
        call = _call_traced(traced, fun_jit, fun_jit._cache.flatten(args, kwargs)[1:])
        return Exported(name_of(fun_jit), arguments, traced.out_info, call, lowered.compile)

    return exporter


def deserialize(blob: bytes | bytearray) -> Exported:
    """The `Exported` whose `serialize` gave these bytes. They hold kernels, so trust them as code."""
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "exported")).write_bytes(blob)
        loaded: Any = load_compiled(path)
    return Exported("deserialized", loaded.in_info, loaded.out_info, loaded, lambda: loaded)
