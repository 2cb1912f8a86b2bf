"""Reductions, products, look-ups and a softmax in Einstein-like notation"""

import einx
import jax

from benchmarks.libraries.job import labels, normal


def run() -> dict:
    x = normal(2, 4, 6)
    return {
        "pooled": einx.mean("b h (w [p])", x, p=2),
        "product": jax.jit(lambda x: einx.dot("b h [c], [c] d -> b h d", x, normal(6, 3)))(x),
        "picked": einx.get_at("b [h] c, b i -> b i c", x, labels(2, 5, classes=4)),
        "softmax": einx.softmax("b h [c]", x),
    }
