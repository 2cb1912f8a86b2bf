"""The libraries whose own tests are run, and what each needs."""

from dataclasses import dataclass, field
from pathlib import Path

PINS = dict(
    line.split("==")
    for line in Path(__file__).with_name("requirements.txt").read_text().splitlines()
    if "==" in line
)


@dataclass(frozen=True)
class Library:
    package: str
    """Its name on PyPI."""
    origin: str
    """Where its tests are: "wheel", "sdist", or a git repository's address."""
    folder: str
    """The folder of tests, within that."""
    required_share: float = 0.95
    plugins: tuple[str, ...] = ()
    arguments: tuple[str, ...] = ()
    """For pytest."""
    environment: dict[str, str] = field(default_factory=dict)
    left_out: dict[str, str] = field(default_factory=dict)
    """Patterns of tests, and the reason for each: it reads HLO, or needs Pallas or a TPU."""
    fragile: tuple[str, ...] = ()
    """Patterns of tests that may leave global state behind, so that the next needs a new process."""
    own_copy: str | None = None
    """A version, if the tests lie within the package and so import their checkout's copy of it."""

    @property
    def version(self):
        return self.own_copy or PINS[self.package]


_TYPE_CHECKS = "jaxtyping._pytest_plugin"
_BENCHMARKS = "pytest_benchmark.plugin"
# These need a network.
_KERAS_ONLINE = (
    "applications",
    "callbacks/remote_monitor_test.py",
    "saving/saving_lib_test.py",
    "utils/audio_dataset_utils_test.py",
    "utils/file_utils_test.py",
)


def _from_git(name, folder="tests", plugins=(), **others):
    address = f"https://github.com/patrick-kidger/{name}"
    return Library(name, address, folder, plugins=(_TYPE_CHECKS, *plugins), **others)


LIBRARIES = {
    "optax": Library("optax", "wheel", "optax"),
    "flax": Library("flax", "sdist", "tests", 0.97, fragile=("*/summary_test.py::*",)),
    "equinox": _from_git("equinox", required_share=0.97),
    "blackjax": Library(
        "blackjax", "sdist", "tests", 0.97, plugins=(_BENCHMARKS,), arguments=("--benchmark-disable",)
    ),
    "diffrax": _from_git("diffrax", "test"),
    "lineax": _from_git("lineax"),
    "optimistix": _from_git("optimistix", plugins=(_BENCHMARKS,)),
    # These two files download data sets, and run scripts that the sdist does not hold.
    "numpyro": Library(
        "numpyro",
        "sdist",
        "test",
        arguments=("--ignore=test/test_examples.py", "--ignore=test/test_example_utils.py"),
    ),
    # This test runs the interpreter's exit handlers, one of which empties optree's registry.
    "chex": Library("chex", "wheel", "chex", fragile=("*::test_uninspected_checks",)),
    "haiku": Library(
        "dm-haiku",
        "wheel",
        "haiku",
        left_out={"*/conv_test.py::PrecisionTest::*": "HLO", "*/basic_test.py::*::test_precision*": "HLO"},
    ),
    "distrax": Library("distrax", "wheel", "distrax"),
    "jaxtyping": _from_git("jaxtyping", "test", plugins=("pytest_asyncio.plugin",)),
    "keras": Library(
        "keras",
        "https://github.com/keras-team/keras",
        "keras/src",
        arguments=tuple(f"--ignore=keras/src/{path}" for path in _KERAS_ONLINE),
        own_copy="3.15.1",
        environment={"KERAS_BACKEND": "jax"},
    ),
    "mjx": Library("mujoco-mjx", "wheel", "mujoco/mjx/_src"),
}
