import flax.linen as nn
import jax
import jax.numpy as jnp

from benchmarks.libraries.job import Job, Scale, adam_steps, cross_entropy, labels, product_tolerance


class Transformer(nn.Module):
    layers: int
    width: int
    vocabulary: int
    dtype: str

    @nn.compact
    def __call__(self, tokens: jax.Array) -> jax.Array:
        x = nn.Embed(self.vocabulary, self.width, dtype=self.dtype)(tokens)
        x += nn.Embed(tokens.shape[1], self.width, dtype=self.dtype)(jnp.arange(tokens.shape[1]))
        mask = nn.make_causal_mask(tokens, dtype=bool)
        for _ in range(self.layers):
            attention = nn.MultiHeadDotProductAttention(max(2, self.width // 64), dtype=self.dtype)
            x += attention(nn.LayerNorm(dtype=self.dtype)(x), mask=mask)
            hidden = nn.Dense(4 * self.width, dtype=self.dtype)(nn.LayerNorm(dtype=self.dtype)(x))
            x += nn.Dense(self.width, dtype=self.dtype)(nn.gelu(hidden))
        return nn.Dense(self.vocabulary, dtype=self.dtype)(nn.LayerNorm(dtype=self.dtype)(x))


def prepare(scale: Scale) -> Job:
    layers, batch, length, width = scale((1, 2, 8, 16), (2, 4, 128, 256), (4, 16, 1024, 512))
    model = Transformer(layers, width, scale(32, 1024, 8192), scale("float32", "float32", "bfloat16"))
    tokens = labels(batch, length + 1, classes=model.vocabulary)
    parameters = jax.jit(model.init)(jax.random.key(0), tokens[:, 1:])

    def loss(parameters: dict, tokens: jax.Array) -> jax.Array:
        return cross_entropy(model.apply(parameters, tokens[:, :-1]), tokens[:, 1:])

    description = f"A training step of a {layers}-layer transformer, {batch}x{length}x{width}, {model.dtype}"
    return Job(description, adam_steps(loss, parameters, tokens), product_tolerance(scale))
