"""The names for meshes that exist only under the alias, and those that Flax needs."""

import numpy as np
import pytest


def test_older_spellings_run_on_one_device(jax, host):
    from jax.experimental import multihost_utils
    from jax.experimental.pjit import pjit
    from jax.experimental.shard_map import shard_map

    mesh, rows = jax.sharding.Mesh(jax.devices()[:1], "i"), jax.P("i")
    x = multihost_utils.host_local_array_to_global_array(np.arange(4), mesh, rows)
    assert x.sharding == jax.NamedSharding(mesh, rows)
    assert shard_map(lambda x: jax.lax.psum(x.sum(), "i"), mesh, rows, jax.P(), check_rep=False)(x) == 6
    with mesh:
        y = pjit(lambda x: -x, in_shardings=rows, out_shardings=rows)(x)
    assert y.sharding == x.sharding
    assert multihost_utils.global_array_to_host_local_array(y, mesh, rows).tolist() == [0, -1, -2, -3]
    with pytest.raises(RuntimeError, match="needs a mesh"):
        pjit(lambda x: -x, in_shardings=rows)(x)


def test_only_the_layout_by_rows_is_taken(jax, host):
    from jax.experimental.layout import Format, Layout

    x = jax.numpy.ones((2, 3))
    assert jax.device_put(x, Format(Layout((0, 1)), x.sharding)).format == x.format
    with pytest.raises(NotImplementedError, match="by rows"):
        jax.device_put(x, Format(Layout((1, 0)), x.sharding))


def test_a_users_dtype_can_be_made_and_not_used(jax):
    from jax._src.dtypes import ExtendedDType

    with pytest.raises(NotImplementedError, match="user-defined dtypes"):
        jax.numpy.ones(2).astype(ExtendedDType())


def test_prefix_errors_name_the_place(jax):
    from jax._src.tree_util import prefix_errors

    assert prefix_errors({"a": 0}, {"a": [1, 2]}) == []
    (error,) = prefix_errors({"a": [0]}, {"a": 1})
    assert "in_axes['a']" in str(error("in_axes"))
