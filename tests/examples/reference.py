"""Writes reference.json. It needs PyTorch and the transformers library, which the tests do not."""

import json
from pathlib import Path

import torch
import transformers

PROMPT = "The best way to learn a language is"
WORDS = [0, 13, 262, 4000, 40000]


def reference(name):
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    tokens = transformers.AutoTokenizer.from_pretrained(name)(PROMPT, return_tensors="pt").input_ids
    with torch.no_grad():
        tokens = model.generate(tokens, max_new_tokens=50, do_sample=False, eos_token_id=None, pad_token_id=0)
        logits = model(tokens).logits[0, :, WORDS].double().round(decimals=5)
    return {"prompt": PROMPT, "tokens": tokens[0].tolist(), "words": WORDS, "logits": logits.tolist()}


if __name__ == "__main__":
    names = "openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"
    Path(__file__).with_suffix(".json").write_text(
        json.dumps({name: reference(name) for name in names}) + "\n"
    )
