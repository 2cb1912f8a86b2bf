"""The Kuramoto-Sivashinsky equation, by a spectral method"""

import exponax
import jax


def run() -> dict:
    stepper = exponax.stepper.KuramotoSivashinskyConservative(1, 60.0, 64, 0.1)
    start = exponax.ic.RandomTruncatedFourierSeries(1, cutoff=5)(64, key=jax.random.PRNGKey(0))
    return {"trajectory": exponax.rollout(stepper, 20)(start)}
