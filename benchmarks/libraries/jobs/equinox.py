import equinox as eqx
import jax
import jax.numpy as jnp

from benchmarks.libraries.job import Job, Scale, adam_steps, cross_entropy, labels, normal, product_tolerance


class Classifier(eqx.Module):
    cell: eqx.nn.GRUCell
    head: eqx.nn.MLP

    def __call__(self, sequence: jax.Array) -> jax.Array:
        start = jnp.zeros(self.cell.hidden_size)
        last, _ = jax.lax.scan(lambda hidden, x: (self.cell(x, hidden), None), start, sequence)
        return self.head(last)


def prepare(scale: Scale) -> Job:
    batch, length, width = scale((4, 6, 8), (32, 64, 128), (256, 128, 256))
    cell_key, head_key = jax.random.split(jax.random.key(0))
    model = Classifier(eqx.nn.GRUCell(32, width, key=cell_key), eqx.nn.MLP(width, 10, width, 1, key=head_key))
    parameters, rest = eqx.partition(model, eqx.is_array)

    def loss(parameters: Classifier, x: jax.Array, y: jax.Array) -> jax.Array:
        return cross_entropy(eqx.filter_vmap(eqx.combine(parameters, rest))(x), y)

    run = adam_steps(loss, parameters, normal(batch, length, 32), labels(batch, classes=10))
    return Job(f"A training step of a GRU, {batch}x{length}x{width}", run, product_tolerance(scale))
