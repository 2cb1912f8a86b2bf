"""Train a small transformer to predict the next character of a text, and let it write.

It reports its loss on text that it has not seen, beside that of guessing from character frequencies alone.
The sample is written by one `scan`, which draws a character at each step.

    python examples/char_transformer.py [FILE] [--steps N] [--seed N] [--checkpoint FILE]

After `mpiexec -n 2`, the same command shares each batch between two processes. Rank 0 writes the checkpoint,
and a run that finds one goes on from there, with any number of ranks.
"""

import argparse
import math
from pathlib import Path
from pydoc_data.topics import topics
from typing import NamedTuple

import numpy as np
from tqdm import tqdm

import zyxf
import zyxf.numpy as jnp
from zyxf import Array, distributed, lax, nn, optim, random

CONTEXT = 32
WIDTH = 64
HEADS = 4
LAYERS = 2
LEARNING_RATE = 6e-3
WARMUP_STEPS = 20
# Adam's decay rates, for the mean gradient and the mean squared gradient.
DECAYS = (0.9, 0.99)
# One part in this many, at the end of the text, is held out.
PARTS = 10
TEST_PASSAGES = 256
SAMPLE_LENGTH = 300
TEMPERATURE = 0.7
CHECKPOINT_STEPS = 50
RANKS = "ranks"


class Block(NamedTuple):
    query_key_value: Array
    merge_heads: Array
    expand: Array
    contract: Array


class Model(NamedTuple):
    characters: Array
    positions: Array
    blocks: list[Block]
    readout: Array


class Progress(NamedTuple):
    """All that a restart needs."""

    step: int
    model: Model
    state: optim.OptState


def init_model(seed: int, alphabet_size: int) -> Model:
    generator = np.random.default_rng(seed)

    def matrix(rows: int, columns: int) -> Array:
        return jnp.asarray(generator.normal(0, rows**-0.5, (rows, columns)), jnp.float32)

    def block() -> Block:
        return Block(
            matrix(WIDTH, 3 * WIDTH), matrix(WIDTH, WIDTH), matrix(WIDTH, 4 * WIDTH), matrix(4 * WIDTH, WIDTH)
        )

    embeddings = matrix(alphabet_size, WIDTH), matrix(CONTEXT, WIDTH)
    return Model(*embeddings, [block() for _ in range(LAYERS)], matrix(WIDTH, alphabet_size))


def normalise(x: Array) -> Array:
    return x * lax.rsqrt((x * x).mean(-1, keepdims=True) + 1e-6)


