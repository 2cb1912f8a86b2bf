import zyxf.numpy as jnp
from tests.devices import H100
from tests.lower.harness import graph_of
from tests.plan_diff.__main__ import differences
from tests.plan_diff.listing import listing
from zyxf.lower.pipeline import lower


def text_of(function):
    return listing(lower(graph_of(function, jnp.ones((3, 50))), H100))


def found(tmp_path, before, after, ignores_names):
    for side, text in {"before": before, "after": after}.items():
        (tmp_path / side).mkdir(exist_ok=True)
        (tmp_path / side / "plan").write_text(text)
    return differences(tmp_path / "before", tmp_path / "after", ignores_names)


def test_a_changed_kernel_is_reported_even_where_names_are_ignored(tmp_path):
    sine, cosine = text_of(jnp.sin), text_of(jnp.cos)
    assert found(tmp_path, sine, text_of(jnp.sin), False) == {}
    assert "cos" in found(tmp_path, sine, cosine, True)["plan"]


def test_names_and_comments_are_ignored_only_on_request(tmp_path):
    plain = text_of(jnp.sin)
    renamed = plain.replace("map_", "elementwise_") + "// The end\n"
    assert "elementwise_" in found(tmp_path, plain, renamed, False)["plan"]
    assert found(tmp_path, plain, renamed, True) == {}
