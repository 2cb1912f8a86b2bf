"""Loads a GPT-2 or a Llama from the Hugging Face hub, from a folder, or from a GGUF file."""

import json
import re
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
    text = None if tokeniser is None else _read(_folder(tokeniser, ["tokenizer.json"]) / "tokenizer.json")
    if Path(source).is_file():
        return _from_gguf(Path(source), text)
    return _from_folder(_folder(source, ["*.json", "model*.safetensors", "chat_template.jinja"]), text)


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


def _read(path: Path) -> str:
    return path.read_text(encoding="utf-8")


def _tokeniser(text: str) -> Any:
    tokeniser = tokenizers.Tokenizer.from_str(text)
    # From version 1.0, it is the compiled one that encodes.
    return tokeniser.compile() if hasattr(tokeniser, "compile") else tokeniser


def _require_supported(path: Path, settings: dict[str, Any]) -> None:
    for name, supported in _SUPPORTED.items():
        if settings.get(name, supported[0]) not in supported:
            raise ValueError(
                f"{path} has {name} = {settings[name]!r}, but this example runs only {supported}."
            )


def _from_folder(folder: Path, tokeniser: str | None) -> Model:
    settings = json.loads(_read(folder / "config.json"))
    settings |= settings.get("rope_parameters") or {}
    _require_supported(folder / "config.json", settings)
    if settings["model_type"] == "gpt2":
        heads = settings["n_head"]
        sizes = settings["n_layer"], heads, heads, settings["n_embd"] // heads, settings["n_positions"]
        config = Config("gpt2", *sizes, settings["layer_norm_epsilon"])
    else:
        heads = settings["num_attention_heads"]
        config = Config(
            "llama",
            settings["num_hidden_layers"],
            heads,
            settings.get("num_key_value_heads") or heads,
            settings.get("head_dim") or settings["hidden_size"] // heads,
            settings["max_position_embeddings"],
            settings["rms_norm_eps"],
            float(settings.get("rope_theta", 10000)),
        )
    weights = {
        re.sub(r"^(model|transformer)\.", "", name): array
        for name, array in zyxf.io.load(folder).items()
        # GPT-2's files hold its causal masks too.
        if not name.endswith((".attn.bias", ".attn.masked_bias"))
    }
    stops, template = settings.get("eos_token_id"), None
    if (folder / "chat_template.jinja").exists():
        template = _read(folder / "chat_template.jinja")
    elif (folder / "tokenizer_config.json").exists():
        template = json.loads(_read(folder / "tokenizer_config.json")).get("chat_template")
    stops = frozenset(stops if isinstance(stops, list) else [stops]) - {None}
    return Model(config, weights, _tokeniser(tokeniser or _read(folder / "tokenizer.json")), stops, template)


def _from_gguf(path: Path, tokeniser: str | None) -> Model:
    metadata = zyxf.io.metadata(path)
    if "general.architecture" not in metadata:
        raise ValueError(
            f"{path} is not a GGUF model. For safetensors, name the folder that has config.json."
        )
    _require_supported(path, metadata)
    settings = {name.removeprefix("llama."): value for name, value in metadata.items()}
    heads = int(settings["attention.head_count"])
    config = Config(
        "llama",
        int(settings["block_count"]),
        heads,
        int(settings.get("attention.head_count_kv", heads)),
        int(settings.get("attention.key_length", settings["embedding_length"] // heads)),
        int(settings["context_length"]),
        float(settings["attention.layer_norm_rms_epsilon"]),
        float(settings.get("rope.freq_base", 10000)),
        rotates_neighbours=True,
    )
    if settings.get("rope.dimension_count", config.head_width) != config.head_width:
        raise ValueError(f"{path} rotates only a part of each head, which this example does not do.")
    weights = {
        ".".join(_GGUF_NAMES.get(part, part) for part in name.split(".")): array
        for name, array in zyxf.io.load(path).items()
    }
    names = [f"tokenizer.ggml.{kind}_token_id" for kind in ("eos", "eot")]
    stops = frozenset(int(metadata[name]) for name in names if name in metadata)
    text = tokeniser or json.dumps(gguf_tokeniser.describe(metadata))
    return Model(config, weights, _tokeniser(text), stops, metadata.get("tokenizer.chat_template"))
