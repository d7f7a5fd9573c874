"""Times dfrun and the `tokenizers` library on one long text, each on all cores, and prints a Markdown table.

The library gets its best case: batches of lines, and no offsets. Leave the machine idle meanwhile.
"""

import argparse
import json
import random
import subprocess
import tempfile
import time
from pathlib import Path

from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

MODELS = ["HuggingFaceTB/SmolLM2-135M-Instruct", "openai-community/gpt2", "google-bert/bert-base-uncased"]
BATCH = 10000


def make_text(size: int) -> str:
    """Lines of the project's own prose and code, in a random order."""
    root = Path(__file__).resolve().parent.parent
    files = sorted([*root.glob("docs/*.md"), *root.glob("run/*.c")])
    lines = [line for file in files for line in file.read_text().splitlines(keepends=True) if len(line) > 40]
    count = size * len(lines) // sum(len(line.encode()) for line in lines)
    return "".join(random.Random(0).choices(lines, k=count))


def time_library(file: str, lines: list[str]) -> tuple[float, float]:
    start = time.perf_counter()
    tokenizer = Tokenizer.from_file(file)
    loaded = time.perf_counter()
    for first in range(0, len(lines), BATCH):
        tokenizer.encode_batch_fast(lines[first : first + BATCH], add_special_tokens=False)
    return loaded - start, time.perf_counter() - loaded


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=Path("build"))
    parser.add_argument("--megabytes", type=int, default=100)
    options = parser.parse_args()
    text = make_text(options.megabytes * 10**6)
    print(f"| {options.megabytes} MB with | dfrun | tokenizers | ratio | loading: dfrun | tokenizers |")
    print("| --- | --- | --- | --- | --- | --- |")
    with tempfile.TemporaryDirectory(prefix="dfrun-bench-") as folder:
        path = Path(folder, "text.txt")
        path.write_text(text)
        for model in MODELS:
            file = hf_hub_download(model, "tokenizer.json")
            own = json.loads(subprocess.check_output([options.build / "bench-tokenize", file, path]))
            loading, seconds = time_library(file, text.splitlines(keepends=True))
            times = f"{own['seconds']:.1f} s | {seconds:.1f} s | {seconds / own['seconds']:.1f}"
            loads = f"{1000 * own['load_seconds']:.0f} ms | {1000 * loading:.0f} ms"
            print(f"| {model.split('/')[1]} | {times} | {loads} |", flush=True)


if __name__ == "__main__":
    main()
