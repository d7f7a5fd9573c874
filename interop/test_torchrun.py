"""dfrun under PyTorch's real launcher."""

import os
import re
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

from harness import DFRUN, HERE, Case

TRAIN = ("train", HERE.parent / "examples" / "cluster" / "model.yaml", "--threads", 1)
ENDLESS = (*TRAIN, "--steps", "1e9", "--set", "train.checkpoint_every=50")
PATIENCE_SECONDS = 120


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


class Torchrun(Case):
    def start(self, name: str, flags: str, *arguments: object) -> subprocess.Popen[bytes]:
        """All that it and its ranks print goes to the file `name`."""
        command = [
            sys.executable,
            "-m",
            "torch.distributed.run",
            *flags.split(),
            "--no-python",
            DFRUN,
            *arguments,
        ]
        with (self.folder / name).open("wb") as log:
            agent = subprocess.Popen(
                list(map(str, command)),
                cwd=self.folder,
                env={**os.environ, "DFRUN_TOKEN": self.folder.name},
                stdout=log,
                stderr=log,
            )
        self.addCleanup(agent.wait)
        self.addCleanup(agent.terminate)
        return agent

    def log(self, name: str) -> str:
        return (self.folder / name).read_text()

    def await_log(self, agent: subprocess.Popen[bytes], name: str, pattern: str) -> None:
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not re.search(pattern, self.log(name), re.DOTALL):
            self.assertTrue(agent.poll() is None and time.monotonic() < deadline, self.log(name))
            time.sleep(0.05)

    def assert_same_weights(self, run: str, other: str) -> None:
        weights = [(self.folder / name / "weights.safetensors").read_bytes() for name in (run, other)]
        self.assertTrue(weights[0] == weights[1], f"the weights of {run} and {other} differ")

    def test_one_machine_gives_the_bits_of_local_ranks(self) -> None:
        agent = self.start(
            "log", f"--nproc-per-node 3 --master-port {free_port()}", *TRAIN, "--out", "launched"
        )
        self.assertEqual(agent.wait(PATIENCE_SECONDS), 0, self.log("log"))
        self.assertEqual(self.log("log").count("training on"), 1)
        self.dfrun(*TRAIN, "--ranks", 3, "--out", "local")
        self.assert_same_weights("launched", "local")

    def test_two_agents_meet_beside_the_port_that_torchrun_keeps(self) -> None:
        flags = f"--nnodes 2 --nproc-per-node 2 --master-addr 127.0.0.1 --master-port {free_port()}"
        agents = [
            self.start(f"log{k}", f"{flags} --node-rank {k}", *TRAIN, "--out", "launched") for k in (0, 1)
        ]
        for k, agent in enumerate(agents):
            self.assertEqual(agent.wait(PATIENCE_SECONDS), 0, self.log(f"log{k}"))
        self.assertNotIn("training on", self.log("log1"))
        self.dfrun(*TRAIN, "--ranks", 4, "--out", "local")
        self.assert_same_weights("launched", "local")

    def test_a_restart_after_a_killed_rank_resumes_and_sigterm_saves(self) -> None:
        flags = f"--nproc-per-node 2 --max-restarts 1 --master-port {free_port()}"
        agent = self.start("log", flags, *ENDLESS, "--out", "launched", "--resume")
        self.await_log(agent, "log", "epoch 1/.* eval loss")
        ranks = Path(f"/proc/{agent.pid}/task/{agent.pid}/children").read_text().split()
        os.kill(int(ranks[-1]), signal.SIGKILL)
        self.await_log(agent, "log", "resuming launched after step.* eval loss")
        agent.terminate()
        self.assertNotEqual(agent.wait(PATIENCE_SECONDS), 0)
        step = re.findall(r"stopped by SIGTERM after step (\d+)", self.log("log"))[-1]
        self.dfrun(*ENDLESS, "--ranks", 2, "--stop-after", step, "--out", "local")
        self.assert_same_weights("launched", "local")
