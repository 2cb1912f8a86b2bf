import os
import subprocess
import sys
from pathlib import Path

import pytest

import zyxf
from zyxf.runtime.discovery import survey
from zyxf.runtime.opencl.drivers import installed_drivers


@pytest.fixture
def python():
    """Runs a new interpreter on this zyxf. A keyword sets an environment variable, or with None unsets it."""

    def run(*arguments, status=0, **variables):
        path = os.pathsep.join(filter(None, [str(Path(zyxf.__file__).parents[1]), os.getenv("PYTHONPATH")]))
        environment = {**os.environ, "PYTHONPATH": path, "ZYXF_DEVICE": None, **variables}
        environment = {name: str(value) for name, value in environment.items() if value is not None}
        command = [sys.executable, *arguments]
        done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=300)
        assert done.returncode == status, done.stderr
        return done

    return run


@pytest.fixture
def unwritable(tmp_path):
    """A folder that not even root can make, since its parent is a file."""
    (tmp_path / "file").touch()
    return tmp_path / "file" / "folder"


@pytest.fixture
def pocl_alone(tmp_path):
    """The variables that leave only the PoCL that comes with zyxf."""
    survey("opencl")
    if not any(driver.home for driver in installed_drivers()):
        pytest.skip("PoCL's wheel is not installed")
    return {"OCL_ICD_VENDORS": tmp_path, "OCL_ICD_FILENAMES": None}
