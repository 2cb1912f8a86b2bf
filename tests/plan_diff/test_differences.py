import pytest

import zyxf.numpy as jnp
from tests.devices import H100, HAS_NVRTC
from tests.lower.harness import graph_of
from tests.plan_diff.__main__ import compiled_differences, differences
from tests.plan_diff.listing import listing
from zyxf.lower.pipeline import lower


def text_of(function):
    return listing(lower(graph_of(function, jnp.ones((3, 50))), H100))


def folders(tmp_path, before, after):
    for side, text in {"before": before, "after": after}.items():
        (tmp_path / side).mkdir(exist_ok=True)
        (tmp_path / side / "plan.h100").write_text(text)
    return tmp_path / "before", tmp_path / "after"


def found(tmp_path, before, after, ignores_names):
    return differences(*folders(tmp_path, before, after), ignores_names)


def test_a_changed_kernel_is_reported_even_where_names_are_ignored(tmp_path):
    sine, cosine = text_of(jnp.sin), text_of(jnp.cos)
    assert found(tmp_path, sine, text_of(jnp.sin), False) == {}
    assert "cos" in found(tmp_path, sine, cosine, True)["plan.h100"]


def test_names_and_comments_are_ignored_only_on_request(tmp_path):
    plain = text_of(jnp.sin)
    renamed = plain.replace("elementwise_", "map_") + "// The end\n"
    assert "map_" in found(tmp_path, plain, renamed, False)["plan.h100"]
    assert found(tmp_path, plain, renamed, True) == {}


@pytest.mark.skipif(not HAS_NVRTC, reason="needs NVRTC")
def test_compiled_plans_differ_only_if_their_machine_code_does(tmp_path):
    plain = text_of(lambda x: x * 3)
    reworded = plain.replace("in0", "operand").replace("_mul_", "_times_").replace("3.0f", "(1.0f + 2.0f)")
    assert "operand" in reworded and "_times_" in reworded
    assert compiled_differences(*folders(tmp_path, plain, reworded)) == {}
    changed = compiled_differences(*folders(tmp_path, plain, reworded.replace("2.0f", "4.0f")))
    assert "_times_" in changed["plan.h100"]
