"""Kernels that are given as source."""

import ml_dtypes
import numpy as np
import pytest

import zyxf
from tests.devices import H100, SMALL_GPU
from tests.kernel.programs import first, rows
from tests.kernel.running import check
from tests.lower.harness import graph_of, plan_of
from tests.marks import needs_kernels, needs_nvrtc
from zyxf import kernel, lax
from zyxf.errors import DeviceError
from zyxf.graph.digest import graph_digest
from zyxf.lower.plan.steps import program_source

DEVICE = zyxf.devices()[0]
X = np.arange(24, dtype=np.float32).reshape(3, 8)

mirror = kernel.from_template(
    "mirror",
    """
    #define WIDTH {{ x.shape[1] }}
    {{ d.local }}float row[WIDTH];
    const {{ index }} start = {{ group }} * WIDTH;
    for (int i = {{ item }}; i < WIDTH; i += {{ group_size }}) row[i] = {{ x.load("start + i") }};
    {{ d.barrier }};
    for (int i = {{ item }}; i < WIDTH; i += {{ group_size }}) {
        {{ y.store("start + i", prefix ~ "scaled(row[WIDTH - 1 - i]) + " ~ bias ~ "[i]") }};
    }
    """,
    functions="{{ d.function }} float {{ prefix }}scaled(float x) { return x * {{ number(scale) }}; }",
    arrays=["x", "bias", "y"],
    parameters={"scale": 2, "items": 4},
    results=first,
    groups=rows,
    group_size=lambda x, bias, *, items: items,
)


def simple(source, **options):
    return kernel.from_template(
        "my kernel",
        source,
        **{"arrays": ["x", "y"], "results": first, "groups": 1, "group_size": 1, **options},
    )


@needs_kernels
def test_one_template_serves_both_dialects_under_vmap_and_in_loops():
    stack, half = np.stack([X, -X]), X.astype(ml_dtypes.bfloat16)
    native = simple(
        {
            "cuda": "const int WIDTH = 3; {{ y }}[blockIdx.x] = __fadd_rn({{ x }}[blockIdx.x], WIDTH);",
            "opencl": "const int WIDTH = 3; {{ y }}[get_global_id(0)] = {{ x }}[get_group_id(0)] + WIDTH;",
        },
        groups=lambda x: x.shape,
    )

    def program(x, stack, half):
        nested = zyxf.vmap(zyxf.vmap(mirror, (0, None)), (None, 0))(stack, x)
        looped = lax.scan(lambda _, x: (0, mirror(x, x[0], scale=3, items=1)), 0, stack)[1]
        return native(mirror(x, x[0])), nested, looped, mirror(half, x[0])

    mirrored = X[:, ::-1] * 2 + X[0]
    nested, looped = stack[..., ::-1] * 2 + X[:, None, None], stack[..., ::-1] * 3 + stack[:, :1]
    check(program, [X, stack, half], (mirrored + 3, nested, looped, mirrored.astype(half.dtype)), 0, [DEVICE])


def test_each_source_and_parameter_has_its_own_plan():
    kernels = [simple("{{ y }}[0] = {{ n }};", parameters={"n": n}) for n in (1, 1, 1.0, True)]
    kernels.append(simple("{{ y }}[1] = {{ n }};", parameters={"n": 1}))
    assert len({graph_digest(graph_of(each, X)) for each in kernels}) == 4
    assert len(graph_of(lambda x: [each(x) for each in kernels], X).nodes) == 4


BROKEN = simple("const int fine = 1;\n{{ y }}[0] = fine + missing;")
SHOWN = (
    r"(?s)in the kernel 'my_kernel':.*\d+ \| +const int fine = 1;\n> +\d+ \| +out0_y\[0\] = fine \+ missing;"
)


@needs_kernels
def test_the_devices_compiler_error_shows_the_rendered_lines():
    with pytest.raises(DeviceError, match=SHOWN):
        zyxf.jit(lambda x: BROKEN(x.T + 1))(X).block_until_ready()


@needs_nvrtc
def test_nvrtcs_error_shows_the_rendered_lines():
    from zyxf.runtime.cuda.nvrtc import compile_cubin

    with pytest.raises(DeviceError, match=SHOWN):
        compile_cubin(program_source(plan_of(lambda x: BROKEN(x.T + 1), X).kernels), "sm_90a")
    with pytest.raises(DeviceError, match="includes the kernel 'my_kernel'"):
        compile_cubin(
            plan_of(simple('asm volatile("nonsense;"); {{ y }}[0] = 1;'), X).kernels[0].source, "sm_90a"
        )


def test_a_jinja_error_names_the_line():
    with pytest.raises(
        kernel.InvalidKernel, match=r"Line 2 of the template of the kernel 'my kernel'.*\n.*{% iff"
    ):
        simple("\n{% iff x %}")
    with pytest.raises(
        kernel.InvalidKernel, match=r"Line 3 .*'width' is undefined\n +3 \| {{ y }}\[{{ width"
    ):
        plan_of(simple("\n\n{{ y }}[{{ width }}] = 0;"), X)


def test_what_a_template_cannot_do_is_said():
    only_cuda = simple({"cuda": "{{ y }}[blockIdx.x] = 0;"})
    for error, message, call in (
        (DeviceError, "source for cuda only.*on opencl", lambda: plan_of(only_cuda, X, target=SMALL_GPU)),
        (DeviceError, "NumPy cannot evaluate", lambda: zyxf.jit(only_cuda, backend="numpy")(X)),
        (
            kernel.InvalidKernel,
            "uses blockIdx, but vmap",
            lambda: plan_of(zyxf.vmap(only_cuda), X, target=H100),
        ),
        (kernel.InvalidKernel, "never uses its result 'y'", lambda: plan_of(simple("{{ x }}[0];"), X)),
        (TypeError, "needs fixed shapes", lambda: zyxf.jit(only_cuda, dynamic_axes=({0: "n"},))(X)),
        (TypeError, "'f' .* must be a fixed number", lambda: simple("", parameters={"f": len})(X)),
        (ValueError, "under 'cuda' and 'opencl'", lambda: simple({"metal": ""})),
        (ValueError, "distinct identifiers", lambda: simple("", arrays=["x", "group"])),
    ):
        with pytest.raises(error, match=message):
            call()


@needs_kernels
def test_debug_nans_says_why_it_cannot_search_a_template():
    with (
        zyxf.debug_nans(True),
        pytest.raises(FloatingPointError, match="had to stop: The kernel 'my kernel'"),
    ):
        simple("{{ y }}[0] = {{ x }}[0] / {{ x }}[0];")(X[0, :1])
