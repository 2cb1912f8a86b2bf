"""A generated kernel says what it is, explains its phases, and holds no residue of its template."""

import functools
import re

import numpy as np
import pytest

import zyxf
import zyxf.numpy as jnp
from tests.devices import A100, CPU, H100, VENDOR_GPUS
from tests.lower.harness import plan_of
from zyxf import lax
from zyxf.check.catalogue import programs_for
from zyxf.lower.pipeline import lower
from zyxf.lower.render.folding import fold
from zyxf.lower.render.layout import comment, optional, without_unused

TARGETS = {"H100": H100, "A100": A100, "Mali": VENDOR_GPUS["Mali"], "CPU": CPU}
ONE, ZERO = r"(?<![\w.])1(?![\w.])", r"(?<![\w.%])0(?![\w.])"
# Each kind of residue, with an example of it.
RESIDUE = {
    rf"[*/%] {ONE}|{ONE} \*": "const int line = part / 1;",
    rf"{ZERO} [*/%+] |[*+-] {ZERO}|(?<!\w)\(0\) ": "const int depth = (0) * 2 + step;",
    r"for \([a-z ]+ (\w+) = (?:0; \1 < 1|1; \1 < 2); \1\+\+\)": "for (int i = 0; i < 1; i++) x[i] = 0;",
    r"= 0; (\w+) < (\d+); \1 \+= \2\)": "for (int top = 0; top < 64; top += 64) {",
    r"\n\n *\}": "x = y;\n\n}",
    r"0x[7f]f[8c]00000u": "x = __uint_as_float(0xff800000u);",
    r"\bv\d+\b": "const float v7 = x;",
}
DECLARED = re.compile(r"(?:\b(?:int|long|unsigned|float|double|bool)|,) (\w+)(?= = |\[\d+\][,;])")
CASES = pytest.mark.parametrize("target", TARGETS.values(), ids=TARGETS)


@functools.cache
def kernels_for(target):
    found = {}
    for program in programs_for(target).values():
        with program.settings():
            found.update(dict.fromkeys(lower(program.graph(), target).kernels))
    return list(found)


def own_text(kernel):
    """Its header and its statements, without the helper functions."""
    return kernel.preamble[-1] if kernel.has_item_function else kernel.definition


def generated(target):
    """The statements of a kernel from `from_template` are its author's."""
    return [kernel for kernel in kernels_for(target) if "from_template" not in own_text(kernel)]


def code_of(kernel):
    return re.sub(r" *//.*", "", re.sub(r"(?m)^ *//.*\n", "", own_text(kernel)))


def unused_in(code):
    words = re.findall(r"\w+", code)
    return [name for name in DECLARED.findall(code) if words.count(name) == 1]


@pytest.mark.slow
@CASES
def test_a_header_says_what_a_kernel_does_and_describes_each_buffer(target):
    for kernel in kernels_for(target):
        assert re.fullmatch(r"[a-z]\w*_[0-9a-f]{8}", kernel.name)
        header, signature = re.match(r"((?://.*\n)*)(?s:.*?)void \w+\((.*)\) \{", own_text(kernel)).groups()
        assert re.match(r"// [A-Z]\w* .{20}", header), kernel.name
        described = re.findall(r"(?m)^//   (\w+) +\w+\[.*\] +(?:input|output)", header)
        assert described == re.findall(r"\* (?:_*restrict_* )?(\w+)", signature) * (
            not kernel.name.startswith("sequence")
        ), kernel.name
        assert len(described) == kernel.buffer_count or kernel.name.startswith("sequence")


@CASES
def test_the_phases_of_a_kernel_have_comments(target):
    least = {"matmul": 3, "flash": 5, "sort": 2, "transpose": 2}
    for kernel in generated(target):
        comments = re.findall(r"(?m)^ +// ", own_text(kernel))
        assert len(comments) >= least.get(kernel.name.split("_")[0], not kernel.name.startswith("user"))
        if passes := re.search(r", in (\d+) pass", own_text(kernel)):
            assert len(re.findall(r"// Pass \d+ of", own_text(kernel))) == int(passes[1])


