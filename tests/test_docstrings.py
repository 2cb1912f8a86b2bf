"""Every public callable has a docstring, the most used list their arguments, and every example runs."""

import doctest
import functools
import importlib
import inspect
import re
import sys
import typing
from pathlib import Path
from types import ModuleType

import numpy as np
import pytest

import zyxf

# These have `Args:` with every parameter, `Returns:` if they return something, and an example.
MOST_USED = {
    "zyxf": """
        jit grad value_and_grad vmap jvp vjp jacfwd jacrev hessian checkpoint custom_jvp custom_vjp
        eval_shape device_put device_get
    """,
    "zyxf.debug": "print callback flags to_dot visualize",
    "zyxf.distributed": "initialize",
    "zyxf.flatten_util": "ravel_pytree",
    "zyxf.image": "resize",
    "zyxf.io": "load metadata save",
    "zyxf.kernel": "define from_template register",
    "zyxf.lax": """
        scan while_loop fori_loop cond switch map associative_scan stop_gradient dynamic_slice
        dynamic_slice_in_dim dynamic_index_in_dim dynamic_update_slice dynamic_update_slice_in_dim
        conv conv_general_dilated conv_transpose reduce reduce_window dot_general gather pad select sort top_k
        psum pmean custom_root custom_linear_solve
    """,
    "zyxf.nn": """
        Module Module.replace field inference_mode Linear Embedding Conv Dropout BatchNorm LayerNorm RMSNorm
        GroupNorm MultiHeadAttention GRUCell LSTMCell dot_product_attention relu relu6 leaky_relu elu selu
        celu gelu sigmoid silu glu softplus log_sigmoid mish softmax log_softmax one_hot standardize
    """,
    "zyxf.nn.initializers": """
        zeros ones constant uniform normal truncated_normal variance_scaling orthogonal glorot_normal
        glorot_uniform he_normal he_uniform lecun_normal lecun_uniform
    """,
    "zyxf.numpy": """
        array asarray zeros ones arange linspace reshape transpose concatenate stack where sum mean max
        argmax matmul einsum
    """,
    "zyxf.ops": "segment_sum segment_prod segment_max segment_min",
    "zyxf.optim": """
        GradientTransformation sgd adam adamw rmsprop apply_updates chain masked partition selective_transform
        clip_by_global_norm constant_schedule linear_schedule polynomial_schedule exponential_decay
        cosine_decay_schedule warmup_cosine_decay_schedule piecewise_constant_schedule join_schedules
    """,
    "zyxf.profiler": "trace",
    "zyxf.random": "key split normal uniform",
    "zyxf.test_util": "check_grads",
    "zyxf.tree": "map map_with_path flatten unflatten leaves structure reduce transpose",
}


def is_ours(value):
    """False for a type alias, and for what another package defines and zyxf only exports."""
    module = getattr(value, "__module__", None) or "builtins"
    if module.startswith("zyxf"):
        return True
    at_home = functools.reduce(
        lambda owner, name: getattr(owner, name, None),
        getattr(value, "__qualname__", "").split("."),
        sys.modules.get(module),
    )
    return at_home is not value and typing.get_origin(value) is None


def public_callables(module):
    """Pairs of a dotted name and a callable, with the methods of classes."""
    for name in module.__all__:
        value = getattr(module, name)
        if isinstance(value, ModuleType):
            yield from public_callables(value)
        elif callable(value) and is_ours(value):
            yield f"{module.__name__}.{name}", value
            if inspect.isclass(value):
                yield from methods(f"{module.__name__}.{name}", value)


def methods(name, kind):
    for owner in reversed(kind.__mro__):
        if owner.__module__.startswith("zyxf"):
            for member in vars(owner):
                if not member.startswith("_") and inspect.isroutine(getattr(kind, member, None)):
                    yield f"{name}.{member}", getattr(kind, member)


PUBLIC = dict(public_callables(zyxf))


def own_docstring(value):
    """The docstring written for this very callable, or "" if it has none or only borrows one."""
    text = value.__doc__
    if inspect.isclass(value):
        # Dataclasses and named tuples make one up from their signature.
        borrowed = not vars(value).get("__doc__") or text.startswith(f"{value.__name__}(")
    elif inspect.isfunction(value):
        # Every function from one factory has the docstring that the factory's inner function has.
        code = value.__code__
        borrowed = "<locals>" in code.co_qualname and text in code.co_consts[:1]
    else:
        borrowed = text == type(value).__doc__
    return "" if borrowed or not text else inspect.cleandoc(text)


