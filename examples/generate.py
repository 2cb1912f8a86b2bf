"""Let a pretrained language model continue a text, printing each token as it comes.

    python examples/generate.py "Once upon a time"
    python examples/generate.py --model HuggingFaceTB/SmolLM2-135M-Instruct --chat "What is a kernel?"
    python examples/generate.py --model model-Q4_K_M.gguf --temperature 0.7 "Once upon a time"

One compiled program reads a prompt of any length, and a second gives each further token. Both update the
cache of keys and values in place.
"""

import argparse
import functools
import itertools
import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import language_models
import numpy as np
import pretrained
from language_models import Cache, Config, Weights

import zyxf
import zyxf.numpy as jnp
from zyxf import Array, random


class Progress(NamedTuple):
    cache: Cache
    # How many tokens the cache holds.
    length: Array
    key: Array


def advance(
    config: Config, temperature: float, weights: Weights, progress: Progress, tokens: Array
) -> tuple[Progress, Array]:
    """Read `tokens`, and choose the one that follows, as an array of length 1."""
    x, cache = language_models.features(config, weights, tokens, progress.cache, progress.length)
    logits, length = language_models.logits(config, weights, x[-1:]), progress.length + tokens.shape[0]
    if temperature:
        logits += temperature * random.gumbel(random.fold_in(progress.key, length), logits.shape)
    return Progress(cache, length, progress.key), logits.argmax(-1)


_jit = functools.partial(zyxf.jit, advance, static_argnums=(0, 1), donate_argnums=3)
read_prompt = _jit(dynamic_axes=(None, None, None, None, {0: "length"}))
read_token = _jit()


def continuation(
    model: pretrained.Model, prompt: Sequence[int], context: int, temperature: float = 0.0, seed: int = 0
) -> Iterator[int]:
    """The tokens that follow `prompt`, until there are `context` in all."""
    if not 0 < len(prompt) < context <= model.config.longest_context:
        raise ValueError(
            f"The prompt has {len(prompt)} tokens. It needs at least one, and fewer than --context "
            f"({context}), which this model allows up to {model.config.longest_context}."
        )
    fixed = model.config, temperature, model.weights
    progress = Progress(language_models.empty_cache(model.config, context), jnp.int32(0), random.key(seed))
    progress, token = read_prompt(*fixed, progress, np.int32(prompt))
    for _ in range(context - len(prompt)):
        # The next step is queued first, so the device is busy while this token is printed.
        chosen, (progress, token) = token, read_token(*fixed, progress, token)
        yield chosen.item()


def pieces(tokeniser: Any, prompt: Sequence[int], tokens: Iterable[int]) -> Iterator[str]:
    """The text that each token adds. A character can take several, and a space can depend on the last."""
    shown, waiting = list(prompt[-4:]), []
    for token in tokens:
        waiting.append(token)
        before, text = tokeniser.decode(shown), tokeniser.decode(shown + waiting)
        if text.endswith("\N{REPLACEMENT CHARACTER}") or len(text) <= len(before):
            yield ""
        else:
            yield text[len(before) :]
            shown, waiting = waiting, []


def add_model_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--model", default="openai-community/gpt2", help="a hub name, a folder or a GGUF file"
    )
    parser.add_argument("--tokeniser", help="a hub name or a folder, in place of the model's own")
    parser.add_argument("--seed", type=int, default=0)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("prompt", nargs="?", default="The best way to learn a language is")
    add_model_options(parser)
    parser.add_argument("--adapters", help="a checkpoint from finetune.py")
    parser.add_argument("--chat", action="store_true", help="give the prompt as a user's message")
    parser.add_argument("--tokens", type=int, default=50, help="the most to write")
    parser.add_argument("--temperature", type=float, default=0.0, help="at 0, it takes the likeliest token")
    parser.add_argument(
        "--context", type=int, help="the tokens that the cache holds (1024, if the model can)"
    )
    options = parser.parse_args()
    if options.tokens < 1 or not options.temperature >= 0:
        parser.error("--tokens must be positive, and --temperature not negative")
    try:
        write(options)
    except (OSError, ValueError) as error:
        sys.exit(f"{parser.prog}: {error}")


def write(options: argparse.Namespace) -> None:
    model = pretrained.load(options.model, options.tokeniser)
    if options.adapters:
        model = pretrained.with_adapters(model, options.adapters)
    prompt = model.encode(options.prompt, options.chat)
    context = options.context or min(1024, model.config.longest_context)
    tokens = continuation(model, prompt, context, options.temperature, options.seed)
    tokens = itertools.takewhile(
        lambda token: token not in model.stops, itertools.islice(tokens, options.tokens)
    )
    print("" if options.chat else options.prompt, end="", flush=True)
    times = [time.perf_counter()]
    for piece in pieces(model.tokeniser, prompt, tokens):
        print(piece, end="", flush=True)
        times.append(time.perf_counter())
    print(flush=True)
    count = len(times) - 1
    report = f"{count} tokens on {zyxf.devices()[0]!r}"
    if count > 1:
        rate = (count - 1) / (times[-1] - times[1])
        report += f": {times[1] - times[0]:.1f} s to the first, then {rate:.0f} a second"
    is_cut = count < options.tokens and len(prompt) + count == context
    print(f"{report}.{' The context is full.' * is_cut}", file=sys.stderr)


if __name__ == "__main__":
    main()
