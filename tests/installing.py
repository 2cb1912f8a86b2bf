"""Installs packages into a folder, once, with no root and no effect on the rest of the machine."""

import contextlib
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

HOME = Path(os.getenv("ZYXF_TEST_PACKAGES") or Path(sys.prefix, "packages")).resolve()


def from_conda_forge(folder, *packages):
    if not _is_installed(folder, packages):
        with _installing(folder, packages):
            channel = ["--override-channels", "--channel", "conda-forge"]
            _run("micromamba", "create", "--yes", "--prefix", folder, *channel, *packages)


def from_debian(folder, package):
    """Unpacks it, and whatever it needs that the machine lacks. Returns the libraries' search path."""
    if not _is_installed(folder, [package]):
        with _installing(folder, [package]):
            _unpack(folder, package)
    libraries = [*folder.glob("usr/lib/*-linux-*"), *folder.glob("lib/*-linux-*"), folder / "usr/lib"]
    return os.pathsep.join(map(str, filter(None, [*libraries, os.getenv("LD_LIBRARY_PATH")])))


def _is_installed(folder, packages):
    return (record := folder / "installed").exists() and record.read_text().split() == list(packages)


@contextlib.contextmanager
def _installing(folder, packages):
    print(f"Installing {', '.join(packages)} into {folder}", flush=True)
    shutil.rmtree(folder, ignore_errors=True)
    yield
    (folder / "installed").write_text(" ".join(packages))


def _unpack(folder, package):
    """With lists of its own, apt needs no root."""
    (apt := folder / "apt").joinpath("partial").mkdir(parents=True)
    private = ["-o", f"Dir::State::Lists={apt}", "-o", f"Dir::Cache={apt}"]
    _run("apt-get", *private, "update")
    plan = _run("apt-get", *private, "install", "--simulate", "--no-install-recommends", package)
    # An upgrade has its old version in brackets. It is left out, since it may be of the C library.
    absent = re.findall(r"(?m)^Inst (\S+) \(", plan)
    _run("apt-get", *private, "download", *{package, *absent}, cwd=apt)
    for archive in apt.glob("*.deb"):
        _run("dpkg-deb", "--extract", archive, folder)
    shutil.rmtree(apt)


def _run(program, *arguments, **options):
    if shutil.which(program) is None:
        sys.exit(f"This is installed with {program}, which is not on the PATH.")
    done = subprocess.run([program, *arguments], capture_output=True, text=True, **options)
    if done.returncode:
        sys.exit(f"{done.stdout}{done.stderr}{program} failed.")
    return done.stdout
