"""Small tokenizers in the shapes of real models', hard texts, and a client of tokenizer_probe."""

import functools
import json
import os
import random
import subprocess
from pathlib import Path
from typing import Any

import tokenizers

Json = dict[str, Any]

WORDS = """it's IT'S We'Re they've I'M he'll she'd don't '' 'x '\u017f \u2019s the The 1234567 3.14
    ²½Ⅷ ٣٤ naïve nai\u0308ve e\u0301 a\u0323\u0307 a\u0307\u0323 \u0301 \u212b \u0958 \ufb01 Ελλάδα
    привет 你好世界 こんにちは 한국어 \u1112\u1161\u11ab \u1161 हिन्दी שלום \u2581 \u2581\u2581x
    \U0001f469\u200d\U0001f467 \U0001f1e9\U0001f1ea ... ?! -- _ <0x41> \u0120 \u0338"""
PIECES = [
    *WORDS.split(),
    *" \t\n\r\v\f\x1c\x1f\x85\xa0\u1680\u180e\u2003\u200b\u2028\u2029\u202f\u3000\ufeff\x7f\xad\0",
    *[" "] * 12,
    *["  ", "   ", "\r\n", "\n\n", " \n", ".\n", "aaaaaaa", "\ufffd"],
]
SPECIAL = ["<unk>", "<s>", "</s>", "<|endoftext|>", "<|im_start|>", "<|im_end|>"]
# What no tokenizer here is trained on.
UNSEEN = [*SPECIAL, "<|im_end", "<|", "\U0010ffff", "\U0001f9a9", "ฬ", "[M]", "two words", "<tool>"]

LLAMA3_PATTERN = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
QWEN_PATTERN = LLAMA3_PATTERN.replace("{1,3}", "")


def hard_text(seed: int, count: int) -> str:
    return "".join(random.Random(seed).choices(PIECES + UNSEEN, k=count))


def byte_level(**options: bool) -> Json:
    defaults = {"add_prefix_space": False, "trim_offsets": False, "use_regex": True}
    return {"type": "ByteLevel"} | defaults | options


def split(pattern: str, behavior: str = "Isolated", invert: bool = False) -> Json:
    return {"type": "Split", "pattern": {"Regex": pattern}, "behavior": behavior, "invert": invert}


def before_bytes(*steps: Json) -> Json:
    return {"type": "Sequence", "pretokenizers": [*steps, byte_level(use_regex=False)]}


def replace(old: str, new: str) -> Json:
    return {"type": "Replace", "pattern": {"String": old}, "content": new}


def metaspace(scheme: str, splits: bool) -> Json:
    return {"type": "Metaspace", "replacement": "▁", "prepend_scheme": scheme, "split": splits}


def template(*items: str) -> Json:
    """A post-processor, in which "A" stands for the text."""
    single = [{"Sequence" if i == "A" else "SpecialToken": {"id": i, "type_id": 0}} for i in items]
    tokens = {text: {"id": text, "ids": [i], "tokens": [text]} for i, text in enumerate(SPECIAL)}
    return {"type": "TemplateProcessing", "single": single, "pair": [], "special_tokens": tokens}


@functools.cache
def _train(spelled_as_bytes: bool) -> str:
    # Words are not split in training, so merges cross every boundary and a wrong split shows.
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE())
    special, alphabet = SPECIAL + [f"<0x{byte:02X}>" for byte in range(256)], []
    if spelled_as_bytes:
        tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(False, use_regex=False)
        special, alphabet = SPECIAL, tokenizers.pre_tokenizers.ByteLevel.alphabet()
    else:
        tokenizer.normalizer = tokenizers.normalizers.Replace(" ", "▁")
    trainer = tokenizers.trainers.BpeTrainer(
        vocab_size=1500, special_tokens=special, initial_alphabet=alphabet, show_progress=False
    )
    choose = random.Random(0).choices
    tokenizer.train_from_iterator(["".join(choose(PIECES, k=4)) for _ in range(5000)], trainer)
    return tokenizer.to_str()


def _shape(spelled_as_bytes: bool, model: Json, **parts: Json | None) -> Json:
    base = json.loads(_train(spelled_as_bytes))
    added = base["added_tokens"][: len(SPECIAL)]
    return base | {"model": base["model"] | model, "added_tokens": added} | parts


def shapes() -> dict[str, Json]:
    """The contents of a tokenizer.json for each family."""
    of_bytes = functools.partial(_shape, True, decoder=byte_level())
    strip = {"type": "Strip", "content": " ", "start": 1, "stop": 0}
    decoders = [replace("▁", " "), {"type": "ByteFallback"}, {"type": "Fuse"}, strip]
    sentencepiece = functools.partial(
        _shape,
        False,
        {"unk_token": "<unk>", "fuse_unk": True, "byte_fallback": True},
        post_processor=template("<s>", "A"),
        decoder={"type": "Sequence", "decoders": decoders},
    )
    digits = {"type": "Digits", "individual_digits": True}
    normalizers = [{"type": "Prepend", "prepend": "▁"}, replace(" ", "▁")]
    llama2_old = sentencepiece(normalizer={"type": "Sequence", "normalizers": normalizers})
    llama2_old["model"]["merges"] = [" ".join(merge) for merge in llama2_old["model"]["merges"]]
    llama3 = of_bytes(
        {"ignore_merges": True},
        pre_tokenizer=before_bytes(split(LLAMA3_PATTERN)),
        post_processor={"type": "Sequence", "processors": [byte_level(), template("<s>", "A")]},
    )
    del llama3["model"]["merges"][300:]  # Leaves words that only `ignore_merges` finds.
    return {
        "gpt2": of_bytes({}, pre_tokenizer=byte_level(), post_processor=byte_level()),
        "smollm2": of_bytes(
            {}, pre_tokenizer={"type": "Sequence", "pretokenizers": [digits, byte_level()]}
        ),
        "qwen": of_bytes(
            {"continuing_subword_prefix": "", "end_of_word_suffix": ""},
            normalizer={"type": "NFC"},
            pre_tokenizer=before_bytes(split(QWEN_PATTERN)),
            post_processor=byte_level(),
        ),
        "llama3": llama3,
        "llama2_old": llama2_old,
        "llama2_new": sentencepiece(normalizer=None, pre_tokenizer=metaspace("first", False)),
    }


def probe(folder: Path, texts: list[bytes], part_size: int = 1) -> Json:
    """What Baton makes of the texts. See tokenizer_probe.cc for the fields."""
    request = {"folder": str(folder), "texts": [t.hex() for t in texts], "part_size": part_size}
    command = os.environ["TOKENIZER_PROBE"]
    return json.loads(subprocess.check_output(command, input=json.dumps(request), text=True))