def section(text, title):
    """The indented lines under a heading, or None if there is no such heading."""
    found = re.search(rf"^{title}:\n((?:(?: +.*)?(?:\n|$))*)", text, re.MULTILINE)
    return found and found[1]


def documented_parameters(text):
    entries = re.findall(r"^ {4}(\S[^:\n]*):", section(text, "Args") or "", re.MULTILINE)
    return [name.strip("\\* ") for entry in entries for name in entry.split(",")]


def parameters(value):
    return [name for name in inspect.signature(value).parameters if name not in ("self", "cls")]


def returns_something(value):
    annotation = inspect.signature(value).return_annotation
    is_nothing = annotation is None or re.search(r"^None$|(Iterator|Manager)\[None", str(annotation))
    return not inspect.isclass(value) and not is_nothing


def gaps(value):
    """What the docstring of a much used callable lacks."""
    text = own_docstring(value)
    yield from (
        f"the argument {name}" for name in parameters(value) if name not in documented_parameters(text)
    )
    if returns_something(value) and not (section(text, "Returns") or section(text, "Yields")):
        yield "Returns:"
    if ">>>" not in (section(text, "Examples?") or ""):
        yield "Example:"


def test_every_public_callable_has_a_docstring_of_its_own():
    missing = [name for name, value in PUBLIC.items() if not own_docstring(value)]
    assert not missing, " ".join(missing)


def test_the_most_used_have_arguments_result_and_example():
    names = [f"{module}.{name}" for module, listed in MOST_USED.items() for name in listed.split()]
    faults = [f"{name} lacks {gap}" for name in names for gap in gaps(PUBLIC[name])]
    assert not faults, "\n".join(faults)


def test_documented_arguments_exist():
    faults = [
        f"{name} has no parameter {argument}"
        for name, value in PUBLIC.items()
        for argument in documented_parameters(own_docstring(value))
        if argument not in parameters(value)
    ]
    assert not faults, "\n".join(faults)


def test_a_borrowed_docstring_does_not_count():
    def factory():
        def made():
            """The same for every function made here."""

        return made

    class Base:
        """Of the base."""

    class Derived(Base):
        pass

    class Record(typing.NamedTuple):
        size: int

    for value in (factory(), Derived, Record, functools.partial(own_docstring)):
        assert is_ours(functools.partial(value)) and not own_docstring(value)
    made = factory()
    made.__doc__ = "Given afterwards."
    assert own_docstring(made) and own_docstring(Base)


def half_documented(x, factor, *rest) -> float:
    """Multiplies.

    Args:
        x: A number. Its second line
            factor: is not an entry.
        *rest: More numbers.
    """


def test_each_gap_in_a_docstring_is_found():
    assert list(gaps(half_documented)) == ["the argument factor", "Returns:", "Example:"]


def docstrings_with_examples():
    """By name, each once: those of public callables, and any other in a source file of the package."""
    names = {}
    for name, value in PUBLIC.items():
        names.setdefault(inspect.cleandoc(value.__doc__ or ""), name)
    package = Path(zyxf.__file__).parent
    for path in sorted(package.rglob("*.py")):
        if b">>> " in path.read_bytes():
            parts = path.relative_to(package.parent).with_suffix("").parts
            module = importlib.import_module(".".join(parts).removesuffix(".__init__"))
            for found in doctest.DocTestFinder().find(module):
                names.setdefault(inspect.cleandoc(found.docstring), found.name)
    return {name: text for text, name in names.items() if ">>> " in text}


EXAMPLES = docstrings_with_examples()


def failures(name, text):
    """Runs a docstring's examples, and returns doctest's report of those that fail."""
    names = {"zyxf": zyxf, "jnp": zyxf.numpy, "np": np, "lax": zyxf.lax, "nn": zyxf.nn, "random": zyxf.random}
    examples = doctest.DocTestParser().get_doctest(text, names | {"__name__": "__main__"}, name, None, None)
    runner = doctest.DocTestRunner(verbose=False, optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    report = []
    runner.run(examples, out=report.append)
    return "".join(report)


@pytest.mark.parametrize("name", EXAMPLES)
def test_example(name, host, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    report = failures(name, EXAMPLES[name])
    assert not report, report


def test_an_example_that_prints_something_else_fails():
    assert "Expected" in failures("wrong", ">>> 1 + 1\n3")


@pytest.mark.huge
def test_examples_print_the_same_on_the_test_device(tmp_path_factory, monkeypatch):
    report = ""
    for name, text in EXAMPLES.items():
        monkeypatch.chdir(tmp_path_factory.mktemp("example"))
        report += failures(name, text)
    assert not report, report
