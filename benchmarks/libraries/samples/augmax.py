"""A chain of random crops, flips, turns and blurs over a batch of images"""

import augmax
import jax


def run() -> dict:
    chain = augmax.Chain(
        augmax.RandomCrop(12, 12), augmax.HorizontalFlip(), augmax.Rotate(), augmax.GaussianBlur()
    )
    images = jax.random.uniform(jax.random.key(0), (3, 16, 16, 3))
    return {"images": jax.jit(jax.vmap(chain))(jax.random.split(jax.random.PRNGKey(1), 3), images)}
