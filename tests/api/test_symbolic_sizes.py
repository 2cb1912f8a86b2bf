"""Runs the table's calls with one symbolic size: each gives its fixed-shape result, or names the size."""

import re
import warnings

import pytest

import zyxf
from tests.api.cases import Case, outcome
from tests.api.operands import OPERANDS, Variant, data
from tests.api.table import TABLE
from tests.support import assert_close

NAME = "varying"
# Factorisations, transforms, polynomials, sets, what makes a Python sequence, and rows with literal shapes.
NEEDS_A_FIXED_SIZE = re.compile(
    r"linalg|fft|signal|poly|roots|unique|1d$|_indices_from|compress|extract|insert|lexsort|unstack|__iter__"
    r"|glu|numpy\.(full|broadcast_to)$|constant"
    r"|random\.(uniform|randint|multivariate_normal)|RegularGridInterpolator"
)


def axes_of(operand, letter):
    return [
        axis for axis, found in enumerate(OPERANDS[operand.name][0].replace("*", "kn")) if found == letter
    ]


def letters_of(call):
    return sorted({*"".join(OPERANDS[name][0].replace("*", "kn") for name in call.operands)} & {*"jkn"})


def refusal(call, letter, sizes=(5, 1, 2, 8)):
    """The error that `call` raises only because the axes with this letter are symbolic, if there is one."""
    case = Case(call, Variant((call.dtypes.split()[0],) * 2))
    axes = [axes_of(operand, letter) for operand in case.operands]

    def function(*operands):
        return outcome(zyxf, case, operands)[0]

    symbolic = zyxf.jit(function, dynamic_axes=[dict.fromkeys(own, NAME) for own in axes])
    for size in sizes:
        shapes = [
            tuple(size if a in own else n for a, n in enumerate(o.shape))
            for o, own in zip(case.operands, axes)
        ]
        operands = zyxf.device_put(
            [data(o._replace(shape=s), "plain") for o, s in zip(case.operands, shapes)]
        )
        try:
            expected = function(*operands)
        except (TypeError, ValueError, IndexError):
            expected = None
        try:
            actual = symbolic(*operands)
        except Exception as error:
            if expected is not None:
                return error
            continue
        label = f"{case} with {letter} = {size}"
        assert expected is not None, f"{label} should raise"
        for ours, theirs in zip(actual, expected, strict=True):
            assert_close(ours, theirs, call.tolerance, label)
            assert ours.weak_type == theirs.weak_type, label
    return None


def leading_letter(call):
    """That of the first axis of the first operand that has any of varying size."""
    axes = (OPERANDS[name][0].replace("*", "kn") for name in call.operands)
    return next((letters[0] for letters in axes if letters[:1] in ("j", "k", "n")), None)


@pytest.mark.slow
def test_each_function_with_a_symbolic_leading_axis(host):
    refused = {}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for name, calls in TABLE.calls.items():
            call = next((call for call in calls if leading_letter(call) and not call.concrete), None)
            if call is not None and (error := refusal(call, leading_letter(call), (4, 1))) is not None:
                refused[name] = error
    assert not {name: error for name, error in refused.items() if NAME not in str(error)}
    assert not [name for name in refused if not NEEDS_A_FIXED_SIZE.search(name)]
