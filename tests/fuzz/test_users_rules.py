"""A function with a user's rules gives what it does without them, in random nests of transforms."""

import pytest

import zyxf
from tests.fuzz.users_rules import FORMS, mixed, nested, plain, with_vjp
from tests.support import assert_trees_close

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def compare(form, seeds):
    for seed in seeds:
        try:
            expected = nested(seed, mixed if form is with_vjp else plain, form is not with_vjp)
        except ValueError as error:
            assert "while_loop" in str(error)
            continue
        assert_trees_close(nested(seed, form, form is not with_vjp), expected, label=f"seed {seed}")


@pytest.mark.parametrize(
    "seeds", [range(60), pytest.param(range(100, 1100), marks=pytest.mark.slow)], ids=str
)
@pytest.mark.parametrize("form", FORMS, ids=["primitive", "custom_jvp", "custom_vjp"])
def test_nested(form, seeds, host):
    compare(form, seeds)


def test_a_wrong_rule_is_found(host):
    wrong = zyxf.custom_jvp(plain)
    wrong.defjvp(lambda primals, tangents: (plain(*primals), plain(primals[0], tangents[1])))
    with pytest.raises(AssertionError, match="seed"):
        compare(wrong, range(20))
