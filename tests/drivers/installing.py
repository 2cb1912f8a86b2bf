"""Installs OpenCL drivers where only the processes that are told of them will find them."""

import os
import re

from tests.installing import HOME, from_conda_forge, from_debian

# Debian's rusticl opens Clang's headers and libclc's functions by these absolute paths.
_BUILT_IN_PATHS = re.compile(rb"/usr/lib/(?:clc|llvm-\d+/lib/clang)/[\w./-]+(?=\0)")


def intel(scratch):
    """Intel's CPU runtime. Returns the variables that select it."""
    from_conda_forge(folder := HOME / "intel-cpu", "intel-opencl-rt")
    # NumPy would load the system's libstdc++ first, which may be too old for it.
    libraries = os.pathsep.join(filter(None, [str(folder / "lib"), os.getenv("LD_LIBRARY_PATH")]))
    return {"OCL_ICD_VENDORS": str(folder / "etc/OpenCL/vendors"), "LD_LIBRARY_PATH": libraries}


def rusticl(scratch):
    """Mesa's rusticl on llvmpipe. `scratch` needs a path of at most 28 characters."""
    libraries = from_debian(folder := HOME / "mesa", "mesa-opencl-icd")
    library = next(folder.glob("usr/lib/*/libRusticlOpenCL.so.1"))
    (relocated := scratch / library.name).write_bytes(_relocated(library.read_bytes(), folder, scratch))
    (scratch / "rusticl.icd").write_text(f"{relocated}\n")
    return {
        "OCL_ICD_VENDORS": str(scratch),
        "LD_LIBRARY_PATH": libraries,
        "RUSTICL_ENABLE": "llvmpipe",
        "MESA_SHADER_CACHE_DIR": str(scratch / "mesa"),
    }


def _relocated(library, folder, scratch):
    """Each built-in path becomes one of the same length, of a link to the file in `folder`."""

    def relocate(found):
        unpacked = folder / found[0].decode().lstrip("/")
        if not unpacked.exists():
            return found[0]
        link = scratch / str(len(os.listdir(scratch)))
        link.symlink_to(unpacked)
        path = bytes(link).rjust(len(found[0]), b"/")
        assert len(path) == len(found[0]), f"{scratch} is too long a path"
        return path

    return _BUILT_IN_PATHS.sub(relocate, library)
