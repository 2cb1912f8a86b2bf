"""Long loops of small steps."""

from itertools import pairwise
from typing import Any

from benchmarks.inputs import Labels, Normal, Setting
from benchmarks.models import dense, dense_params
from benchmarks.workloads import Family, Program, lstm_step

LOOPS = Family()


@LOOPS.add
def hamiltonian_chains(fw: Any, setting: Setting) -> Program:
    jnp, random, step_size = fw.numpy, fw.random, 0.005
    chains, draws, leaps, rows, features = setting.sizes((4, 100, 16, 1000, 25))

    def sample(starts: Any, x: Any, labels: Any, seed: Any) -> Any:
        def energy(weights: Any) -> Any:
            logits = x @ weights
            return (fw.nn.softplus(logits) - labels * logits).sum() + weights @ weights / 2

        def leap(_: Any, state: Any) -> Any:
            position, momentum, gradient = state
            momentum = momentum - step_size / 2 * gradient
            position = position + step_size * momentum
            gradient = fw.grad(energy)(position)
            return position, momentum - step_size / 2 * gradient, gradient

        def draw(position: Any, key: Any) -> Any:
            momentum_key, accept_key = random.split(key)
            momentum = random.normal(momentum_key, position.shape)
            before, gradient = fw.value_and_grad(energy)(position)
            proposal, final, _ = fw.lax.fori_loop(0, leaps, leap, (position, momentum, gradient))
            gain = energy(proposal) - before + (final @ final - momentum @ momentum) / 2
            position = jnp.where(jnp.log(random.uniform(accept_key)) < -gain, proposal, position)
            return position, position

        def chain(start: Any, key: Any) -> Any:
            return fw.lax.scan(draw, start, random.split(key, draws))[1]

        return fw.vmap(chain)(starts, random.split(random.key(seed), chains))

    data = Normal(rows, features), Labels(rows, classes=2)
    return Program(
        sample, (Normal(chains, features, scale=0.1), *data, Labels(classes=1000)), reduced_precision=True
    )


@LOOPS.add
def hidden_markov_grad(fw: Any, setting: Setting) -> Program:
    sequences, length, states, symbols = setting.sizes(gpu=(64, 500, 32, 48), cpu=(16, 500, 32, 48))

    def log_likelihood(params: Any, observed: Any) -> Any:
        initial, transitions, emissions = map(fw.nn.log_softmax, params)

        def step(forward: Any, symbol: Any) -> Any:
            forward = fw.nn.logsumexp(forward[:, None] + transitions, 0) + emissions[:, symbol]
            # Normalised, since float32 would keep few digits of the differences between large logarithms.
            evidence = fw.nn.logsumexp(forward)
            return forward - evidence, evidence

        return fw.lax.scan(step, initial, observed)[1].sum()

    def loss(params: Any, observed: Any) -> Any:
        return -fw.vmap(log_likelihood, (None, 0))(params, observed).mean()

    params = Normal(states), Normal(states, states), Normal(states, symbols)
    return Program(fw.value_and_grad(loss), (params, Labels(sequences, length, classes=symbols)))


def _cart_pole(fw: Any, state: Any, action: Any) -> Any:
    """The state 20 ms later. The cart weighs 1 kg, and its pole 100 g over a metre."""
    jnp = fw.numpy
    _, speed, angle, spin = state
    sin, cos = jnp.sin(angle), jnp.cos(angle)
    push = (jnp.where(action == 1, 10.0, -10.0) + 0.05 * spin**2 * sin) / 1.1
    turning = (9.8 * sin - cos * push) / (0.5 * (4 / 3 - 0.1 * cos**2 / 1.1))
    return state + 0.02 * jnp.stack([speed, push - 0.05 * turning * cos / 1.1, spin, turning])


@LOOPS.add
def policy_rollout(fw: Any, setting: Setting) -> Program:
    jnp, random = fw.numpy, fw.random
    carts, steps, width = setting.sizes(gpu=(4096, 256, 64), cpu=(256, 256, 64))

    def episode(params: Any, start: Any, key: Any) -> Any:
        def step(state: Any, key: Any) -> Any:
            hidden = jnp.tanh(dense(jnp.tanh(dense(state, *params[0])), *params[1]))
            logits = dense(hidden, *params[2])
            action = random.categorical(key, logits)
            state = _cart_pole(fw, state, action)
            is_up = (abs(state[0]) < 2.4) & (abs(state[2]) < 0.21)
            return jnp.where(is_up, state, start), (
                is_up.astype("float32"),
                fw.nn.log_softmax(logits)[action],
            )

        rewards, log_probabilities = fw.lax.scan(step, start, random.split(key, steps))[1]
        return rewards.sum(), log_probabilities.sum()

    def rollout(params: Any, starts: Any, seed: Any) -> Any:
        return fw.vmap(episode, (None, 0, 0))(params, starts, random.split(random.key(seed), carts))

    params = [dense_params(*sizes) for sizes in pairwise((4, width, width, 2))]
    return Program(
        rollout, (params, Normal(carts, 4, scale=0.03), Labels(classes=1000)), reduced_precision=True
    )


@LOOPS.add
def wave_stencil(fw: Any, setting: Setting) -> Program:
    steps, side = setting.sizes(gpu=(200, 2048), cpu=(200, 512))

    def step(_: Any, state: Any) -> Any:
        before, u = state
        inner = u[1:-1, 1:-1]
        laplacian = u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:] - 4 * inner
        return u, u.at[1:-1, 1:-1].set(2 * inner - before[1:-1, 1:-1] + 0.2 * laplacian)

    return Program(lambda u: fw.lax.fori_loop(0, steps, step, (u, u))[1], (Normal(side, side),))


@LOOPS.add
def fill_by_index(fw: Any, setting: Setting) -> Program:
    (steps,) = setting.sizes(gpu=(20_000,), cpu=(400_000,))

    def fill(x: Any) -> Any:
        return fw.lax.fori_loop(1, steps + 1, lambda i, x: x.at[i].set(0.9 * x[i - 1] + x[i]), x)

    return Program(fill, (Normal(steps + 1),))


LOOPS.add(lstm_step)
