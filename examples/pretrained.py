"""Loads a GPT-2 or a Llama from the Hugging Face hub, from a folder, or from a GGUF file."""

import json
import math
import re
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import gguf_tokeniser
import huggingface_hub
import jinja2.sandbox
import tokenizers
from language_models import Config, Weights

import zyxf

_GGUF_NAMES = {
    "token_embd": "embed_tokens",
    "output_norm": "norm",
    "output": "lm_head",
    "blk": "layers",
    "attn_norm": "input_layernorm",
    "attn_output": "self_attn.o_proj",
    "ffn_norm": "post_attention_layernorm",
    **{f"attn_{part}": f"self_attn.{part}_proj" for part in "qkv"},
    **{f"ffn_{part}": f"mlp.{part}_proj" for part in ("gate", "up", "down")},
}
# Settings that change a model's arithmetic, and the values for which language_models.py is right.
_SUPPORTED = {
    "model_type": ("gpt2", "llama"),
    "activation_function": ("gelu_new",),
    "scale_attn_weights": (True,),
    "scale_attn_by_inverse_layer_idx": (False,),
    "hidden_act": ("silu",),
    "rope_scaling": (None,),
    "rope_type": ("default",),
    "quantization_config": (None,),
    "general.architecture": ("llama",),
    "llama.rope.scaling.type": ("none",),
    "llama.expert_count": (0,),
}


class Model(NamedTuple):
    config: Config
    weights: Weights
    tokeniser: Any
    # The tokens that end a text.
    stops: frozenset[int]
    chat_template: str | None

    def encode(self, text: str, as_chat: bool = False) -> list[int]:
        if as_chat:
            if self.chat_template is None:
                raise ValueError("This model has no chat template. Leave out --chat.")
            environment = jinja2.sandbox.ImmutableSandboxedEnvironment(trim_blocks=True, lstrip_blocks=True)
            messages = [{"role": "user", "content": text}]
            # The tokeniser adds the first token itself, where the model has one.
            specials = {"bos_token": "", "eos_token": self.tokeniser.id_to_token(min(self.stops, default=0))}
            template = environment.from_string(self.chat_template)
            text = template.render(messages=messages, add_generation_prompt=True, **specials)
        return self.tokeniser.encode(text).ids


def load(source: str, tokeniser: str | None = None) -> Model:
    """`tokeniser` is a folder or a hub name whose tokeniser replaces the model's own."""
    other = None if tokeniser is None else _folder(tokeniser, ["tokenizer.json"]) / "tokenizer.json"
    if Path(source).is_file():
        return _from_gguf(Path(source), other)
    return _from_folder(_folder(source, ["*.json", "model*.safetensors", "chat_template.jinja"]), other)


def with_adapters(model: Model, checkpoint: str) -> Model:
    """The model with the low-rank adapters that finetune.py saved."""
    saved = zyxf.io.load(checkpoint)
    adapters = {
        name.removeprefix("adapters."): x for name, x in saved.items() if name.startswith("adapters.")
    }
    if not adapters or any(f"{name.rpartition('.')[0]}.weight" not in model.weights for name in adapters):
        raise ValueError(f"{checkpoint} holds no adapters for this model.")
    return model._replace(weights=model.weights | adapters)


def _folder(source: str, patterns: list[str]) -> Path:
    if Path(source).is_dir():
        return Path(source)
    if source.endswith(".gguf") or not re.fullmatch(r"\w[\w.-]*(/[\w.-]+)?", source):
        raise FileNotFoundError(f"There is no file or folder {source!r}.")
    return Path(huggingface_hub.snapshot_download(source, allow_patterns=patterns, ignore_patterns="*/*"))


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise ValueError(f"{path} is not UTF-8 text (see byte {error.start}). Save it as UTF-8.") from None


def _read_object(path: Path) -> dict[str, Any]:
    try:
        document = json.loads(read_text(path))
    except json.JSONDecodeError as error:
        raise ValueError(f"{path} is not valid JSON: {error}.") from None
    if not isinstance(document, dict):
        raise ValueError(f"{path} must hold a JSON object, but holds {document!r:.80}.")
    return document


def _positive(path: Path, settings: dict[str, Any], name: str, default: Any = None, kind: type = int) -> Any:
    """A setting that is a positive int or float. It is required unless it has a default."""
    value = default if settings.get(name) is None else settings[name]
    if value is None:
        raise ValueError(f"{path} has no {name}.")
    if type(value) not in (int, kind) or not 0 < value < math.inf:
        wanted = "integer" if kind is int else "number"
        raise ValueError(f"{path} has {name} = {value!r:.80}, but it must be a positive {wanted}.")
    return kind(value)


def _tokeniser(path: Path, text: str) -> Any:
    try:
        tokeniser = tokenizers.Tokenizer.from_str(text)
    except Exception as error:  # The library raises no narrower class.
        raise ValueError(f"{path} has no valid tokeniser: {error}") from None
    # From version 1.0, it is the compiled one that encodes.
    return tokeniser.compile() if hasattr(tokeniser, "compile") else tokeniser


