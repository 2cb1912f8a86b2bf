"""JAX's options, flags and environment variables."""

import os
import subprocess
import sys

import jax as real_jax
import numpy as np
import pytest

import zyxf
from tests.support import JAX_IS_REFERENCE
from zyxf import settings
from zyxf.compat import options
from zyxf.jax_options import JAX_OPTIONS
from zyxf.settings import Config


@pytest.mark.skipif(not JAX_IS_REFERENCE, reason="later versions drop options")
def test_names_and_defaults_are_jaxs():
    assert set(settings.NAMES_IN_JAX) <= set(real_jax.config.values)
    assert all(hasattr(real_jax, name) for name in options.__all__)
    for name, meaning in JAX_OPTIONS.items():
        if f"JAX_{name.upper()}" in os.environ:
            continue
        theirs = real_jax.config.values[f"jax_{name}"]
        assert meaning.default == (theirs.name.lower() if hasattr(theirs, "name") else theirs), name


def test_a_value_is_accepted_only_if_zyxf_behaves_so(jax):
    key = settings.call_options()
    with jax.transfer_guard("allow"), jax.enable_checks(True):
        assert jax.config.jax_transfer_guard == "allow" and jax.enable_checks.value
        assert settings.call_options() is key
    assert jax.config.values["jax_transfer_guard"] is None
    with pytest.raises(ValueError, match="jax_default_prng_impl cannot be 'rbg': expected 'threefry2x32'"):
        jax.config.update("jax_default_prng_impl", "rbg")
    with pytest.raises(ValueError, match="jax_transfer_guard cannot be"), jax.transfer_guard("disallow"):
        pass


def test_the_common_contexts_need_no_alias():
    for m in (zyxf, real_jax):
        with m.default_prng_impl("threefry2x32"), m.legacy_prng_key("allow"), m.enable_checks(True):
            assert m.enable_checks.value and m.random.PRNGKey(7).tolist() == [0, 7]
        with m.explain_cache_misses(True):
            assert m.config.jax_explain_cache_misses
    with zyxf.explain_cache_misses(True):
        assert zyxf.config.log_compiles
    assert not zyxf.config.log_compiles
    with pytest.raises(ValueError, match="cannot be 'rbg'"), zyxf.default_prng_impl("rbg"):
        pass


def test_the_caches_options_set_zyxfs(tmp_path):
    config = Config()
    before = config.cache_dir, config.cache_max_bytes
    config.update("jax_compilation_cache_dir", tmp_path)
    config.update("jax_enable_compilation_cache", False)
    assert (config.cache_dir, config.cache_max_bytes) == (str(tmp_path / "zyxf"), 0)
    assert config.jax_compilation_cache_dir == tmp_path
    config.update("jax_compilation_cache_dir", None)
    config.update("jax_enable_compilation_cache", True)
    assert (config.cache_dir, config.cache_max_bytes) == before
    config.update("cache_max_bytes", 5)
    config.update("jax_enable_compilation_cache", True)
    assert config.cache_max_bytes == 5
    with pytest.raises(ValueError, match="local folder"):
        config.update("jax_compilation_cache_dir", "gs://bucket/cache")


def test_variables_are_read_unless_zyxfs_own_is_set(monkeypatch):
    monkeypatch.setenv("ZYXF_CACHE_DIR", "ours")
    monkeypatch.setenv("JAX_COMPILATION_CACHE_DIR", "theirs")
    monkeypatch.setenv("JAX_THREEFRY_PARTITIONABLE", "0")
    monkeypatch.setenv("JAX_NUM_CPU_DEVICES", "1")
    monkeypatch.setenv("JAX_PLATFORMS", "cuda,cpu")
    monkeypatch.setattr(options, "config", config := Config())
    options.read_environment()
    assert (config.cache_dir, config.threefry_partitionable) == ("ours", False)
    assert (config.jax_num_cpu_devices, config.platforms) == (1, "cuda,cpu")


@pytest.mark.parametrize(
    "body",
    [
        "config.parse_flags_with_absl(); main([])",
        "config.config_with_absl(); assert not config.x64_enabled; app.run(main)",
    ],
)
def test_abseils_flags_set_options(body):
    script = f"""
from absl import app
from zyxf import config
def main(_):
    print(config.x64_enabled, config.jax_numpy_rank_promotion, config.jax_threefry_partitionable)
{body}
"""
    flags = ["--jax_enable_x64", "--jax_numpy_rank_promotion=warn", "--nojax_threefry_partitionable"]
    environment = {**os.environ, "ZYXF_ENABLE_X64": ""}
    done = subprocess.run([sys.executable, "-c", script, *flags], capture_output=True, env=environment)
    assert done.stdout.split() == [b"True", b"warn", b"False"], done.stderr


def draws(library, key):
    random = library.random
    return [
        *(
            random.bits(key, shape, f"uint{width}")
            for shape in [(), (0,), (3, 3)]
            for width in (8, 16, 32, 64)
        ),
        random.key_data(random.split(key, (3, 1))),
        random.key_data(random.fold_in(key, 5)),
        random.randint(key, (4,), 0, 100),
        random.uniform(key, (5,), "float32"),
    ]


@pytest.mark.parametrize("is_jitted", [False, True])
def test_the_older_random_bits_are_jaxs(is_jitted, host):
    def older(library):
        draw = library.jit(draws, static_argnums=0) if is_jitted else draws
        with library.enable_x64(True):
            if library is zyxf:
                draw(library, library.random.key(7))  # This trace must not be reused.
            with library.threefry_partitionable(False):
                return draw(library, library.random.key(7))

    for ours, theirs in zip(older(zyxf), older(real_jax), strict=True):
        np.testing.assert_array_equal(ours, theirs, strict=True)


@pytest.mark.slow
def test_several_cpu_devices_share_the_cpu():
    """In another process, since a device cannot be taken away."""
    code = """if True:
        import zyxf
        zyxf.config.update("jax_num_cpu_devices", 3)
        first, *_, last = cpus = zyxf.devices("cpu")
        x = zyxf.jit(lambda x: x + 1)(zyxf.device_put(zyxf.numpy.arange(3), last))
        print(len(cpus), x.device is last, zyxf.device_put(x, first) * 2)
    """
    if zyxf.devices("cpu")[0].backend != "opencl":
        pytest.skip("There is no OpenCL driver for the CPU.")
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "3 True [2 4 6]\n"
