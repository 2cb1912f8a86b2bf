"""A random program, as data that can be printed and made smaller."""

import contextlib
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

import zyxf
from tests.fuzz import features, steps
from tests.fuzz.draws import SIZES, Draw, sample
from tests.fuzz.ill_conditioned import ILL_CONDITIONED
from tests.fuzz.nesting import NESTING, take_step
from zyxf.graph.patterns.offers import with_offers

STEPS = {step.__name__: step for step in steps.PLAIN + NESTING + features.FEATURES + ILL_CONDITIONED}
_WITH_NESTING = steps.ELEMENTWISE + steps.VIEWS + NESTING
_WITH_FEATURES = steps.ELEMENTWISE[3:] + steps.VIEWS[::2] + steps.SUMS[::3] + features.FEATURES * 2
_MENUS = [
    *[steps.PLAIN + NESTING] * 3,
    steps.ELEMENTWISE + steps.VIEWS + steps.SUMS * 2,
    steps.VIEWS * 3 + steps.INDEXING + steps.ELEMENTWISE[:3] + steps.SUMS[:2],
    _WITH_NESTING,
    _WITH_FEATURES,
]


class Input(NamedTuple):
    # None is the symbolic size.
    shape: tuple[int | None, ...]
    dtype: np.dtype


class Step(NamedTuple):
    """Values are numbered with the inputs first."""

    name: str
    operands: tuple[int, int]
    seed: int


def _cut_short(x):
    """Its symbolic axis gets a size with a small bound, which lowering must not take for a fixed one."""
    return x[tuple(slice(None if isinstance(dim, int) else dim % 11) for dim in x.shape)]


@dataclass(frozen=True)
class Program:
    seed: int
    inputs: tuple[Input, ...]
    steps: tuple[Step, ...]
    outputs: tuple[int, ...]
    # The symbolic size at each call. A fixed shape has it at 0.
    sizes: tuple[int, ...]
    has_specials: bool
    has_x64: bool
    donates: bool
    is_tuned: bool
    # Planning for two compute units brings the kernels of large arrays to modest ones.
    has_few_units: bool

    @property
    def is_ill_conditioned(self):
        return any(STEPS[step.name] in ILL_CONDITIONED for step in self.steps)

    def __call__(self, *inputs, is_wide=False):
        values = [_cut_short(x) for x in inputs] if self.seed % 5 == 4 else list(inputs)
        for name, operands, seed in self.steps:
            draw = Draw(seed, self.has_specials, self.has_x64, is_wide=is_wide)
            values.append(take_step(STEPS[name], draw, *(values[number] for number in operands)))
        return [values[number] for number in self.outputs]

    def arguments(self, size, variant):
        shapes = [[size if dim is None else dim for dim in shape] for shape, _ in self.inputs]
        return [
            sample([self.seed, variant, number], shape, dtype, self.has_specials and number != variant)
            for number, (shape, (_, dtype)) in enumerate(zip(shapes, self.inputs))
        ]

    def trace(self, is_wide=False):
        """Its graph with what patterns offer, and the inputs that its steps added, which come first."""
        axes = [{a: "n" for a, dim in enumerate(shape) if dim is None} or None for shape, _ in self.inputs]
        jitted = zyxf.jit(
            lambda arrays: self(*arrays, is_wide=is_wide), dynamic_axes=[axes] if any(axes) else None
        )
        has_features = any(STEPS[step.name] in features.FEATURES for step in self.steps)
        with (
            zyxf.config.override("device", "numpy"),
            zyxf.enable_x64() if is_wide else contextlib.nullcontext(),
            features.available() if has_features else contextlib.nullcontext(),
        ):
            graph, captures = jitted.trace(self.arguments(self.sizes[0], 0)).closed
            return with_offers(graph), captures

    def __str__(self):
        lines = [
            f"v{n} = input {dtype}{list(shape)}".replace("None", "n")
            for n, (shape, dtype) in enumerate(self.inputs)
        ]
        for number, (name, (x, y), seed) in enumerate(self.steps, len(self.inputs)):
            lines.append(f"v{number} = {name}(Draw({seed}), v{x}, v{y})")
        flags = [name for name, value in vars(self).items() if value is True]
        flags += [f"n in {self.sizes}"] if any(self.sizes) else []
        return "\n".join([*lines, f"return {', '.join(f'v{n}' for n in self.outputs)}  # {', '.join(flags)}"])


def _ill_conditioned(draw, seed):
    """Its steps make their own operands, and so pass over its one input."""
    taken = [Step(draw.choice(ILL_CONDITIONED).__name__, (0, 0), draw.getrandbits(24)) for _ in range(2)]
    flags = False, False, False, draw.chance(0.35), draw.chance(0.5)
    return Program(seed, (Input((), np.dtype(np.int8)),), tuple(taken), (1, 2), (0,), *flags)


def generate(seed, has_float64=True):
    draw = Draw(seed)
    if seed % 10 == 9:
        return _ill_conditioned(draw, seed)
    draw.has_x64 = draw.chance(0.12) and has_float64
    shape, dtype, sizes = draw.shape(), draw.dtype(), (0,)
    if len(shape) == 2 and max(shape) < 70 and draw.chance(0.25):
        shape = (shape[0], shape[0])
    if shape and draw.chance(0.15):
        axis = draw.randrange(len(shape))
        sizes = (
            min(max(shape[axis], 5), 4500),
            *draw.sample(SIZES if np.prod(shape) < 2000 * shape[axis] else SIZES[:5], 2),
        )
        shape = (*shape[:axis], None, *shape[axis + 1 :])
    inputs = (
        Input(shape, dtype),
        Input(shape, draw.choice([dtype, draw.dtype()])),
        Input(draw.shape(), draw.dtype()),
    )
    # The evaluator would be slow to scan a long symbolic axis.
    menu, taken = draw.choice(_MENUS) if sizes[0] <= max(SIZES) else steps.PLAIN, []
    most = 5 if menu in (_WITH_NESTING, _WITH_FEATURES) else 10
    for count in range(len(inputs), len(inputs) + draw.randint(2, most)):
        x = count - 1 if taken and draw.chance(0.75) else draw.choice([0, draw.randrange(count)])
        taken.append(Step(draw.choice(menu).__name__, (x, draw.randrange(count)), draw.getrandbits(24)))
    count = len(inputs) + len(taken)
    ends = {*range(len(inputs), count)} - {step.operands[0] for step in taken}
    outputs = (*sorted(ends), *(draw.randrange(count) for _ in range(draw.choice([0, 0, 1, 2]))))
    flags = draw.chance(0.4), draw.has_x64, draw.chance(0.4), draw.chance(0.35), draw.chance(0.5)
    return Program(seed, inputs, tuple(taken), outputs, sizes, *flags)
