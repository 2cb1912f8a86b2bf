"""Describes the tokeniser in a GGUF file's metadata as the tokenizers library's JSON."""

from typing import Any

_CONTROL, _USER_DEFINED = 3, 4
_BYTES = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False, "use_regex": True}
_LLAMA_3_WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*"
    r"|\s*[\r\n]+|\s+(?!\S)|\s+"
)
# How text is cut before merging. A file gives only the name.
_SPLITTERS = {
    "gpt-2": [_BYTES],
    "smollm": [{"type": "Digits", "individual_digits": True}, _BYTES],
    "llama-bpe": [
        {"type": "Split", "pattern": {"Regex": _LLAMA_3_WORDS}, "behavior": "Isolated", "invert": False},
        _BYTES | {"use_regex": False},
    ],
}


def describe(metadata: dict[str, Any]) -> dict[str, Any]:
    prefix = "tokenizer.ggml."
    fields = {name.removeprefix(prefix): value for name, value in metadata.items() if name.startswith(prefix)}
    kind, splitter = fields.get("model"), fields.get("pre", "gpt-2")
    if kind != "llama" and not (kind == "gpt2" and splitter in _SPLITTERS):
        raise ValueError(
            f"The file's tokeniser is {kind!r} with {splitter!r}. Name its source with --tokeniser."
        )
    numbers = {token: number for number, token in enumerate(fields["tokens"])}
    flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    added = [
        {"id": number, "content": token, "special": type == _CONTROL, **flags}
        for number, (token, type) in enumerate(zip(fields["tokens"], fields.get("token_type", ())))
        if type in (_CONTROL, _USER_DEFINED)
    ]
    description = _sentence_pieces(fields, numbers) if kind == "llama" else _byte_pairs(fields, splitter)
    description["model"] |= {"type": "BPE", "vocab": numbers}
    if fields.get("add_bos_token", kind == "llama" or splitter == "llama-bpe"):
        description["post_processor"] = _starting_with(fields["tokens"], int(fields["bos_token_id"]))
    return {"version": "1.0", "added_tokens": added, **description}


def _byte_pairs(fields: dict[str, Any], splitter: str) -> dict[str, Any]:
    return {
        "model": {
            "merges": [pair.split(" ") for pair in fields["merges"]],
            "ignore_merges": splitter == "llama-bpe",
        },
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": _SPLITTERS[splitter]},
        "decoder": _BYTES,
    }


def _sentence_pieces(fields: dict[str, Any], numbers: dict[str, int]) -> dict[str, Any]:
    """Any two pieces that make a third are merged, the one with the best score first."""
    merges = [
        [token[:cut], token[cut:]]
        for token in sorted(numbers, key=lambda token: -fields["scores"][numbers[token]])
        for cut in range(1, len(token))
        if token[:cut] in numbers and token[cut:] in numbers
    ]
    has_prefix = bool(fields.get("add_space_prefix", True))
    marks = [{"type": "Prepend", "prepend": "▁"}] * has_prefix + [_replacing(" ", "▁")]
    unmarks = [_replacing("▁", " "), {"type": "ByteFallback"}, {"type": "Fuse"}]
    unmarks += [{"type": "Strip", "content": " ", "start": 1, "stop": 0}] * has_prefix
    return {
        "model": {"merges": merges, "byte_fallback": True},
        "normalizer": {"type": "Sequence", "normalizers": marks},
        "decoder": {"type": "Sequence", "decoders": unmarks},
    }


def _replacing(old: str, new: str) -> dict[str, Any]:
    return {"type": "Replace", "pattern": {"String": old}, "content": new}


def _starting_with(tokens: list[str], number: int) -> dict[str, Any]:
    token = tokens[number]
    first, second = (
        [{"SpecialToken": {"id": token, "type_id": 0}}, {"Sequence": {"id": part, "type_id": 0}}]
        for part in "AB"
    )
    return {
        "type": "TemplateProcessing",
        "single": first,
        "pair": first + second,
        "special_tokens": {token: {"id": token, "ids": [number], "tokens": [token]}},
    }
