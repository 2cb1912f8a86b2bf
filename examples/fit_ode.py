"""Recover the rates of a predator-prey system from noisy observations, by differentiating its solver.

The solver is a `scan` of Runge-Kutta steps, `grad` goes back through all of them, and an outer `scan` runs
the optimiser, so the whole fit is one compiled program.

    python examples/fit_ode.py [--seed N]
"""

import argparse
from typing import NamedTuple

import zyxf
import zyxf.numpy as jnp
from zyxf import Array, lax, random

TIME_STEP = 0.1
SOLVER_STEPS = 30
EXPERIMENTS = 64
NOISE = 0.05
FIT_STEPS = 100
LEARNING_RATE = 0.15
MOMENTUM = 0.8


class Rates(NamedTuple):
    birth: float | Array
    predation: float | Array
    conversion: float | Array
    death: float | Array


TRUE_RATES = Rates(birth=1.5, predation=0.9, conversion=0.6, death=1.2)


def slope(rates: Rates, populations: Array) -> Array:
    """The Lotka-Volterra equations."""
    prey, predators = populations
    return populations * jnp.stack(
        [rates.birth - rates.predation * predators, rates.conversion * prey - rates.death]
    )


def solve(rates: Rates, start: Array) -> Array:
    """The two populations after each step of the classical Runge-Kutta method."""

    def step(populations: Array, _: None) -> tuple[Array, Array]:
        k1 = slope(rates, populations)
        k2 = slope(rates, populations + TIME_STEP / 2 * k1)
        k3 = slope(rates, populations + TIME_STEP / 2 * k2)
        k4 = slope(rates, populations + TIME_STEP * k3)
        populations += TIME_STEP / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
        return populations, populations

    return lax.scan(step, start, length=SOLVER_STEPS)[1]


solve_all = zyxf.vmap(solve, in_axes=(None, 0))


@zyxf.jit
def observe(key: Array) -> tuple[Array, Array]:
    """Random starting populations, and noisy counts of what becomes of them."""
    start_key, noise_key = random.split(key)
    starts = random.uniform(start_key, (EXPERIMENTS, 2), minval=0.5, maxval=3)
    exact = solve_all(TRUE_RATES, starts)
    return starts, exact * jnp.exp(NOISE * random.normal(noise_key, exact.shape))


@zyxf.jit
def fit(starts: Array, counts: Array) -> tuple[Rates, Array]:
    """Gradient descent with momentum on the rates' logarithms, which keeps the rates positive."""

    def misfit(log_rates: Array) -> Array:
        return (jnp.log(solve_all(Rates(*jnp.exp(log_rates)), starts) / counts) ** 2).mean()

    def descend(state: tuple[Array, Array], _: None) -> tuple[tuple[Array, Array], Array]:
        log_rates, velocity = state
        loss, gradient = zyxf.value_and_grad(misfit)(log_rates)
        velocity = MOMENTUM * velocity + gradient
        return (log_rates - LEARNING_RATE * velocity, velocity), loss

    zeros = jnp.zeros(len(TRUE_RATES))
    (log_rates, _), losses = lax.scan(descend, (zeros, zeros), length=FIT_STEPS)
    return Rates(*jnp.exp(log_rates)), losses


def main() -> None:
    parser = argparse.ArgumentParser(description="Fit the rates of a predator-prey system.")
    parser.add_argument("--seed", type=int, default=0, help="decides the starting populations and the noise")
    key = random.key(parser.parse_args().seed)

    device = zyxf.devices()[0]
    print(f"device: {device} ({device.device_kind})", flush=True)
    rates, losses = zyxf.device_get(fit(*observe(key)))
    print(f"misfit: {losses[0]:.4f} -> {losses[-1]:.4f} (the noise alone gives {NOISE**2:.4f})")
    for name, true, fitted in zip(Rates._fields, TRUE_RATES, rates):
        print(f"{name:<10}  true {true:.3f}  fitted {fitted:.3f}")


if __name__ == "__main__":
    main()
