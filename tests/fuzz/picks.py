"""Lowering with a random answer at each knob that a tuner could turn."""

from random import Random
from unittest import mock

from zyxf.lower.choices import Choices, Knobs, key_of
from zyxf.lower.pipeline import lower

_SEED = "random seed"


class _RandomChoices(Choices):
    def __init__(self, seed, has_cublas):
        super().__init__({}, has_cublas)
        self.seed, self.numbers = seed, {}

    def settle(self, task):
        # Not the key itself, which changes when a class is renamed or moved.
        number = self.numbers.setdefault(key_of(task), len(self.numbers))
        return ((_SEED, f"{self.seed} {number}"),)


def lower_at_random(graph, target, donated, seed, has_cublas):
    """The plan, and the knobs that were turned.

    A knob's options depend on those before it, so each is picked as it is offered, in one lowering.
    """
    choose, turned = Knobs.choose, {}

    def choose_at_random(knobs, name, default, options):
        options, settings = list(options), knobs._settings
        if _SEED in settings and name not in settings:
            offers = Knobs()
            choose(offers, name, default, options)
            labels, random = offers.offered[name], Random(f"{settings[_SEED]} {name}")
            settings[name] = random.choice(labels) if random.random() < 0.6 else labels[0]
            if settings[name] != labels[0]:
                turned[f"{name}={settings[name]}"] = None
        return choose(knobs, name, default, options)

    with mock.patch.object(Knobs, "choose", choose_at_random):
        return lower(graph, target, donated, _RandomChoices(seed, has_cublas)), list(turned)
