"""Rearranges, reduces, repeats, packs and contracts"""

import einops
import jax

from benchmarks.libraries.job import normal


def run() -> dict:
    x = normal(2, 4, 6, 3)
    return {
        "patches": jax.jit(lambda x: einops.rearrange(x, "b (h p) w c -> b h (w p c)", p=2))(x),
        "pooled": jax.grad(lambda x: einops.reduce(x, "b (h 2) (w 2) c -> b h w c", "max").sum())(x),
        "repeated": einops.repeat(x[0, 0], "w c -> w k c", k=2),
        "packed": einops.pack([x, x[..., 0]], "b h w *")[0],
        "gram": einops.einsum(x, x, "b h w c, b h w d -> c d"),
    }