@pytest.mark.slow
@CASES
def test_no_residue_is_printed(target):
    found = set()
    for kernel in generated(target):
        code = code_of(kernel)
        for pattern in RESIDUE:
            found |= {(kernel.name, line[0].strip()) for line in re.finditer(f".*(?:{pattern}).*", code)}
        found |= {(kernel.name, f"{name} is unused") for name in unused_in(code)}
        for type in ("Vector", "TensorMap"):
            assert len(re.findall(rf"\b{type}\b", kernel.source)) != 1, (kernel.name, type)
    assert not found, "\n".join(map(str, sorted(found)))


def test_each_kind_of_residue_would_be_found():
    assert all(re.search(pattern, example) for pattern, example in RESIDUE.items())
    assert unused_in("float partial0[4], section0[4];\nconst int row = 3;\npartial0[row] = 0;") == [
        "section0"
    ]


@pytest.mark.parametrize("target", [H100, CPU], ids=["GPU", "CPU"])
@pytest.mark.parametrize(
    "program, name",
    [
        (lambda x: jnp.tanh(x) + 1, "elementwise_tanh_add"),
        (zyxf.nn.softmax, "row_reduce_max_sum_exp_div"),
        (lambda x: x.max(0), "column_reduce_max"),
        (lambda x: lax.scan(lambda y, _: (jnp.sin(y), None), x, length=50)[0], "scan_loop_sin"),
        (lambda x: jnp.cumsum(x, 1), "cumulative_add"),
    ],
)
def test_a_name_says_what_the_kernel_is(target, program, name):
    (kernel,) = plan_of(program, np.ones((40, 200), np.float32), target=target).kernels
    assert kernel.name[:-9] == name


def test_the_header_of_a_matmul_gives_each_buffers_role():
    x, w, bias = (np.ones(shape, jnp.bfloat16) for shape in [(1024, 512), (512, 2048), (2048,)])
    (kernel,) = plan_of(lambda x, w, bias: jnp.tanh(x @ w + bias), x, w, bias).kernels
    assert kernel.name.startswith("matmul_wgmma_tma_tanh_add")
    assert sorted(re.findall(r"(?m)^//   \w+ +(\w+\[.*\]) +(.*)", kernel.definition)) == [
        ("bfloat16[1024, 2048]", "output"),
        ("bfloat16[1024, 512]", "input: left operand"),
        ("bfloat16[2048]", "input: for the epilogue"),
        ("bfloat16[512, 2048]", "input: right operand"),
    ]


@pytest.mark.parametrize(
    "formula, operands, folded",
    [
        ("item / {} % {} * {}", ("1", "n + 1", "32"), "item % (n + 1) * 32"),
        ("item % {} * {} + i", ("1", "32"), "i"),
        ("({} * {} + step) * {}", ("0", "2", "4"), "step * 4"),
        ("{} * {} - {}", ("3", "4", "a + b"), "12 - (a + b)"),
        ("{} / {}", ("x[a + 1] * 2", "a * b"), "x[a + 1] * 2 / (a * b)"),
        ("{} + {}", ("a < b ? a : b", "(int)size_n"), "(a < b ? a : b) + (int)size_n"),
        ("{} - i", ("0",), "0 - i"),
    ],
)
def test_a_formula_loses_its_trivial_terms_and_keeps_its_meaning(formula, operands, folded):
    assert fold(formula, *operands) == folded


def test_an_optional_declaration_stays_only_if_its_own_block_uses_it():
    a, b, c = (optional(name, f"int {name} = {value};") for name, value in ["a1", "ba", "c2"])
    lines = [a, b, "{", c, "x = c1; // c", "}", "y = b + c;"]
    assert without_unused("\n".join(lines)) == "int a = 1;\nint b = a;\n{\nx = c1; // c\n}\ny = b + c;"
    assert without_unused("\n".join([a, b, "y = 0;"])) == "y = 0;"


def test_no_text_can_leave_a_comment():
    assert comment("one\n#error two } ??/ \u2028\0\\") == "// one #error two _ __/ __"