def attend(block: Block, x: Array) -> Array:
    """Each position takes in a mixture of itself and those before it."""
    queries, keys, values = (x @ block.query_key_value).reshape(CONTEXT, 3, HEADS, -1).transpose(1, 2, 0, 3)
    scores = queries @ keys.swapaxes(1, 2) / math.sqrt(WIDTH // HEADS)
    visible = jnp.arange(CONTEXT)[:, None] >= jnp.arange(CONTEXT)
    mixed = nn.softmax(jnp.where(visible, scores, -jnp.inf)) @ values
    return mixed.swapaxes(0, 1).reshape(CONTEXT, WIDTH) @ block.merge_heads


def predict(model: Model, context: Array) -> Array:
    """The log-probabilities of what follows each of `CONTEXT` characters."""
    x = model.characters[context] + model.positions
    for block in model.blocks:
        x += attend(block, normalise(x))
        x += nn.relu(normalise(x) @ block.expand) @ block.contract
    return nn.log_softmax(normalise(x) @ model.readout)


def cross_entropy(model: Model, text: Array, starts: Array) -> Array:
    """The mean loss, in nats a character, over the passages of `text` that begin at `starts`."""

    def passage_loss(start: Array) -> Array:
        passage = lax.dynamic_slice_in_dim(text, start, CONTEXT + 1)
        return -jnp.take_along_axis(predict(model, passage[:-1]), passage[1:, None], axis=1)

    return zyxf.vmap(passage_loss)(starts).mean()


def resume(start: Progress, checkpoint: Path | None) -> Progress:
    """Only rank 0 reads the file, so the others need not share its disk."""
    if zyxf.process_index() == 0 and checkpoint is not None and checkpoint.exists():
        try:
            start = zyxf.io.load(checkpoint, like=start)
        except (OSError, ValueError) as error:
            raise SystemExit(f"{error}\nIt may be of another text. Name another checkpoint.") from None
        print(f"resuming after step {start.step}", flush=True)
    return distributed.broadcast(start)


def train(model: Model, text: Array, key: Array, options: argparse.Namespace) -> Model:
    """Adam, at a rate that rises briefly and then falls to zero."""
    optimizer = optim.adam(
        lambda step: LEARNING_RATE * jnp.minimum((step + 1) / WARMUP_STEPS, 1 - step / options.steps), *DECAYS
    )

    @zyxf.jit
    def train_step(
        model: Model, state: optim.OptState, text: Array, key: Array, step: int
    ) -> tuple[Model, optim.OptState, Array]:
        starts = random.randint(random.fold_in(key, step), (options.batch_size,), 0, len(text) - CONTEXT)
        own = zyxf.value_and_grad(cross_entropy)(model, text, distributed.shard(starts))
        loss, gradients = lax.pmean(own, RANKS)
        updates, state = optimizer.update(gradients, state)
        return optim.apply_updates(model, updates), state, loss

    done, model, state = resume(Progress(0, model, optimizer.init(model)), options.checkpoint)
    is_first = zyxf.process_index() == 0
    steps = range(done, options.steps)
    for step in (bar := tqdm(steps, "training", options.steps, initial=done, disable=not is_first)):
        model, state, loss = train_step(model, state, text, key, step)
        # Reading a value waits for the device, so do it seldom.
        if step % 20 == 0:
            bar.set_postfix(loss=f"{loss:.3f}")
        if is_first and options.checkpoint and ((step + 1) % CHECKPOINT_STEPS == 0 or step == steps[-1]):
            zyxf.io.save(options.checkpoint, Progress(step + 1, model, state))
    return model


@zyxf.jit
def write(model: Model, prompt: Array, key: Array) -> Array:
    def add_character(context: Array, key: Array) -> tuple[Array, Array]:
        character = random.categorical(key, predict(model, context)[-1] / TEMPERATURE)
        return jnp.concatenate([context[1:], character[None]]), character

    return lax.scan(add_character, prompt, random.split(key, SAMPLE_LENGTH))[1]


def unigram_loss(training: np.ndarray, targets: np.ndarray, alphabet_size: int) -> float:
    """The loss of predicting from each character's frequency. One is added to each count, so none is 0."""
    counts = np.bincount(training, minlength=alphabet_size) + 1
    return -np.log(counts[targets] / counts.sum()).mean()


def read_text(path: Path | None) -> str:
    """The text to learn. Exits with the reason if it cannot be used."""
    if path is None:
        return "\n".join(topics.values())
    try:
        text = path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise SystemExit(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError as error:
        raise SystemExit(
            f"{path} is not UTF-8 text (see byte {error.start}). Convert it with iconv."
        ) from None
    least = PARTS * (CONTEXT + 1)
    if len(text) < least:
        problem = f"is too short, at {len(text)} characters" if text else "is empty"
        raise SystemExit(f"{path} {problem}. Give a text of at least {least} characters.")
    return text


def main() -> None:
    parser = argparse.ArgumentParser(description="Train a character-level transformer on a text.")
    parser.add_argument("file", nargs="?", type=Path, help="a UTF-8 text (default: Python's help topics)")
    parser.add_argument("--steps", type=int, default=600, help="how many batches to train on (default: 600)")
    parser.add_argument("--seed", type=int, default=0, help="decides the weights, the batches and the sample")
    parser.add_argument("--batch-size", type=int, default=24, help="passages over all ranks (default: 24)")
    parser.add_argument("--checkpoint", type=Path, help="a file to save progress in, and to resume from")
    options = parser.parse_args()
    if min(options.steps, options.batch_size) < 1:
        parser.error("--steps and --batch-size must be at least 1")
    if options.checkpoint and not options.checkpoint.parent.is_dir():
        parser.error(f"there is no folder {options.checkpoint.parent} for the checkpoint")

    code_points = np.frombuffer(read_text(options.file).encode("utf-32-le"), "<u4")
    alphabet, text = np.unique(code_points, return_inverse=True)
    training, held_out = np.split(text.astype(np.int32), [-(len(text) // PARTS)])
    distributed.initialize(axis_name=RANKS)
    device, rank, ranks = zyxf.local_devices()[0], zyxf.process_index(), zyxf.process_count()
    if options.batch_size % ranks:
        parser.error(f"--batch-size must be a multiple of the {ranks} ranks")
    if rank == 0:
        print(f"device: {device} ({device.device_kind})" + f", {ranks} ranks" * (ranks > 1))
        print(f"text: {len(text):,} characters, {len(alphabet)} distinct", flush=True)

    train_key, sample_key = random.split(random.key(options.seed))
    model = train(init_model(options.seed, len(alphabet)), jnp.asarray(training), train_key, options)
    distributed.shutdown()
    if rank != 0:
        return

    starts = np.linspace(0, len(held_out) - CONTEXT - 1, TEST_PASSAGES, dtype=np.int32)
    targets = held_out[starts[:, None] + np.arange(1, CONTEXT + 1)]
    print(f"held-out loss: {zyxf.jit(cross_entropy)(model, held_out, starts):.3f} nats a character")
    print(f"unigram baseline: {unigram_loss(training, targets, len(alphabet)):.3f}")
    sample = np.asarray(write(model, held_out[:CONTEXT], sample_key))
    print("sample:", "".join(map(chr, alphabet[sample])), sep="\n")


if __name__ == "__main__":
    main()
