"""A Hodgkin-Huxley cell under a step of current, and a gradient through it"""

import jax
import jaxley
from jaxley.channels import HH


def run() -> dict:
    cell = jaxley.Cell(jaxley.Branch(jaxley.Compartment(), 2), parents=[-1, 0, 0])
    cell.insert(HH())
    cell.branch(0).loc(0.0).stimulate(jaxley.step_current(0.2, 1.0, 0.1, 0.025, 2.0))
    cell.branch(1).loc(1.0).record("v")
    cell.make_trainable("HH_gNa")
    slope = jax.grad(lambda parameters: jaxley.integrate(cell, parameters).mean())
    return {"voltage": jaxley.integrate(cell), "gradient": slope(cell.get_parameters())}
