"""Array primitives: sorting, selecting, scanning, counting, and all pairs."""

from typing import Any

from benchmarks.inputs import Labels, Normal, Setting
from benchmarks.workloads import Family, Program

PRIMITIVES = Family()


@PRIMITIVES.add
def sort_long(fw: Any, setting: Setting) -> Program:
    return Program(lambda x: fw.numpy.sort(x), (Normal(*setting.sizes(gpu=(2**24,), cpu=(2**19,))),))


@PRIMITIVES.add
def top_k_rows(fw: Any, setting: Setting) -> Program:
    x = Normal(*setting.sizes(gpu=(256, 128_000), cpu=(32, 128_000)))
    return Program(lambda x: tuple(fw.lax.top_k(x, 50)), (x,))


@PRIMITIVES.add
def cumsum_long(fw: Any, setting: Setting) -> Program:
    x = Labels(*setting.sizes(gpu=(2**26,), cpu=(2**22,)), classes=16)
    return Program(lambda x: fw.numpy.cumsum(x), (x,))


@PRIMITIVES.add
def histogram(fw: Any, setting: Setting) -> Program:
    count, bins = setting.sizes(gpu=(2**25, 1000), cpu=(2**22, 1000))
    return Program(lambda x: fw.numpy.bincount(x, length=bins), (Labels(count, classes=bins),))


@PRIMITIVES.add
def compaction(fw: Any, setting: Setting) -> Program:
    (count,) = setting.sizes(gpu=(2**24,), cpu=(2**21,))
    return Program(lambda x: fw.numpy.nonzero(x > 1, size=count // 4), (Normal(count),))


@PRIMITIVES.add
def n_body(fw: Any, setting: Setting) -> Program:
    def accelerations(positions: Any, masses: Any) -> Any:
        offsets = positions[None] - positions[:, None]
        strengths = masses * ((offsets**2).sum(-1) + 0.01) ** -1.5
        return (offsets * strengths[..., None]).sum(1)

    (count,) = setting.sizes(gpu=(16384,), cpu=(2048,))
    return Program(accelerations, (Normal(count, 3), Normal(count, scale=0.1, mean=1)))
