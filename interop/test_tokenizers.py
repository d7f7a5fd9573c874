"""`dfrun tokenize` against the `tokenizers` library: published files, the kinds that Llama and Qwen have, and
random assemblies of every component."""

import json
import random
import subprocess
import unicodedata
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer, models, pre_tokenizers, trainers

from harness import DFRUN, HERE, Case

Json = dict[str, Any]

PUBLISHED = [
    "HuggingFaceTB/SmolLM2-135M-Instruct",
    "openai-community/gpt2",
    "FacebookAI/roberta-base",
    "google-bert/bert-base-cased",
    "google-bert/bert-base-uncased",
]
# What random texts are made of.
FRAGMENTS = [
    *"aabbeestAB  \t\n\r.,!?'#_-<>019",
    *"éßİΣςǅﬁ²½٣Ⅷ日本語の한ᄒ\u1161\u11ab▁Ġ’。\u0301\u0323\u0338\u0345\u093f\u00a0\u0085\u2003\u200d\ufffd\0😀",
    *[
        "the",
        " the",
        "ing",
        "'s",
        "'LL",
        " n't",
        "do not",
        "   ",
        "\n\n",
        "2024",
        "ab",
        "<s>",
        "[X]",
        "<0x41>",
    ],
]
LLAMA_3 = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*"
    r"|\s*[\r\n]+|\s+(?!\S)|\s+"
)
REGEXES = [
    LLAMA_3,
    r"\s+",
    " {2,}",
    r"\p{N}{1,3}",
    "a*",
    "^.|b$",
    r"(?<=a)b",
    r"\b",
    "a(?=b)|e.?s",
    "(?i:ss)|[.,]",
]
BEHAVIORS = ["Isolated", "Removed", "Contiguous", "MergedWithPrevious", "MergedWithNext"]


def component(kind: str, **options: object) -> Json:
    return {"type": kind, **options}


def byte_level(prefix: bool = False, regex: bool = True) -> Json:
    return component("ByteLevel", add_prefix_space=prefix, trim_offsets=False, use_regex=regex)


def metaspace(scheme: str, splits: bool) -> Json:
    return component("Metaspace", replacement="▁", prepend_scheme=scheme, split=splits)


def replace(old: str, new: str) -> Json:
    return component("Replace", pattern={"String": old}, content=new)


def split(pattern: Json, behavior: str = "Isolated", invert: bool = False) -> Json:
    return component("Split", pattern=pattern, behavior=behavior, invert=invert)


def added(content: str, **flags: bool) -> Json:
    off = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized", "special"], False)
    return {"id": 0, "content": content, **off, **flags}


def random_text(draw: random.Random, length: int = 30) -> str:
    return "".join(draw.choices(FRAGMENTS, k=draw.randint(0, length)))


def prose() -> str:
    return "".join(page.read_text() for page in sorted((HERE.parent / "docs").glob("*.md")))


