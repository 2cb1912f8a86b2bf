"""A replayed plan gives the results of its own arguments, and changes no array that is still held."""

import gc
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import zyxf
import zyxf.numpy as jnp
from tests.devices import gpu_shaped
from zyxf import lax
from zyxf.graph.dims import named
from zyxf.runtime.execution import replay, runner, segments
from zyxf.runtime.interface.commands import ConditionalCommand, CopyCommand, GraphExec

pytestmark = pytest.mark.usefixtures("stepped_loops")


class ListRecording(GraphExec):
    """Keeps the handles that it is given, as a CUDA graph does, so that replay runs without a GPU."""

    def __init__(self, device, commands, handles):
        self.device, self.commands, self.places = device, commands, {}
        self.update(range(len(commands)), handles)

    def update(self, positions, handles):
        for position in positions:
            self.places[position] = [(handles[n], offset) for n, offset in self.commands[position].locations]

    def launch(self):
        self.run(0, len(self.commands))

    def run(self, position, end):
        while position < end:
            command, places = self.commands[position], self.places[position]
            position += 1
            if isinstance(command, CopyCommand):
                self.device.copy(*places, command.nbytes)
            elif isinstance(command, ConditionalCommand):
                starts = np.cumsum([position, *command.lengths])
                while command.repeats and self.read(places[0], np.bool_):
                    self.run(*starts)
                if not command.repeats:
                    self.run(*starts[self.read(*places, np.int32) :][:2])
                position = starts[-1]
            else:
                parts = [whole[offset:] if 0 < offset < whole.size else whole for whole, offset in places]
                command.launcher(command.groups, parts, command.sizes)

    def read(self, place, dtype):
        self.device.fetch(place, (flag := np.zeros(1, dtype)).view(np.uint8))
        return flag[0]


class Recordings:
    """Watches what a device records."""

    def __init__(self, device):
        self.device, self.lengths, self.alive = device, [], weakref.WeakSet()
        self.record = device.recorder or (lambda *arguments: ListRecording(device, *arguments))

    def __call__(self, commands, handles):
        self.alive.add(graph_exec := self.record(commands, handles))
        self.lengths.append(len(commands))
        return graph_exec


@pytest.fixture
def recordings(monkeypatch):
    """Runs the test on CUDA's graphs if that is the default device, and otherwise on `ListRecording`."""
    device = zyxf.devices()[0] if zyxf.devices()[0].backend == "cuda" else gpu_shaped()
    # So that a few calls reach both several recordings and updates.
    monkeypatch.setattr(replay, "RECORDING_COST", 1)
    monkeypatch.setattr(device, "recorder", watcher := Recordings(device))
    with zyxf.config.override("device", str(device)):
        yield watcher


def draw(seed, rows=48):
    return np.random.default_rng(seed).integers(0, 100, (rows, 48), np.int32)


def mix(x, y):
    """Several kernels. Integers, so that NumPy's result is exact."""
    for _ in range(3):
        x = (x @ y + x.sum(0)) % 101
    return x


def scanned(x, y):
    def step(carry, row):
        carry = (carry @ y + row) % 101
        return carry, carry.sum(0)

    return lax.scan(step, x, y[:7], reverse=True)


def nested(x, y):
    return lax.scan(lambda carry, row: scanned(carry + row, y), x, x[:3])


def swapped(x, y):
    """Its carries are copied, in sizes that are multiples of 16, of 4 and of 1."""

    def step(carry, _):
        a, b, *rest = carry
        return (b, a @ b % 101, rest[1], rest[0], rest[3], rest[2]), rest

    small = x[0, :3], y[0, :3], x[1, :7].astype(jnp.int8), y[1, :7].astype(jnp.int8)
    return lax.scan(step, (x, y, *small), length=5)


def repeated_while(x, y):
    return lax.while_loop(lambda c: c[0] < y[0, 0] % 4, lambda c: (c[0] + 1, mix(c[1], y)), (0, x))


def branched(x, y):
    return lax.cond(x[0, 0] % 2 == 0, mix, lambda x, y: mix(y, x), x, y)


def choices_within_choices(x, y):
    branches = [lambda x: repeated_while(x, x)[1], lambda x: x, lambda x: scanned(x, y)[0]]
    return lax.scan(lambda carry, row: (lax.switch(row[0] % 3, branches, carry + row), None), x, y[:5])[0]


def with_callback(x, y):
    def step(carry, row):
        carry = zyxf.pure_callback(lambda a: np.asarray(a)[::-1], carry, mix(carry, y))
        return mix(carry, y) + row, None

    return lax.scan(step, x, y[:2])[0]


def assert_gives(result, function, *arguments):
    with zyxf.config.override("device", "numpy"):
        expected = zyxf.jit(function)(*arguments)
    zyxf.tree.map(assert_array_equal, result, expected)


def fresh_jit(function, **options):
    """It shares no trace, and so no recording, with another test."""
    return zyxf.jit(lambda *arguments: function(*arguments), **options)


@pytest.mark.slow
@pytest.mark.parametrize(
    "function",
    [mix, scanned, nested, swapped, repeated_while, branched, choices_within_choices, with_callback],
)
def test_held_results_of_rotating_inputs(recordings, function):
    jitted, arrays = fresh_jit(function), [zyxf.device_put(draw(seed)) for seed in range(5)]
    pairs = [(call % 5, call % 3) for call in range(3 * replay.MOST_GRAPH_EXECS)]
    results = [jitted(arrays[i], arrays[j]) for i, j in pairs]
    for result, (i, j) in zip(results, pairs):
        assert_gives(result, function, draw(i), draw(j))
    assert_array_equal(arrays, [draw(seed) for seed in range(5)])
    assert recordings.lengths


