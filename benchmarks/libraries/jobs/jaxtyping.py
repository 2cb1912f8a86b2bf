import jax
from beartype import beartype
from jaxtyping import Array, Float, jaxtyped

from benchmarks.libraries.job import Job, Scale, normal, product_tolerance

Points = Float[Array, "points features"]
Centres = Float[Array, "centres features"]


@jaxtyped(typechecker=beartype)
def move(points: Points, centres: Centres) -> Centres:
    """A step of soft k-means."""
    shares = jax.nn.softmax((points @ centres.T - (centres**2).sum(1) / 2) / 4)
    return shares.T @ points / shares.sum(0)[:, None]


@jax.jit
def cluster(points: Points, start: Centres) -> dict:
    return {"centres": jax.lax.fori_loop(0, 10, lambda _, centres: move(points, centres), start)}


def prepare(scale: Scale) -> Job:
    count, centres, features = scale((64, 4, 8), (10_000, 64, 32), (200_000, 256, 64))
    start = normal(centres, features, seed=1)
    points = normal(count, features) + 2 * start[jax.numpy.arange(count) % centres]
    description = f"10 steps of soft k-means, {count}x{features} with {centres} centres"
    return Job(description, lambda: cluster(points, start), product_tolerance(scale))
