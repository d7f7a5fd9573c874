"""Times SmolLM2-135M in turns, and prints a Markdown table: generation against llama.cpp, and an epoch of
LoRA against PEFT, as whole programs.

Each figure is the best of several runs. Leave the machine idle meanwhile.
"""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

HERE = Path(__file__).resolve().parent
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
CONVERSATIONS, NEW_TOKENS, RANK, PEFT_BATCH, WINDOW = 48, 128, 8, 8, 1024
MODULES = ["q_proj", "k_proj", "v_proj", "o_proj"]


def generate_in_llama_cpp() -> None:
    import llama_cpp

    cores = len(os.sched_getaffinity(0))
    llama = llama_cpp.Llama("model.gguf", n_ctx=2 * NEW_TOKENS, n_threads=cores, verbose=False)
    llama.eval(llama.tokenize(b"1, 2, 3, 4,"))
    began = time.perf_counter()
    for token in range(NEW_TOKENS):  # it is spared the sampling
        llama.eval([1000 + token])
    print(json.dumps({"tokens_per_second": NEW_TOKENS / (time.perf_counter() - began)}))


def train_in_peft() -> None:
    """As its usual trainer does it: padded batches, and every logit."""
    import peft
    import torch
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
    base = transformers.AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
    model = peft.get_peft_model(base, peft.LoraConfig(r=RANK, target_modules=MODULES))
    optimizer = torch.optim.AdamW(filter(lambda tensor: tensor.requires_grad, model.parameters()), fused=True)
    chats = [json.loads(line)["messages"] for line in Path("chats.jsonl").read_text().splitlines()]
    for first in range(0, len(chats), PEFT_BATCH):
        rows = chats[first : first + PEFT_BATCH]
        batch = tokenizer.apply_chat_template(rows, padding=True, return_dict=True, return_tensors="pt")
        labels = batch["input_ids"].masked_fill(batch["attention_mask"] == 0, -100)
        model(**batch, labels=labels).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    model.save_pretrained("adapter")


RIVALS = {"llama.cpp": generate_in_llama_cpp, "peft": train_in_peft}


class Ran(NamedTuple):
    output: bytes
    seconds: float
    mebibytes: float


def run(*command: object) -> Ran:
    words = [str(word) for word in command]
    began = time.perf_counter()
    with Path("output").open("wb") as output, Path("errors").open("wb") as errors:
        _, status, usage = os.wait4(subprocess.Popen(words, stdout=output, stderr=errors).pid, 0)
    if status:
        sys.exit(f"{' '.join(words)} failed:\n{Path('errors').read_text()}")
    return Ran(Path("output").read_bytes(), time.perf_counter() - began, usage.ru_maxrss / 1024)


def write_chats() -> None:
    """Turns of 5 to 80 words, from the licence."""
    draw, words = random.Random(0), (HERE.parent / "LICENSE").read_text().lower().split()

    def turn(role: str) -> dict[str, str]:
        return {"role": role, "content": " ".join(draw.choices(words, k=draw.choice([5, 15, 35, 80])))}

    chats = [{"messages": [turn("user"), turn("assistant")]} for _ in range(CONVERSATIONS)]
    Path("chats.jsonl").write_text("".join(json.dumps(chat) + "\n" for chat in chats))


def compare(dfrun: Path, rounds: int) -> None:
    write_chats()
    run(dfrun, "init", "chat", "--from", MODEL, "--data", "chats.jsonl")
    run(dfrun, "export", "model.yaml", "--to", "model.gguf")
    recipe = {
        "batch_size": 1,
        "epochs": 1,
        "lora": {"rank": RANK, "targets": [f"*.{name}" for name in MODULES]},
    }
    settings = [f"context={WINDOW}", "data.eval=null", f"train={json.dumps(recipe)}"]
    rival = [sys.executable, "-B", HERE / Path(__file__).name, "--rival"]
    commands = [
        [*rival, "llama.cpp"],
        [
            dfrun,
            "generate",
            "model.yaml",
            "--prompt=1, 2, 3, 4,",
            "--temperature=0",
            f"--length={NEW_TOKENS}",
            "--json",
        ],
        [*rival, "peft"],
        [dfrun, "train", "model.yaml", "--out=run", "--force", *(f"--set={setting}" for setting in settings)],
    ]
    runs = list(zip(*([run(*command) for command in commands] for _ in range(rounds)), strict=True))
    rates = [max(json.loads(ran.output)["tokens_per_second"] for ran in side) for side in runs[:2]]
    seconds = [min(ran.seconds for ran in side) for side in runs[2:]]
    memory = [min(ran.mebibytes for ran in side) for side in runs[2:]]
    print("\n| SmolLM2-135M | rival | its figure | dfrun's | ratio |\n| --- | --- | ---: | ---: | ---: |")
    for title, name, (theirs, ours) in [
        ("generation, tokens a second", "llama.cpp", rates),
        ("LoRA epoch, seconds", "PEFT", seconds),
        ("LoRA epoch, peak MiB", "PEFT", memory),
    ]:
        print(f"| {title} | {name} | {theirs:.1f} | {ours:.1f} | {ours / theirs:.2f} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=HERE.parent / "build", help="holds dfrun")
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--rival", choices=RIVALS, help="run only this, in the current folder")
    options = parser.parse_args()
    if options.rival:
        RIVALS[options.rival]()
        return
    dfrun = (options.build / "dfrun").resolve()
    with tempfile.TemporaryDirectory(prefix="dfrun-bench-") as folder:
        os.chdir(folder)
        compare(dfrun, options.rounds)


if __name__ == "__main__":
    main()