def _require_supported(path: Path, settings: dict[str, Any]) -> None:
    for name, supported in _SUPPORTED.items():
        if settings.get(name, supported[0]) not in supported:
            raise ValueError(
                f"{path} has {name} = {settings[name]!r}, but this example runs only {supported}."
            )


def _config(path: Path, settings: dict[str, Any]) -> Config:
    if not isinstance(rope := settings.get("rope_parameters") or {}, dict):
        raise ValueError(f"{path} has rope_parameters = {rope!r:.80}, but it must be an object.")
    if "model_type" not in settings:
        raise ValueError(f"{path} has no model_type.")
    _require_supported(path, settings | rope)
    setting = partial(_positive, path, settings | rope)
    if settings["model_type"] == "gpt2":
        heads = setting("n_head")
        if setting("n_embd") % heads:
            raise ValueError(f"{path} has n_head = {heads}, which does not divide n_embd.")
        sizes = setting("n_layer"), heads, heads, setting("n_embd") // heads, setting("n_positions")
        return Config("gpt2", *sizes, setting("layer_norm_epsilon", kind=float))
    heads = setting("num_attention_heads")
    return Config(
        "llama",
        setting("num_hidden_layers"),
        heads,
        setting("num_key_value_heads", heads),
        setting("head_dim", setting("hidden_size") // heads),
        setting("max_position_embeddings"),
        setting("rms_norm_eps", kind=float),
        setting("rope_theta", 10000, float),
    )


def _require_fit(path: Path, config: Config, weights: Weights) -> None:
    """Too few layers in the settings would run without an error, and write nonsense."""
    field = "n_layer" if config.family == "gpt2" else "num_hidden_layers"
    layers = len({name.split(".")[1] for name in weights if name.startswith(("h.", "layers."))})
    if layers != config.layers:
        raise ValueError(f"{path} has {field} = {config.layers}, but the weights have {layers} layers.")
    for name, heads, fields in [
        ("h.0.attn.c_proj.weight", config.heads, "n_embd"),
        ("layers.0.self_attn.q_proj.weight", config.heads, "num_attention_heads and head_dim"),
        ("layers.0.self_attn.k_proj.weight", config.key_heads, "num_key_value_heads and head_dim"),
    ]:
        if name in weights and len(weights[name]) != heads * config.head_width:
            raise ValueError(
                f"{path} has {heads} heads of width {config.head_width}, but {name} has shape "
                f"{weights[name].shape}. Check its {fields}."
            )


def _stops(path: Path, settings: dict[str, Any]) -> frozenset[int]:
    given = settings.get("eos_token_id")
    stops = given if isinstance(given, list) else [] if given is None else [given]
    if any(type(stop) is not int for stop in stops):
        raise ValueError(f"{path} has eos_token_id = {given!r:.80}, but it must be one or more integers.")
    return frozenset(stops)


def _from_folder(folder: Path, tokeniser: Path | None) -> Model:
    settings = _read_object(path := folder / "config.json")
    config, stops = _config(path, settings), _stops(path, settings)
    weights = {
        re.sub(r"^(model|transformer)\.", "", name): array
        for name, array in zyxf.io.load(folder).items()
        # GPT-2's files hold its causal masks too.
        if not name.endswith((".attn.bias", ".attn.masked_bias"))
    }
    _require_fit(path, config, weights)
    template = None
    if (folder / "chat_template.jinja").exists():
        template = read_text(folder / "chat_template.jinja")
    elif (folder / "tokenizer_config.json").exists():
        template = _read_object(folder / "tokenizer_config.json").get("chat_template")
    tokeniser = tokeniser or folder / "tokenizer.json"
    return Model(config, weights, _tokeniser(tokeniser, read_text(tokeniser)), stops, template)


def _from_gguf(path: Path, tokeniser: Path | None) -> Model:
    metadata = zyxf.io.metadata(path)
    if "general.architecture" not in metadata:
        raise ValueError(
            f"{path} is not a GGUF model. For safetensors, name the folder that has config.json."
        )
    _require_supported(path, metadata)
    setting = partial(_positive, path, metadata)
    heads = setting("llama.attention.head_count")
    config = Config(
        "llama",
        setting("llama.block_count"),
        heads,
        setting("llama.attention.head_count_kv", heads),
        setting("llama.attention.key_length", setting("llama.embedding_length") // heads),
        setting("llama.context_length"),
        setting("llama.attention.layer_norm_rms_epsilon", kind=float),
        setting("llama.rope.freq_base", 10000, float),
        rotates_neighbours=True,
    )
    if metadata.get("llama.rope.dimension_count", config.head_width) != config.head_width:
        raise ValueError(f"{path} rotates only a part of each head, which this example does not do.")
    weights = {
        ".".join(_GGUF_NAMES.get(part, part) for part in name.split(".")): array
        for name, array in zyxf.io.load(path).items()
    }
    names = [f"tokenizer.ggml.{kind}_token_id" for kind in ("eos", "eot")]
    stops = frozenset(int(metadata[name]) for name in names if name in metadata)
    text = read_text(tokeniser) if tokeniser else json.dumps(gguf_tokeniser.describe(metadata))
    template = metadata.get("tokenizer.chat_template")
    return Model(config, weights, _tokeniser(tokeniser or path, text), stops, template)
