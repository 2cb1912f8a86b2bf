"""Writes a small Llama as the transformers library would, and converts one as llama.cpp would."""

import json

import gguf
import numpy as np

import zyxf
from tests.support import sample


def write_llama(folder, width=64, hidden=96):
    # Byte-level BPE spells each byte as a printable character.
    printable = [*range(33, 127), *range(161, 173), *range(174, 256)]
    tokens = ["<|end|>", *map(chr, printable), *map(chr, range(256, 512 - len(printable))), "th", "the", "20"]
    bytes_step = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False, "use_regex": True}
    flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    files = {
        "config": {
            **{
                "model_type": "llama",
                "num_hidden_layers": 2,
                "num_attention_heads": 4,
                "num_key_value_heads": 2,
            },
            **{"hidden_size": width, "intermediate_size": hidden, "max_position_embeddings": 64},
            **{"rope_theta": 100.0, "rms_norm_eps": 1e-5, "eos_token_id": 0},
        },
        "tokenizer": {
            "version": "1.0",
            "added_tokens": [{"id": 0, "content": tokens[0], "special": True, **flags}],
            "pre_tokenizer": {
                "type": "Sequence",
                "pretokenizers": [{"type": "Digits", "individual_digits": True}, bytes_step],
            },
            "decoder": bytes_step,
            "model": {
                "type": "BPE",
                "vocab": dict(zip(tokens, range(len(tokens)))),
                "merges": ["t h", "th e", "2 0"],
            },
        },
        "tokenizer_config": {"chat_template": "{{ messages[0].content }}{{ eos_token }}"},
    }
    for name, contents in files.items():
        (folder / f"{name}.json").write_text(json.dumps(contents))
    layer = {f"self_attn.{part}_proj": (width // share, width) for part, share in zip("qkvo", (1, 2, 2, 1))}
    layer |= {
        "mlp.gate_proj": (hidden, width),
        "mlp.up_proj": (hidden, width),
        "mlp.down_proj": (width, hidden),
    }
    layer |= {"input_layernorm": (width,), "post_attention_layernorm": (width,)}
    shapes = {f"model.layers.{number}.{name}": shape for number in range(2) for name, shape in layer.items()}
    shapes |= {
        "model.norm": (width,),
        **dict.fromkeys(["model.embed_tokens", "lm_head"], (len(tokens), width)),
    }
    weights = {
        f"{name}.weight": sample(shape, seed=seed) / 8 + (len(shape) == 1)
        for seed, (name, shape) in enumerate(shapes.items())
    }
    zyxf.io.save(folder / "model.safetensors", weights)


def write_gguf(folder, path, kind="F32"):
    settings, tokeniser = (
        json.loads((folder / f"{name}.json").read_text()) for name in ("config", "tokenizer")
    )
    heads, key_heads = settings["num_attention_heads"], settings["num_key_value_heads"]
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_block_count(settings["num_hidden_layers"])
    writer.add_context_length(settings["max_position_embeddings"])
    writer.add_embedding_length(settings["hidden_size"])
    writer.add_feed_forward_length(settings["intermediate_size"])
    writer.add_head_count(heads)
    writer.add_head_count_kv(key_heads)
    writer.add_rope_freq_base(settings["rope_theta"])
    writer.add_layer_norm_rms_eps(settings["rms_norm_eps"])

    vocabulary, special = (
        tokeniser["model"]["vocab"],
        {token["content"] for token in tokeniser["added_tokens"]},
    )
    tokens = sorted(vocabulary, key=vocabulary.get)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types([3 if token in special else 1 for token in tokens])
    writer.add_token_merges(
        [pair if isinstance(pair, str) else " ".join(pair) for pair in tokeniser["model"]["merges"]]
    )
    writer.add_eos_token_id(settings["eos_token_id"])
    writer.add_add_bos_token(False)
    writer.add_chat_template(json.loads((folder / "tokenizer_config.json").read_text())["chat_template"])

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, settings["num_hidden_layers"])
    for name, array in zyxf.io.load(folder).items():
        x = np.asarray(array, np.float32)
        if count := {"q_proj": heads, "k_proj": key_heads}.get(name.split(".")[-2]):
            # A head's two halves are interleaved.
            x = x.reshape(count, 2, -1, x.shape[1]).swapaxes(1, 2).reshape(x.shape)
        stored = gguf.GGMLQuantizationType[kind if x.ndim == 2 else "F32"]
        writer.add_tensor(
            names.get_name(name, try_suffixes=[".weight"]), gguf.quantize(x, stored), raw_dtype=stored
        )
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
