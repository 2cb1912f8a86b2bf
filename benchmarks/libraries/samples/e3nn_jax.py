"""Spherical harmonics, a tensor product, a rotation and an equivariant layer"""

import e3nn_jax as e3nn
import jax

from benchmarks.libraries.job import normal


def run() -> dict:
    vectors = e3nn.IrrepsArray("1o", normal(5, 3))
    harmonics = e3nn.spherical_harmonics([0, 1, 2], vectors, normalize=True)
    product = jax.jit(e3nn.tensor_product)(harmonics, vectors)
    layer = e3nn.flax.Linear("2x0e + 2x1o")
    return {
        "product": product.array,
        "grid": e3nn.to_s2grid(harmonics, 6, 7, quadrature="gausslegendre").grid_values,
        "norms": e3nn.norm(product).array,
        "rotated": harmonics.transform_by_angles(0.1, 0.2, 0.3).array,
        "layer": layer.apply(layer.init(jax.random.key(0), product), product).array,
    }
