"""What a row of the table is.

`module.calls("sum prod", "f(x)", "f(m, 0)")` gives two names a row of two calls each. A call is an expression
in `f`, the function; the operands of operands.py; and `jax`, `jnp` and `lax`, which mean either framework.
The first call meets every dtype and edge shape, and the later ones a rotating few. A case that JAX rejects
is left out, but JAX must accept each call in its first dtype.
"""

import ast
import functools
from dataclasses import dataclass

from tests.api.operands import OPERANDS

ALL = "float32 int32 bool int8 uint8 uint32 float16 bfloat16 complex64"
REAL = ALL.removesuffix(" complex64")
INTEGERS = "int32 bool int8 uint8 uint32"
# JAX finds that LAPACK lacks the 16-bit floats only when it compiles.
LAPACK = "float32 int32 complex64"
_compile = functools.cache(compile)


@dataclass(frozen=True)
class Call:
    name: str
    text: str
    leads: bool
    # The first is the one that edge shapes and `vmap` use.
    dtypes: str = ALL
    # For float32. None is that of tests/support.py.
    tolerance: float | None = None
    # The function is defined only on ordinary data: no NaN, infinity, ties or integer limits.
    tame: bool = False
    # The result depends on the values in a way that `jit` cannot trace.
    concrete: bool = False
    # False for samplers that draw other values than JAX's. They must still agree with themselves.
    values: bool = True
    # The programs are long. Every case compares types, but only a rotating few compare values too.
    costly: bool = False

    @functools.cached_property
    def operands(self):
        names = [node for node in ast.walk(ast.parse(self.text)) if isinstance(node, ast.Name)]
        names.sort(key=lambda node: node.col_offset)
        return tuple(dict.fromkeys(node.id for node in names if node.id in OPERANDS))

    @property
    def code(self):
        # Not kept on the call, which must pickle.
        return _compile(self.text, self.name, "eval")


class Module:
    """The rows of one or more modules. `prefix` is the path below `zyxf`."""

    def __init__(self, table, prefix, **defaults):
        self.table, self.prefix, self.defaults = table, prefix, defaults

    def _qualified(self, names):
        return [f"{self.prefix}.{name}".lstrip(".") for name in names.split()]

    def calls(self, names, *texts, **options):
        for name in self._qualified(names):
            row = self.table.calls.setdefault(name, [])
            for text in texts:
                row.append(Call(name, text, not row, **self.defaults | options))

    def facts(self, names, *texts):
        """For what is not an array function: each expression's result must print as JAX's does."""
        for name in self._qualified(names):
            self.table.facts.setdefault(name, []).extend(texts)

    def covered(self, path, names):
        """`path`, below tests/, is the file that tests these names."""
        self.table.covered.update(dict.fromkeys(self._qualified(names), path))


class Table:
    def __init__(self):
        self.calls, self.facts, self.covered = {}, {}, {}

    def module(self, prefix, **defaults):
        return Module(self, prefix, **defaults)


TABLE = Table()