def train(file: Json, size: int, falls_back: bool = False, **options: object) -> Json:
    """Gives the file a model: BPE with these options, or WordPiece if there are none."""
    draw = random.Random(0)
    model = component("BPE", vocab={}, merges=[])
    tokenizer = Tokenizer.from_str(json.dumps({**file, "added_tokens": [], "model": model}))
    settings: Json = {"vocab_size": size, "special_tokens": ["<unk>"], "show_progress": False}
    if "ByteLevel" in json.dumps(file.get("pre_tokenizer")):
        settings["initial_alphabet"] = pre_tokenizers.ByteLevel.alphabet()[3:]
    else:
        settings["limit_alphabet"] = 50
    if not options:
        tokenizer.model = models.WordPiece(unk_token="<unk>", max_input_chars_per_word=12)
    texts = [*prose()[: 40 * size].splitlines(), *(random_text(draw) for _ in range(size // 2))]
    tokenizer.train_from_iterator(
        texts, (trainers.BpeTrainer if options else trainers.WordPieceTrainer)(**settings)
    )
    model = json.loads(tokenizer.to_str())["model"] | options
    if falls_back:
        for byte in range(0xF0 if size < 1000 else 0x100):
            model["vocab"].setdefault(f"<0x{byte:02X}>", len(model["vocab"]))
    return {"added_tokens": [], **file, "model": model | ({"byte_fallback": True} if falls_back else {})}


def family_files() -> dict[str, Json]:
    strip = component("Strip", content=" ", start=1, stop=0)
    steps = [replace("▁", " "), component("ByteFallback"), component("Fuse"), strip]
    llama_2 = {"decoder": component("Sequence", decoders=steps), "added_tokens": [added("<s>", special=True)]}
    prepend = component("Sequence", normalizers=[component("Prepend", prepend="▁"), replace(" ", "▁")])

    def byte_file(pattern: str) -> Json:
        steps = [split({"Regex": pattern}), byte_level(regex=False)]
        return llama_2 | {
            "pre_tokenizer": component("Sequence", pretokenizers=steps),
            "decoder": byte_level(),
        }

    unknown: Json = {"unk_token": "<unk>", "fuse_unk": True}
    qwen = byte_file(LLAMA_3.replace("{1,3}", "")) | {"normalizer": component("NFC")}
    return {
        "Llama 2": train(llama_2 | {"normalizer": prepend}, 2000, True, **unknown),
        "Mistral": train(llama_2 | {"pre_tokenizer": metaspace("first", False)}, 2000, True, **unknown),
        "Llama 3": train(byte_file(LLAMA_3), 2000, ignore_merges=True),
        "Qwen": train(qwen, 2000, ignore_merges=False),
    }


def random_file(draw: random.Random) -> Json:
    def coin() -> bool:
        return draw.random() < 0.5

    def pattern() -> Json:
        return (
            {"Regex": draw.choice(REGEXES)}
            if coin()
            else {"String": draw.choice([" ", "a", "ab", "▁", "\n"])}
        )

    def some(key: str, choices: Sequence[Json]) -> Json | None:
        chosen = draw.sample(choices, draw.randint(0, 3))
        return component("Sequence", **{key: chosen}) if len(chosen) > 1 else chosen[0] if chosen else None

    def scheme() -> str:
        return draw.choice(["always", "first", "never"])

    bert = {key: coin() for key in ["clean_text", "handle_chinese_chars", "lowercase"]}
    normalizers = [
        *map(component, ["NFC", "NFD", "NFKC", "NFKD", "Lowercase", "StripAccents"]),
        component("Strip", strip_left=coin(), strip_right=coin()),
        component("BertNormalizer", strip_accents=draw.choice([None, True, False]), **bert),
        component("Prepend", prepend="▁"),
        component("Replace", pattern=draw.choice([{"Regex": " {2,}"}, {"String": " "}]), content="▁"),
        replace("ab", draw.choice(["", "e e"])),
    ]
    splitters = [
        *map(component, ["Whitespace", "WhitespaceSplit", "BertPreTokenizer"]),
        *(split(pattern(), draw.choice(BEHAVIORS), coin()) for _ in range(3)),
        byte_level(coin(), coin()),
        component("Digits", individual_digits=coin()),
        component("Punctuation", behavior=draw.choice(BEHAVIORS)),
        metaspace(scheme(), coin()),
    ]
    decoders = [
        *map(component, ["ByteFallback", "Fuse"]),
        byte_level(),
        metaspace(scheme(), True),
        component("WordPiece", prefix="##", cleanup=coin()),
        component("Strip", content=draw.choice(" a"), start=draw.randint(0, 2), stop=0),
        component("Replace", pattern=pattern(), content="_"),
    ]
    ends = {"cls": ["<s>", 1], "sep": ["[X]", 2]}
    roberta = component("RobertaProcessing", trim_offsets=False, add_prefix_space=False, **ends)
    flags = ["single_word", "lstrip", "rstrip", "normalized", "special"]
    contents = draw.sample(
        ["<s>", "[X]", "the", "ing", "A", "AB", "日本", "<s>a", "9.", "éß"], draw.randint(0, 4)
    )
    file = {
        "normalizer": some("normalizers", normalizers),
        "pre_tokenizer": some("pretokenizers", splitters),
        "decoder": some("decoders", decoders),
        "post_processor": draw.choice([None, byte_level(), component("BertProcessing", **ends), roberta]),
        "added_tokens": [added(content, **{flag: coin() for flag in flags}) for content in contents],
    }
    if draw.random() < 0.25:
        return train(file, 400)
    unknown = draw.choice([None, "<unk>"])
    return train(file, 400, coin(), unk_token=unknown, fuse_unk=coin(), ignore_merges=draw.random() < 0.2)


@cache
def settled_characters() -> list[str]:
    """Those of Unicode 3.2 whose category has stayed, and some that are never assigned. The two sides
    know different versions of Unicode."""
    old = unicodedata.ucd_3_2_0
    kept = [c for c in map(chr, range(0x110000)) if old.category(c) == unicodedata.category(c) != "Cs"]
    return [
        c for c in kept if old.category(c) not in ("Cn", "Co") or ord(c) & 0xFFFE == 0xFFFE or c == "\ue000"
    ]


class Tokenizers(Case):
    def compare(self, name: str, file: str, texts: Sequence[str]) -> None:
        (self.folder / "tokenizer.json").write_text(file)
        lines = "".join(json.dumps(text) + "\n" for text in texts)
        command = [str(DFRUN), "tokenize", "--from", str(self.folder)]
        ran = subprocess.run(command, input=lines.encode(), capture_output=True, check=False)
        self.assertEqual(ran.returncode, 0, f"{name}: {ran.stderr.decode()}")
        tokenizer = Tokenizer.from_str(file)
        tokenizer.no_padding()
        tokenizer.no_truncation()
        for text, got in zip(texts, map(json.loads, ran.stdout.splitlines()), strict=True):
            ids = tokenizer.encode(text).ids
            self.assertEqual(got["ids"], ids, f"{name}: {text[:80]!r}")
            self.assertEqual(got["text"], tokenizer.decode(ids, False), f"{name}: {text[:80]!r}")

    def varied_texts(self) -> list[str]:
        draw, characters = random.Random(1), settled_characters()
        every = ["a".join(characters[k : k + 16]) for k in range(0, len(characters), 16)]
        return [prose()[:50000], *every, *(random_text(draw) for _ in range(2000))]

    def test_published_files(self) -> None:
        for name in PUBLISHED:
            self.compare(name, Path(hf_hub_download(name, "tokenizer.json")).read_text(), self.varied_texts())

    def test_the_kinds_of_llama_and_qwen(self) -> None:
        for name, file in family_files().items():
            self.compare(name, json.dumps(file), self.varied_texts())

    def test_random_assemblies(self) -> None:
        for seed in range(200):
            draw = random.Random(seed)
            file = json.dumps(random_file(draw))
            self.compare(f"seed {seed}", file, [random_text(draw) for _ in range(100)])
