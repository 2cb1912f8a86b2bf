"""A quantum circuit's expectation under jit and vmap, and its gradient"""

import jax
import pennylane

from benchmarks.libraries.job import normal


@pennylane.qnode(pennylane.device("default.qubit", wires=2), interface="jax")
def circuit(angles: jax.Array) -> object:
    pennylane.RX(angles[0], 0)
    pennylane.CNOT([0, 1])
    pennylane.RY(angles[1], 1)
    return pennylane.expval(pennylane.PauliZ(1))


def run() -> dict:
    return {"values": jax.jit(jax.vmap(circuit))(normal(4, 2)), "gradient": jax.grad(circuit)(normal(2))}
