"""A quantum circuit as a tensor network, and its gradient"""

import tensorcircuit

from benchmarks.libraries.job import normal


def energy(angles: object) -> object:
    circuit = tensorcircuit.Circuit(2)
    circuit.rx(0, theta=angles[0])
    circuit.cnot(0, 1)
    circuit.ry(1, theta=angles[1])
    return circuit.expectation_ps(z=[1]).real


def run() -> dict:
    backend = tensorcircuit.set_backend("jax")
    return {"fit": backend.jit(backend.value_and_grad(energy))(normal(2))}
