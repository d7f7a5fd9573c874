"""Times whole runs, to see what reading real data and saving checkpoints cost, and prints a Markdown table.

A step's time is the difference between a long run and a short one, which leaves out starting and ending.
Leave the machine idle meanwhile.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parent.parent
NEVER = 10**9


class Race(NamedTuple):
    title: str
    model: Path
    lengths: tuple[int, int]  # in steps
    usual: Sequence[str]  # a command and its flags
    changed: Sequence[str]


def training(*settings: str) -> list[str]:
    return ["train", *(f"--set={setting}" for setting in (f"train.eval_every={NEVER}", *settings))]


def reading(model: Path, lengths: tuple[int, int]) -> Race:
    return Race(
        f"{model.stem}: `bench`, then `train` on Fashion-MNIST", model, lengths, ["bench"], training()
    )


def saving(batch: int) -> Race:
    common = [
        "data.train={synthetic: 4096}",
        "data.eval={synthetic: 4}",
        f"train.batch_size={batch}",
        "train.optimizer.lr=1e-4",
    ]
    return Race(
        f"resnet50, batch {batch}: no checkpoints, then one every 10 steps",
        ROOT / "configs/resnet50.yaml",
        (1, 21),
        training(*common, f"train.checkpoint_every={NEVER}"),
        training(*common, "train.checkpoint_every=10"),
    )


def seconds_for(dfrun: Path, model: Path, words: Sequence[str], steps: int) -> float:
    with tempfile.TemporaryDirectory(dir=dfrun.parent) as folder:  # which, unlike /tmp, is on a disk
        length = (
            ["--steps", str(steps)] if words[0] == "bench" else ["--stop-after", str(steps), "--out", folder]
        )
        began = time.monotonic()
        done = subprocess.run([dfrun, words[0], model, *words[1:], *length], capture_output=True, text=True)
        if done.returncode:
            sys.exit(done.stderr)
        return time.monotonic() - began


def run_race(dfrun: Path, race: Race, rounds: int) -> None:
    runs = [(words, steps) for steps in race.lengths for words in (race.usual, race.changed)]
    times = [[seconds_for(dfrun, race.model, *run) for run in runs] for _ in range(rounds)]
    least = [min(column) for column in zip(*times, strict=True)]
    before, after = (1e3 * (least[k + 2] - least[k]) / (race.lengths[1] - race.lengths[0]) for k in (0, 1))
    print(f"| {race.title} | {before:.2f} | {after:.2f} | {before / after:.2f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=ROOT / "build", help="holds dfrun")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    print("| change | before, ms | after, ms | speed |\n| --- | ---: | ---: | ---: |")
    for race in (
        reading(ROOT / "configs/mlp.yaml", (200, 1700)),
        reading(ROOT / "configs/cnn.yaml", (10, 110)),
        saving(16),
    ):
        run_race(options.build / "dfrun", race, options.rounds)


if __name__ == "__main__":
    main()
