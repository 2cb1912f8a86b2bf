"""A CUDA plan with a digest of each kernel's machine code in place of its source. It needs no GPU."""

import hashlib
import itertools
import re
import struct

from tests.plan_diff.listing import without_names

ARCHITECTURES = {".h100": "sm_90a", ".a100": "sm_80"}
_PLAN_LINE = re.compile(r" *(launch |body$|(inputs|results|arenas|outputs|conditions|slot) |[A-Z]\w+\()")
_LAUNCH = re.compile(r"launch (\w+)")


def _sections(cubin):
    """The size and the bytes of each section of a 64-bit ELF file, by name."""
    (table,) = struct.unpack_from("<Q", cubin, 0x28)
    stride, count, names = struct.unpack_from("<3H", cubin, 0x3A)
    headers = [struct.unpack_from("<I20xQQ", cubin, table + stride * number) for number in range(count)]
    strings = cubin[headers[names][1] :]
    return {
        strings[name : strings.index(0, name)].decode(): (size, cubin[start : start + size])
        for name, start, size in headers
    }


def compiled_listing(text, architecture):
    """Each launch is followed by its kernel's instructions, as a digest, and by its shared memory."""
    from zyxf.runtime.cuda.nvrtc import compile_cubin

    lines = text.splitlines()
    plan = list(itertools.takewhile(_PLAN_LINE.match, lines))
    if not any(map(_LAUNCH.search, plan)):
        return text
    sections = _sections(compile_cubin("\n".join(lines[len(plan) :]), architecture))

    def described(line):
        launch = _LAUNCH.search(line)
        if launch is None or launch[1].startswith(("cublas", "cusolver", "lapack")):
            return without_names(line)
        size, code = sections[f".text.{launch[1]}"]
        shared, _ = sections.get(f".nv.shared.{launch[1]}", (0, b""))
        digest = hashlib.sha256(code).hexdigest()[:16]
        return (
            f"{without_names(line).rstrip()} code {digest} of {size} bytes, shared {shared} // {launch[1]}\n"
        )

    return "".join(map(described, plan))
