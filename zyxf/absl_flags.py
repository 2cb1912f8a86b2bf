"""JAX's options as Abseil's command-line flags, such as `--jax_enable_x64`."""

import itertools
import sys
from collections.abc import Callable, Mapping

from absl import app, flags


def define(values: Mapping[str, object], update: Callable[[str, object], None]) -> Callable[[], None]:
    """Define a flag for each option. The function returned applies those given, and `app.run` calls it."""
    for name, value in values.items():
        if name not in flags.FLAGS:
            text = "An option of JAX's, read by zyxf."
            if isinstance(value, bool):
                flags.DEFINE_bool(name, value, text)
            else:
                flags.DEFINE_string(name, None, text)

    def apply() -> None:
        for name in values:
            if flags.FLAGS[name].present:
                update(name, flags.FLAGS[name].value)

    app.call_after_init(apply)
    return apply


def parse_own_flags() -> None:
    """The program's own flags may not be defined yet, so they are left for `app.run`."""
    arguments = itertools.takewhile("--".__ne__, sys.argv[1:])
    own = [word for word in arguments if word.startswith(("--jax_", "--nojax_"))]
    flags.FLAGS([*sys.argv[:1], *own], known_only=True)
