"""Finds a library's tests. They stay out of the tree, and nothing is downloaded once they are there."""

import importlib.metadata
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

# The sdist's copy of the package is left behind, so that the installed one is tested.
_SETTINGS = ("pyproject.toml", "pytest.ini")


class Missing(Exception):
    pass


def installed(library):
    try:
        distribution = importlib.metadata.distribution(library.package)
    except importlib.metadata.PackageNotFoundError:
        distribution = None
    if distribution is None or distribution.version != library.version:
        found = distribution.version if distribution else "none"
        raise Missing(
            f"{library.package} {library.version} is needed, but {found} is installed. "
            "Run `pip install -r tests/libraries/requirements.txt`."
        )
    return distribution


def root_of_tests(library, source):
    """The folder that holds `library.folder`. Unless the wheel has the tests, that is `source`."""
    if library.origin == "wheel":
        return Path(installed(library).locate_file(""))
    if not library.own_copy:
        installed(library)
    if not (source / library.folder).is_dir():
        if library.origin != "sdist":
            raise Missing(
                f"The tests of {library.package} are only in git. Put the tag v{library.version} of "
                f"{library.origin} in {source}, or name such a checkout with --source."
            )
        _unpack_sdist(library, source)
    return source


def _unpack_sdist(library, source):
    source.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=source) as scratch:
        pip = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps", "--dest", scratch]
        wanted = ["--no-binary", library.package, f"{library.package}=={library.version}"]
        done = subprocess.run([*pip, *wanted], capture_output=True, text=True)
        if done.returncode:
            raise Missing(f"pip could not download the sdist of {library.package}:\n{done.stderr}")
        (archive,) = Path(scratch).iterdir()
        with tarfile.open(archive) as sdist:
            sdist.extractall(scratch, filter="data")
        top = Path(scratch, archive.name.removesuffix(".tar.gz"))
        for name in (*_SETTINGS, library.folder):
            if (top / name).exists():
                (top / name).rename(source / name)
