"""Fine-tune a pretrained language model on a text with LoRA: low-rank adapters beside frozen weights.

    python examples/finetune.py [FILE] --checkpoint lora.safetensors [--model MODEL] [--steps N]
    python examples/generate.py --adapters lora.safetensors [--model MODEL] "A class is"

Run it again to resume from the checkpoint. The result is the same, bit for bit, as that of one unbroken run.
A quantised model stays packed. With no file, the text is Python's reference manual.
"""

import argparse
import functools
import hashlib
import sys
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any, NamedTuple

import generate
import language_models
import numpy as np
import pretrained
from language_models import Config, Weights
from tqdm import trange

import zyxf
import zyxf.numpy as jnp
from zyxf import Array, nn, optim, random

ADAPTED_LAYERS = ("attn.c_attn.weight", "q_proj.weight", "v_proj.weight")
WARMUP_STEPS = 10
# One part in this many, at the end of the text, is held out.
PARTS = 10


class Training(NamedTuple):
    adapters: Weights
    optimiser: Any
    key: Array
    step: Array
    # A digest of the text and the options, since resuming with others would not continue the same run.
    recipe: Array


def new_adapters(config: Config, weights: Weights, rank: int, key: Array) -> Weights:
    """Each adds nothing at first, since its second factor is 0."""
    adapters = {}
    for number, name in enumerate(sorted(name for name in weights if name.endswith(ADAPTED_LAYERS))):
        inputs, outputs = weights[name].shape[:: 1 if config.family == "gpt2" else -1]
        layer = name.removesuffix(".weight")
        adapters[f"{layer}.down"] = random.normal(random.fold_in(key, number), (inputs, rank)) / inputs**0.5
        adapters[f"{layer}.up"] = jnp.zeros((rank, outputs))
    return adapters


def loss(adapters: Weights, config: Config, weights: Weights, passages: Array) -> Array:
    """The mean surprise at each token after the first, in nats."""
    x = zyxf.vmap(lambda tokens: language_models.features(config, weights | adapters, tokens[:-1])[0])(
        passages
    )
    logits = language_models.logits(config, weights, x)
    return jnp.mean(nn.logsumexp(logits, -1) - jnp.take_along_axis(logits, passages[:, 1:, None], -1)[..., 0])


def train_step(
    config: Config,
    optimiser: Any,
    shape: tuple[int, int],
    training: Training,
    weights: Weights,
    tokens: Array,
) -> tuple[Training, Array]:
    key, for_batch = random.split(training.key)
    starts = random.randint(for_batch, (shape[0], 1), 0, len(tokens) - shape[1])
    passages = tokens[starts + jnp.arange(shape[1] + 1)]
    value, gradients = zyxf.value_and_grad(loss)(training.adapters, config, weights, passages)
    updates, state = optimiser.update(gradients, training.optimiser, training.adapters)
    adapters = optim.apply_updates(training.adapters, updates)
    return Training(adapters, state, key, training.step + 1, training.recipe), value


def start_or_resume(
    options: argparse.Namespace, model: pretrained.Model, optimiser: Any, tokens: np.ndarray
) -> Training:
    settings = model.config, options.seed, options.rank, options.batch, options.length, options.rate
    recipe = np.frombuffer(hashlib.sha256(repr(settings).encode() + tokens.tobytes()).digest(), np.uint8)
    key, for_adapters = random.split(random.key(options.seed))
    adapters = new_adapters(model.config, model.weights, options.rank, for_adapters)
    training = Training(adapters, optimiser.init(adapters), key, jnp.int32(0), jnp.asarray(recipe))
    if not options.checkpoint.exists():
        return training
    training = zyxf.io.load(options.checkpoint, like=training)
    if not np.array_equal(training.recipe, recipe):
        raise ValueError(
            f"{options.checkpoint} is from another text or other options. Name another checkpoint."
        )
    print(f"resuming after step {training.step}")
    return training


def train(options: argparse.Namespace) -> None:
    text = pretrained.read_text(options.file) if options.file else "\n".join(topics.values())
    if not options.checkpoint.parent.is_dir():
        raise FileNotFoundError(f"There is no folder {options.checkpoint.parent} for the checkpoint.")
    model = pretrained.load(options.model, options.tokeniser)
    tokens, width = np.int32(model.encode(text)), options.length + 1
    cut = len(tokens) - max(len(tokens) // PARTS, width)
    if cut < width or options.length > model.config.longest_context:
        raise ValueError(
            f"--length {options.length} needs a text of {2 * width} tokens, and a context that long. "
            f"The text has {len(tokens)}, and the model allows {model.config.longest_context}."
        )
    held_out = tokens[
        np.linspace(cut, len(tokens) - width, options.batch, dtype=int)[:, None] + np.arange(width)
    ]
    rate = optim.linear_schedule(options.rate / WARMUP_STEPS, options.rate, WARMUP_STEPS)
    optimiser = optim.chain(optim.clip_by_global_norm(1.0), optim.adamw(rate))
    training = start_or_resume(options, model, optimiser, tokens)
    shape, seen = (options.batch, options.length), jnp.asarray(tokens[:cut])
    step = zyxf.jit(functools.partial(train_step, model.config, optimiser, shape), donate_argnums=0)
    evaluate = zyxf.jit(lambda adapters, weights: loss(adapters, model.config, weights, held_out))

    print(f"held-out loss before: {evaluate(training.adapters, model.weights):.4f}", flush=True)
    done = int(training.step)
    for number in (
        bar := trange(done + 1, options.steps + 1, initial=done, total=options.steps, disable=None)
    ):
        training, value = step(training, model.weights, seen)
        bar.set_postfix(loss=f"{value:.3f}")
        if number % options.every == 0 or number == options.steps:
            zyxf.io.save(options.checkpoint, training)
    print(f"held-out loss after: {evaluate(training.adapters, model.weights):.4f}")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("file", nargs="?", type=Path, help="UTF-8 text")
    generate.add_model_options(parser)
    parser.add_argument("--checkpoint", type=Path, default=Path("lora.safetensors"))
    parser.add_argument("--steps", type=int, default=60, help="in all, with those of earlier runs")
    parser.add_argument("--every", type=int, default=10, help="the steps between checkpoints")
    parser.add_argument("--rank", type=int, default=8)
    parser.add_argument("--batch", type=int, default=4)
    parser.add_argument("--length", type=int, default=64, help="the tokens in a passage")
    parser.add_argument("--rate", type=float, default=2e-3, help="the learning rate")
    options = parser.parse_args()
    for name in ("steps", "every", "rank", "batch", "length", "rate"):
        if not getattr(options, name) > 0:
            parser.error(f"--{name} must be positive")
    try:
        train(options)
    except (OSError, ValueError) as error:
        sys.exit(f"{parser.prog}: {error}")


if __name__ == "__main__":
    main()
