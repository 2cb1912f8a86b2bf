"""Quantises a Flax network to 8 bits after training"""

import flax.linen as nn
import jax
import qwix

from benchmarks.libraries.job import normal


class Network(nn.Module):
    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        return nn.Dense(4)(nn.relu(nn.Dense(16)(x)))


def run() -> dict:
    x, key = normal(8, 16), jax.random.key(0)
    # By default the largest element is scaled to 127.5, which its last bit would round either way.
    clipped = dict.fromkeys(["weight_calibration_method", "act_calibration_method"], "absmax,0.9")
    rule = qwix.QuantizationRule(module_path=".*", weight_qtype="int8", act_qtype="int8", **clipped)
    quantised = qwix.quantize_model(Network(), qwix.PtqProvider([rule]))
    shapes = jax.eval_shape(quantised.init, key, x)["params"]
    parameters = qwix.quantize_params(Network().init(key, x)["params"], shapes)
    return {"outputs": jax.jit(quantised.apply)({"params": parameters}, x)}
