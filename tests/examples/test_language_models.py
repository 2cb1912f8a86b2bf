"""generate.py and finetune.py, on small models made here and on the real ones.

reference.json has what the transformers library gives, in float32 on a CPU. reference.py wrote it.
"""

import importlib
import itertools
import json
import re
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

import zyxf
from tests.examples.model_files import write_gguf, write_llama

EXAMPLES = Path(__file__).parents[2] / "examples"
REFERENCE = json.loads(Path(__file__).with_name("reference.json").read_text())


@pytest.fixture
def example(monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES)
    return importlib.import_module


@pytest.fixture
def run(example, monkeypatch, capsys):
    def run_main(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        example(name).main()
        return capsys.readouterr().out

    return run_main


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    folder = tmp_path_factory.mktemp("llama")
    write_llama(folder)
    for kind in ("F32", "Q8_0"):
        write_gguf(folder, folder / f"{kind}.gguf", kind)
    return folder


def logits_of(example, model, tokens):
    models = example("language_models")

    def forward(weights, tokens):
        return models.logits(model.config, weights, models.features(model.config, weights, tokens)[0])

    return np.asarray(zyxf.jit(forward)(model.weights, np.int32(tokens)))


@pytest.mark.slow
@pytest.mark.parametrize("name", REFERENCE)
def test_real_models_agree_with_transformers(example, name):
    hub = pytest.importorskip("huggingface_hub")
    try:
        model = example("pretrained").load(name)
    except hub.errors.LocalEntryNotFoundError:
        pytest.skip("the hub cannot be reached")
    known = REFERENCE[name]
    prompt = model.encode(known["prompt"])
    assert (
        prompt + list(itertools.islice(example("generate").continuation(model, prompt, 128), 50))
        == known["tokens"]
    )
    logits = logits_of(example, model, known["tokens"])[:, known["words"]]
    np.testing.assert_allclose(logits, known["logits"], rtol=0, atol=1e-3)


def test_a_gguf_file_is_the_same_model_as_its_folder(example, small, host):
    text = "Naïve 2024 <|end|>"
    folder, plain, packed = (
        example("pretrained").load(str(small / name)) for name in ("", "F32.gguf", "Q8_0.gguf")
    )
    tokens = folder.encode(text, as_chat=True)
    assert plain.encode(text, as_chat=True) == tokens and plain.stops == folder.stops == {0}
    assert "".join(example("generate").pieces(plain.tokeniser, [], plain.encode(text))) == "Naïve 2024 "
    expected = logits_of(example, folder, tokens)
    np.testing.assert_allclose(logits_of(example, plain, tokens), expected, atol=1e-5)
    assert 0 < np.abs(logits_of(example, packed, tokens) - expected).max() < 0.05 * np.abs(expected).max()


def test_sentence_pieces_merge_by_score_and_fall_back_on_bytes(example):
    tokens = [
        "<unk>",
        "<s>",
        *(f"<0x{byte:02X}>" for byte in range(256)),
        "▁",
        "a",
        "b",
        "c",
        "ab",
        "bc",
        "▁a",
    ]
    fields = {"model": "llama", "tokens": tokens, "scores": [0] * 262 + [-2, -1, -3], "bos_token_id": 1}
    fields["token_type"] = [2, 3] + [6] * 256 + [1] * 7
    described = example("gguf_tokeniser").describe({f"tokenizer.ggml.{k}": v for k, v in fields.items()})
    tokeniser = example("pretrained")._tokeniser(Path("pieces.gguf"), json.dumps(described))
    numbers = tokeniser.encode("abc abé").ids
    assert [tokens[number] for number in numbers] == ["<s>", "▁a", "bc", "▁", "ab", "<0xC3>", "<0xA9>"]
    assert "".join(example("generate").pieces(tokeniser, [], numbers)) == "abc abé"


@pytest.mark.slow
def test_two_compiles_serve_every_prompt_and_token(example, small, caplog):
    model, continuation = (
        example("pretrained").load(str(small / "Q8_0.gguf")),
        example("generate").continuation,
    )
    next(continuation(model, [5, 6, 7], 24))
    with zyxf.log_compiles():
        texts = [
            prompt + list(continuation(model, prompt, 24)) for prompt in ([9], [5, 6, 7], [*range(1, 20)])
        ]
    assert not caplog.messages
    for text, length in zip(texts, (1, 3, 19)):
        assert logits_of(example, model, text)[length - 1 : -1].argmax(1).tolist() == text[length:]
    progress = example("generate").Progress(
        example("language_models").empty_cache(model.config, 24), 0, zyxf.random.key(0)
    )
    compiled = (
        example("generate")
        .read_token.lower(model.config, 0.0, model.weights, progress, np.int32([1]))
        .compile()
    )
    if memory := compiled.memory_analysis():
        assert memory.alias_size_in_bytes >= sum(x.nbytes for x in zyxf.tree.leaves(progress.cache))


@pytest.mark.slow
def test_a_resumed_run_is_an_unbroken_one_bit_for_bit(run, small, tmp_path):
    text, unbroken, resumed = tmp_path / "text.txt", tmp_path / "unbroken", tmp_path / "resumed"
    text.write_text("the naïve fox jumps; " * 40, encoding="utf-8")
    model = "--model", small / "Q8_0.gguf"
    options = text, *model, "--length", 16, "--rate", 0.03, "--every", 25
    before, after = re.findall(
        r"loss \w+: (\S+)", run("finetune", *options, "--checkpoint", unbroken, "--steps", 90)
    )
    assert float(after) < 0.75 * float(before)
    run("finetune", *options, "--checkpoint", resumed, "--steps", 37)
    # Nothing but the file passes to the second run.
    zyxf.clear_caches()
    printed = run("finetune", *options, "--checkpoint", resumed, "--steps", 90)
    assert "resuming after step 37" in printed and resumed.read_bytes() == unbroken.read_bytes()
    assert run("generate", *model, "--adapters", resumed, "the") != run("generate", *model, "the")
    with pytest.raises(SystemExit, match="another text or other options"):
        run("finetune", *options, "--checkpoint", resumed, "--seed", 1)


def test_what_cannot_run_says_why(run, small, tmp_path, host):
    settings = json.loads((small / "config.json").read_text())
    (tmp_path / "config.json").write_text(json.dumps(settings | {"rope_scaling": {"factor": 2}}))
    for arguments, message in [
        (("--model", tmp_path), "has rope_scaling = "),
        (("--model", "absent.gguf"), "no file or folder"),
        (("--model", small / "model.safetensors"), "not a GGUF model"),
        (("--model", small, ""), "The prompt has 0 tokens"),
        (("--model", small, "--context", 65), "allows up to 64"),
        (("--model", small, "--adapters", small / "model.safetensors"), "holds no adapters"),
    ]:
        with pytest.raises(SystemExit, match=message):
            run("generate", *arguments)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (b'{"model_type": "llama",}', "is not valid JSON: .*line 1"),
        (b"[]", "must hold a JSON object"),
        ("{}".encode("utf-16"), "is not UTF-8"),
        (b"{}", "has no model_type"),
        ({"hidden_size": None}, "has no hidden_size"),
        ({"num_attention_heads": 0}, "has num_attention_heads = 0, but it must be a positive integer"),
        ({"num_hidden_layers": "2"}, "has num_hidden_layers = '2'"),
        ({"rms_norm_eps": "1e-5"}, "has rms_norm_eps = '1e-5', but it must be a positive number"),
        ({"rope_parameters": 5}, "has rope_parameters = 5"),
        ({"eos_token_id": "0"}, "has eos_token_id = '0'"),
        ({"num_hidden_layers": 1}, "has num_hidden_layers = 1, but the weights have 2 layers"),
        ({"num_key_value_heads": 4}, "has 4 heads of width 16, .*k_proj.*num_key_value_heads"),
    ],
)
def test_a_malformed_config_is_named_with_its_field(change, message, run, small, tmp_path):
    shutil.copytree(small, tmp_path, dirs_exist_ok=True)
    if isinstance(change, dict):
        change = json.dumps(json.loads((small / "config.json").read_text()) | change).encode()
    (tmp_path / "config.json").write_bytes(change)
    with pytest.raises(SystemExit, match=rf"config\.json {message}"):
        run("generate", "--model", tmp_path)


