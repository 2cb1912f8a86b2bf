"""A scan with a progress bar"""

import jax
import jax.numpy as jnp
from jax_tqdm import scan_tqdm


def run() -> dict:
    step = scan_tqdm(100)(lambda total, number: (total + number, total))
    return {"totals": jax.lax.scan(step, 0, jnp.arange(100))}
