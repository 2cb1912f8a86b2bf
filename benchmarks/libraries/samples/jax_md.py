"""Relaxes soft spheres with FIRE, then runs Lennard-Jones dynamics with a neighbour list"""

import jax
from jax_md import energy, minimize, quantity, simulate, space


def run() -> dict:
    side = 12.0
    displacement, shift = space.periodic(side)
    positions = side * jax.random.uniform(jax.random.key(0), (64, 2))
    soft = energy.soft_sphere_pair(displacement, sigma=1.3)
    start, descend = minimize.fire_descent(soft, shift)
    relaxed = jax.lax.fori_loop(0, 80, lambda _, state: descend(state), start(positions)).position

    finder, potential = energy.lennard_jones_neighbor_list(displacement, side)
    near = finder.allocate(relaxed)
    start, advance = simulate.nvt_nose_hoover(potential, shift, 1e-3, 0.5)

    def step(_: int, carry: tuple) -> tuple:
        state, near = carry
        return advance(state, neighbor=near), near.update(state.position)

    state, near = jax.lax.fori_loop(0, 20, step, (start(jax.random.key(1), relaxed, neighbor=near), near))
    return {
        "forces": quantity.force(soft)(positions),
        "positions": state.position,
        "energy": potential(state.position, neighbor=near),
    }
