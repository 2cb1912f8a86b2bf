"""Kernels that are given as Jinja templates of CUDA or OpenCL source."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from zyxf.graph import dtypes
from zyxf.graph.dims import product
from zyxf.graph.user_kernels import Signature
from zyxf.kernel.calling import Kernel
from zyxf.lower.render.dialects import DIALECTS
from zyxf.lower.user.code import Source, TemplateCode
from zyxf.lower.user.rendering import PROVIDED, compiled_template


def from_template(
    name: str,
    source: str | Mapping[str, str],
    *,
    arrays: Sequence[str],
    results: Any,
    groups: Any,
    group_size: Any = 128,
    parameters: Mapping[str, Any] | None = None,
    functions: str | Mapping[str, str] = "",
) -> Kernel:
    """Make a kernel from CUDA or OpenCL statements, given as a Jinja template.

    zyxf writes the signature around them. Nothing checks their accesses, and the numpy device cannot run
    them.

    Args:
        name: The kernel's name, for messages and profiles.
        source: The statements: one text for both back ends, or a dict with the keys "cuda", "opencl" or both.
        arrays: The names that the template gives to the arguments, and then to the results.
        results: As for `define`.
        groups: As for `define`.
        group_size: As for `define`.
        parameters: The default of each static parameter, by name.
        functions: A second template, in the same form as `source`, that goes before the kernel.

    Returns:
        A `Kernel`.

    Example:
        >>> double = zyxf.kernel.from_template(
        ...     "double", "{{ y }}[{{ group }}] = 2 * {{ x }}[{{ group }}];",
        ...     arrays=["x", "y"], results=lambda x: x, groups=lambda x: x.size, group_size=1)
        >>> zyxf.eval_shape(double, jnp.ones(4)).shape
        (4,)
    """
    bodies, helpers = _by_dialect(source, "source"), _by_dialect(functions, "functions")
    if isinstance(functions, Mapping) and not helpers.keys() <= bodies.keys():
        raise ValueError(
            f"The kernel {name!r} has functions for {list(helpers)}, but source for {list(bodies)}."
        )
    names = [] if isinstance(arrays, str) else [*arrays, *(parameters or {})]
    is_valid = all(isinstance(each, str) and each.isidentifier() and each not in PROVIDED for each in names)
    if not (isinstance(name, str) and names and is_valid and len(set(names)) == len(names)):
        raise ValueError(
            f"The kernel {name!r} needs a string for a name, and a list of arrays. Their names and its "
            f"parameters' must be distinct identifiers other than {', '.join(PROVIDED)}, "
            f"but are {names or arrays!r}."
        )
    for text in (*bodies.values(), *helpers.values()):
        compiled_template(text, name)
    sources = tuple(
        Source(dialect, body, helpers.get(dialect, "")) for dialect, body in sorted(bodies.items())
    )
    return _TemplateKernel(sources, name, arrays, parameters or {}, results, groups, group_size)


def _by_dialect(texts: Any, what: str) -> dict[str, str]:
    found = dict(texts) if isinstance(texts, Mapping) else dict.fromkeys(DIALECTS, texts)
    if not found or not all(key in DIALECTS and isinstance(text, str) for key, text in found.items()):
        raise ValueError(
            f"A kernel's {what} must be a string, or a dict of them under 'cuda' and 'opencl', "
            f"but is {texts!r:.80}."
        )
    return found


class _TemplateKernel(Kernel):
    def __init__(self, sources: tuple[Source, ...], *others: Any) -> None:
        super().__init__(*others)
        self._sources = sources

    def _code(self, signature: Signature, parameters: Mapping[str, Any]) -> TemplateCode:
        shapes = [signature.grid, *(type.shape for type in (*signature.operands, *signature.results))]
        if not all(isinstance(dim, int) for shape in shapes for dim in shape):
            raise TypeError(
                f"The kernel {signature.name!r} is a template, which needs fixed shapes, but got "
                f"{list(signature.operands)}. Leave the axis out of dynamic_axes, map it with vmap, or write "
                "the kernel with zyxf.kernel.define."
            )
        if product(signature.grid) == 0 and any(type.size for type in signature.results):
            raise ValueError(
                f"The kernel {signature.name!r} has no groups, so nothing would fill its results."
            )
        plain = {name: self._as_data(name, value) for name, value in parameters.items()}
        return TemplateCode(self._sources, self._names, tuple((n, x, repr(x)) for n, x in plain.items()))

    def _as_data(self, name: str, value: Any) -> Any:
        """Only what a plan's key can describe may reach the source."""
        if isinstance(value, tuple):
            return tuple(self._as_data(name, part) for part in value)
        if isinstance(value, np.bool_ | np.integer | np.floating):
            return value.item()
        if value is None or type(value) in (bool, int, float, str):
            return value
        if isinstance(value, np.dtype | type):
            return dtypes.as_dtype(value)
        raise TypeError(
            f"The parameter {name!r} of the template kernel {self.__name__!r} must be a fixed number, "
            f"a string, a dtype, None, or a tuple of those, but is {value!r:.80}."
        )
