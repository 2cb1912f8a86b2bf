from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import zyxf
from zyxf.settings import Config


def test_x64_holds_for_one_block_in_one_thread():
    def default_float():
        return zyxf.typeof(1.0).dtype

    with zyxf.enable_x64(), ThreadPoolExecutor(1) as other_thread:
        assert default_float() == np.float64
        assert other_thread.submit(default_float).result() == np.float32
    assert default_float() == np.float32


def test_options_answer_to_jaxs_names_and_the_environment(monkeypatch):
    monkeypatch.setenv("ZYXF_ENABLE_X64", "1")
    config = Config()
    assert config.jax_enable_x64 is True
    config.update("jax_enable_x64", False)
    assert config.enable_x64 is False


def test_bad_options(monkeypatch):
    with pytest.raises(AttributeError, match=r"'jax_enable_x65'.*enable_x64"):
        Config().update("jax_enable_x65", True)
    with pytest.raises(ValueError, match=r"'best'.*highest"):
        Config().update("default_matmul_precision", "best")
    monkeypatch.setenv("ZYXF_ENABLE_X64", "maybe")
    with pytest.raises(ValueError, match="ZYXF_ENABLE_X64 cannot be 'maybe'"):
        Config()


@pytest.mark.parametrize(
    ("name", "message"), [("abacus", "'abacus'.*cuda, opencl, numpy"), ("numpy:3", "'numpy:3'.*numpy:0")]
)
def test_an_unknown_device(name, message):
    with zyxf.config.override("device", name), pytest.raises(zyxf.errors.DeviceError, match=message):
        zyxf.numpy.ones(3) + 1