@pytest.mark.parametrize("function", [repeated_while, choices_within_choices])
def test_loops_and_branches_replay_without_the_host(recordings, function):
    jitted = fresh_jit(function)
    for seed in range(2):
        assert_gives(jitted(draw(seed), draw(7)), function, draw(seed), draw(7))
    assert len(recordings.lengths) == 1


def test_new_contents_at_the_same_addresses(recordings):
    jitted = fresh_jit(mix)
    for seed in range(30):
        assert_array_equal(jitted(draw(seed), draw(seed + 1)), mix(draw(seed), draw(seed + 1)))
    assert 0 < len(recordings.lengths) <= replay.MOST_GRAPH_EXECS


def test_addresses_that_recur_stop_costing_updates():
    updates, launched = [], []

    class Watched(ListRecording):
        def update(self, positions, handles):
            updates.append(list(positions))
            super().update(positions, handles)

        def launch(self):
            launched.append([[handle for handle, _ in places] for places in self.places.values()])

    commands = [CopyCommand(((block, 0), (block + 1, 0)), 4) for block in range(4)]
    replayed = replay.Replay(lambda *arguments: Watched(None, *arguments), commands)

    def updates_for(addresses):
        updates.clear()
        for address in addresses:
            replayed([-1, -2, address, -3, -4], {})
            assert launched.pop() == [[-1, -2], [-2, address], [address, -3], [-3, -4]]
        return updates

    assert updates_for([0, 0, 1]) == [[0, 1, 2, 3], [1, 2]]
    updates_for([*range(6)] * 50)
    assert updates_for(range(6)) == []
    assert updates_for(range(1000)).count([0, 1, 2, 3]) == replay.MOST_GRAPH_EXECS - 6


def test_donated_state_beside_held_copies(recordings):
    jitted, y = fresh_jit(mix, donate_argnums=0), zyxf.device_put(draw(1))
    x, expected, held = zyxf.device_put(draw(0)), draw(0), []
    for step in range(40):
        x, expected = jitted(x, y), mix(expected, draw(1))
        if step % 3 == 0:
            held.append((x.reshape(-1), expected.ravel()))
    for array, contents in [*held, (x, expected)]:
        assert_array_equal(array, contents)
    assert recordings.lengths


@pytest.mark.parametrize("whole_cache", [False, True])
def test_memory_is_given_back_between_calls(recordings, whole_cache):
    compiled, others = fresh_jit(swapped).lower(draw(0), draw(0)).compile(), []
    for seed in range(12):
        assert_gives(compiled(draw(seed), draw(seed + 1)), swapped, draw(seed), draw(seed + 1))
        if whole_cache and seed % 4 == 2:
            zyxf.clear_caches()
        recordings.device.release_memory()
        # It may land where a recording last wrote.
        others.append(zyxf.device_put(draw(seed), recordings.device))
    assert_array_equal(others, [draw(seed) for seed in range(12)])
    assert recordings.lengths


def test_threads_share_recordings(recordings):
    jitted = fresh_jit(mix, device=recordings.device)

    def iterate(function, seed):
        x = draw(seed)
        for _ in range(25):
            x = function(x, draw(seed + 1))
        return np.asarray(x)

    jitted(draw(0), draw(1))
    with ThreadPoolExecutor(4) as threads:
        results = list(threads.map(iterate, [jitted] * 4, range(4)))
    assert_array_equal(results, [iterate(mix, seed) for seed in range(4)])
    assert recordings.lengths


def test_each_size_has_its_own_recordings(recordings, monkeypatch):
    monkeypatch.setattr(runner, "MOST_REPLAYED_BINDINGS", 2)
    x = zyxf.ShapeDtypeStruct((named("rows"), 48), np.int32)
    compiled = fresh_jit(mix).lower(x, draw(0)).compile()
    for seed, rows in enumerate([5, 6, 70] * 4):
        assert_array_equal(compiled(draw(seed, rows), draw(1)), mix(draw(seed, rows), draw(1)))
    assert 2 <= len(recordings.lengths) <= 2 * 3


@pytest.mark.parametrize("limit", [4, 40, 1000])
@pytest.mark.slow
def test_a_long_loop_is_not_written_out(recordings, monkeypatch, limit):
    monkeypatch.setattr(segments, "MOST_LOOP_COMMANDS", limit)

    def function(x, y):
        return lax.scan(lambda carry, row: (mix(carry + row, y), None), x, y)[0]

    jitted = fresh_jit(function)
    for seed in range(3):
        assert_gives(jitted(draw(seed), draw(9)), function, draw(seed), draw(9))
    assert (max(recordings.lengths) > 48) == (limit == 1000)


def test_first_runs_and_short_plans_launch_directly(recordings):
    assert_array_equal(fresh_jit(mix)(draw(0), draw(1)), mix(draw(0), draw(1)))
    add = fresh_jit(jnp.add)
    for seed in range(4):
        assert_array_equal(add(draw(seed), draw(1)), draw(seed) + draw(1))
    assert not recordings.lengths


def test_recordings_go_with_their_function_while_still_queued(recordings):
    jitted = fresh_jit(nested)
    results = [jitted(draw(seed), draw(9)) for seed in range(3)]
    assert recordings.alive
    del jitted
    gc.collect()
    assert not recordings.alive
    for seed, result in enumerate(results):
        assert_gives(result, nested, draw(seed), draw(9))