def test_files_that_windows_saved_give_the_same_model(example, small, tmp_path):
    shutil.copytree(small, tmp_path, dirs_exist_ok=True)
    for path in tmp_path.glob("*.json"):
        path.write_text(json.dumps(json.loads(path.read_text()), indent=2), "utf-8-sig", newline="\r\n")
    first, second = (example("pretrained").load(str(folder)) for folder in (small, tmp_path))
    assert (first.config, first.encode("the 20", True)) == (second.config, second.encode("the 20", True))
    (tmp_path / "tokenizer.json").write_text("{")
    with pytest.raises(ValueError, match=r"tokenizer\.json has no valid tokeniser"):
        example("pretrained").load(str(tmp_path))


def test_adapters_mean_the_same_on_a_folder_and_on_its_gguf_file(example, small, tmp_path, host):
    pretrained, checkpoint, tokens = example("pretrained"), tmp_path / "lora", [5, 6, 7, 8]
    folder, converted = (pretrained.load(str(small / name)) for name in ("", "F32.gguf"))
    layer, random = "layers.0.self_attn.q_proj", np.random.default_rng(0)
    weight = folder.weights[f"{layer}.weight"]
    down, up = (
        random.standard_normal(shape, np.float32) for shape in [(weight.shape[1], 2), (2, len(weight))]
    )
    zyxf.io.save(checkpoint, {"adapters": {f"{layer}.down": down, f"{layer}.up": up}})
    merged = folder._replace(weights=folder.weights | {f"{layer}.weight": weight + (down @ up).T})
    for model in (folder, converted):
        adapted = logits_of(example, pretrained.with_adapters(model, checkpoint), tokens)
        np.testing.assert_allclose(adapted, logits_of(example, merged, tokens), atol=1e-4)
