"""Random legal moves in batches of Go, Othello and backgammon"""

import jax
import jax.numpy as jnp
import pgx


def played(name: str) -> tuple:
    game = pgx.make(name)
    state = jax.jit(jax.vmap(game.init))(jax.random.split(jax.random.key(0), 4))
    step = jax.jit(jax.vmap(game.step))
    for key in jax.random.split(jax.random.key(1), 12):
        moves = jax.random.categorical(key, jnp.log(state.legal_action_mask))
        state = step(state, moves, jax.random.split(key, 4))
    return state.observation, state.legal_action_mask, state.rewards


def run() -> dict:
    return {name: played(name) for name in ("go_9x9", "othello", "backgammon")}
