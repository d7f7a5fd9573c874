"""Times the nets of configs/ in dfrun and in PyTorch, in turns, and prints Markdown tables.

Each figure is the lowest of several runs' medians. Leave the machine idle meanwhile.
"""

import argparse
import json
import os
import socket
import subprocess
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

HERE = Path(__file__).resolve().parent
Report = dict[str, Any]

# glibc otherwise returns PyTorch's tensors to the system, and every step pays for the page faults.
KEEP_MEMORY = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(1 << 32)}


class Row(NamedTuple):
    net: str
    batch: int  # for each rank
    steps: int  # of PyTorch; dfrun chooses its own
    layouts: Sequence[Sequence[str]] = ((),)  # PyTorch gets the best of these


LAST = ("--channels-last",)
ROWS = [
    Row("mlp", 128, 400),
    Row("cnn", 128, 40, [LAST]),
    Row("gpt", 16, 30),
    Row("resnet50", 16, 3, [LAST]),
    Row("resnet50", 4, 4, [LAST]),
    Row("resnet50", 1, 10, [LAST, ()]),
]


def run(command: Sequence[object], environment: dict[str, str] | None = None) -> Report:
    words = [str(word) for word in command]
    done = subprocess.run(words, env=os.environ | (environment or {}), capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{' '.join(words)} failed:\n{done.stderr}")
    report: Report = json.loads(done.stdout.splitlines()[-1])
    return report


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as server:
        return int(server.getsockname()[1])


def fastest(reports: Sequence[Report]) -> Report:
    return min(reports, key=lambda report: float(report["step_ms"]))


def time_torch(row: Row, ranks: int, keeps_memory: bool = True) -> Report:
    launcher = ["-m", "torch.distributed.run", "--nproc-per-node", ranks, "--master-addr", "127.0.0.1"]
    command = [sys.executable, *([*launcher, "--master-port", free_port()] if ranks > 1 else [])]
    command += [HERE / "torch_bench.py", row.net, "--device", "cpu", "--context", 64]
    command += ["--batch-size", row.batch, "--steps", row.steps]
    threads = max(len(os.sched_getaffinity(0)) // ranks, 1)
    environment = {"OMP_NUM_THREADS": str(threads), "GLOO_SOCKET_IFNAME": "lo"}
    environment |= KEEP_MEMORY if keeps_memory else {}
    return fastest([run([*command, *layout], environment) for layout in row.layouts])


class Comparison:
    def __init__(self, build: Path, rounds: int) -> None:
        self.build, self.rounds = build, rounds

    def dfrun(self, command: str, net: str, *flags: object) -> Report:
        return run([self.build / "dfrun", command, HERE.parent / "configs" / f"{net}.yaml", "--json", *flags])

    def in_turns(self, *timers: Callable[[], Report]) -> list[Report]:
        rounds = [[timer() for timer in timers] for _ in range(self.rounds)]
        return [fastest(reports) for reports in zip(*rounds, strict=True)]

    def against_torch(self, row: Row, ranks: int, peak: float) -> None:
        """DistributedDataParallel leaves each rank its own batch statistics, so dfrun does too."""
        flags = ["--batch-size", row.batch * ranks, "--ranks", ranks, "--strategy", "data"]
        flags += ["--set", "train.sync_batch_norm=false"]
        ours, theirs = self.in_turns(
            lambda: self.dfrun("bench", row.net, *flags), lambda: time_torch(row, ranks)
        )
        flops = sum(
            device["flops"] for device in self.dfrun("check", row.net, "--no-data", *flags)["devices"]
        )
        print(
            f"| {row.net} | {row.batch} | {ranks} | {theirs['step_ms']:.2f} | {ours['step_ms']:.2f} "
            f"| {theirs['step_ms'] / ours['step_ms']:.2f} | {flops / (ours['step_ms'] / 1e3) / peak:.0%} |",
            flush=True,
        )

    def against_itself(self, title: str, net: str, usual: str, changed: str) -> None:
        before, after = self.in_turns(
            lambda: self.dfrun("bench", net, *usual.split()),
            lambda: self.dfrun("bench", net, *changed.split()),
        )
        ratio = before["step_ms"] / after["step_ms"]
        print(f"| {title} | {before['step_ms']:.1f} | {after['step_ms']:.1f} | {ratio:.2f} |", flush=True)

    def print_changes(self) -> None:
        print("\n| change | before, ms | after, ms | speed |\n| --- | ---: | ---: | ---: |")
        alone, bf16 = "--threads 1 --devices cpu:0", "--set train.precision=bf16"
        both = "--devices cpu:0,cpu:1 --strategy data --threads 2"
        self.against_itself("cnn: one core, then data parallel on two", "cnn", alone, both)
        self.against_itself(
            "branches: one core, then one on each", "branches", f"{alone} --place *=cpu:0", "--threads 2"
        )
        self.against_itself("pipeline: one core, then two stages", "pipeline", alone, "--threads 2")
        self.against_itself(
            "resnet50, batch 16: fp32, then bf16", "resnet50", "--batch-size 16", f"--batch-size 16 {bf16}"
        )
        self.against_itself("gpt: fp32, then bf16", "gpt", "", bf16)
        spread = "--batch-size 16 --ranks 2 --strategy data"
        title = "resnet50, two ranks of 8: own batch statistics, then shared"
        self.against_itself(title, "resnet50", f"{spread} --set train.sync_batch_norm=false", spread)

    def print_footprint(self) -> None:
        ours = self.dfrun("bench", "resnet50", "--batch-size", 16, "--steps", 1)["peak_bytes"] / 2**20
        theirs = time_torch(Row("resnet50", 16, 1, [LAST]), 1, keeps_memory=False)["peak_bytes"] / 2**20
        print(f"\nresnet50, batch 16, peak memory: {ours:.0f} MiB; PyTorch {theirs:.0f} MiB")
        print(
            f"mlp, first step done after {self.dfrun('bench', 'mlp', '--steps', 1)['first_step_ms']:.0f} ms"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--build", type=Path, default=HERE.parent / "build", help="holds dfrun and bench-peak"
    )
    parser.add_argument("--rounds", type=int, default=2)
    options = parser.parse_args()
    comparison = Comparison(options.build, options.rounds)
    peak = run([options.build / "bench-peak"])["flops_per_second"]
    print(f"peak of fp32 multiply-adds on all cores: {peak / 1e9:.0f} GFLOP/s\n")
    print("| net | batch a rank | ranks | PyTorch, ms | dfrun, ms | speed | of the peak |")
    print("| --- | ---: | ---: | ---: | ---: | ---: | ---: |")
    for ranks in 1, 2:
        for row in ROWS:
            comparison.against_torch(row, ranks, peak)
    comparison.print_changes()
    comparison.print_footprint()


if __name__ == "__main__":
    main()
