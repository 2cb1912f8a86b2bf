"""The context managers of the options that only JAX has, and the `JAX_` environment variables."""

import contextlib
import os
from typing import Any

from zyxf.jax_options import JAX_OPTIONS, Forwarded
from zyxf.settings import NAMES_IN_JAX, config


class _Context:
    def __init__(self, name: str, doc: str | None = None) -> None:
        self.name, self.__doc__ = name, doc

    def __call__(self, new_val: object = True) -> contextlib.AbstractContextManager[None]:
        return config.override(self.name, new_val)

    @property
    def value(self) -> Any:
        return config.read(self.name)


allow_f16_reductions = _Context("jax_allow_f16_reductions")
array_garbage_collection_guard = _Context("jax_array_garbage_collection_guard")
debug_key_reuse = _Context("jax_debug_key_reuse")
default_prng_impl = _Context(
    "jax_default_prng_impl", 'A context manager that names the generator, which can only be "threefry2x32".'
)
enable_checks = _Context(
    "jax_enable_checks", "A context manager for JAX's checks of its own workings. It has no effect."
)
enable_custom_prng = _Context("jax_enable_custom_prng")
explain_cache_misses = _Context(
    "jax_explain_cache_misses", "A context manager that does what `log_compiles` does."
)
legacy_prng_key = _Context(
    "jax_legacy_prng_key", 'A context manager that takes only "allow", since raw keys are always accepted.'
)
no_execution = _Context("jax_no_execution")
softmax_custom_jvp = _Context("jax_softmax_custom_jvp")
thread_guard = _Context("jax_thread_guard")
transfer_guard = _Context("jax_transfer_guard")
transfer_guard_device_to_device = _Context("jax_transfer_guard_device_to_device")
transfer_guard_device_to_host = _Context("jax_transfer_guard_device_to_host")
transfer_guard_host_to_device = _Context("jax_transfer_guard_host_to_device")

__all__ = [name for name, value in list(globals().items()) if isinstance(value, _Context)]


def read_environment() -> None:
    """Set each option that has a `JAX_` variable, unless a `ZYXF_` one says the same thing."""
    for name in NAMES_IN_JAX:
        option = name.removeprefix("jax_")
        meaning = JAX_OPTIONS.get(option)
        own = meaning.target if isinstance(meaning, Forwarded) else option
        if os.environ.get(name.upper()) and not os.environ.get(f"ZYXF_{own.upper()}"):
            config.update(name, os.environ[name.upper()])
