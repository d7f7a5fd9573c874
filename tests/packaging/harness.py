"""Runs the program that $DFRUN names, and other commands, in a folder of the test's own."""

import os
import subprocess
import tempfile
import unittest
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
DFRUN = Path(os.environ.get("DFRUN", ROOT / "build" / "dfrun")).resolve()
PATIENCE_SECONDS = 120

TABLE_MODEL = """
inputs: {x: {columns: [a, b]}, side: {classes: auto}}
data: {train: {csv: points.csv}, eval: {holdout: 0.25}}
net:
  - {op: linear, name: logits, out_features: 2}
  - {op: cross_entropy, in: [logits, side]}
  - {op: accuracy, in: [logits, side]}
train: {batch_size: 8, epochs: 20, optimizer: {lr: 0.1}}
"""


class Case(unittest.TestCase):
    def setUp(self) -> None:
        folder = tempfile.TemporaryDirectory(prefix="dfrun-packaging-")
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name).resolve()
        self.environment = {"PATH": os.environ["PATH"], "HOME": str(self.folder), "LC_ALL": "C.UTF-8"}

    def command(self, *words: object, status: int = 0, **variables: str) -> subprocess.CompletedProcess[str]:
        """Fails the test unless it ends with that status."""
        ran = subprocess.run(
            [str(word) for word in words],
            cwd=self.folder,
            env=self.environment | variables,
            capture_output=True,
            text=True,
            timeout=PATIENCE_SECONDS,
            check=False,
        )
        self.assertEqual(ran.returncode, status, f"{ran.args}\n{ran.stdout}{ran.stderr}")
        return ran

    def dfrun(self, *arguments: object, status: int = 0) -> str:
        return self.command(DFRUN, *arguments, status=status).stdout

    def make(self, *arguments: str, status: int = 0) -> subprocess.CompletedProcess[str]:
        """With the program as it is built already."""
        return self.command(
            "make", "-s", "-C", ROOT, "--old-file=all", f"BUILD={DFRUN.parent}", *arguments, status=status
        )

    def write_model(self) -> None:
        """model.yaml, which learns points.csv in a moment."""
        rows = [f"{a},{b},{'right' if a > 0 else 'left'}\n" for a in (-2, -1, 1, 2) for b in range(-8, 8)]
        (self.folder / "points.csv").write_text("a,b,side\n" + "".join(rows))
        (self.folder / "model.yaml").write_text(TABLE_MODEL)

    def assert_installation_works(self, prefix: Path) -> None:
        """It has every plugin that was built, takes no part from elsewhere, and trains on two ranks."""
        program = prefix / "bin" / "dfrun"
        version = self.command(program, "--version").stdout
        parts = dict(line.split(maxsplit=1) for line in version.splitlines())
        self.assertRegex(parts["cpu"], r"^oneDNN \d+\.\d+")
        self.assertRegex(parts["links"], r"^nng \d+\.\d+")
        for plugin in DFRUN.parent.glob("libdfrun-*.so"):
            name = plugin.stem.removeprefix("libdfrun-")
            self.assertEqual(Path(parts[name]), prefix / "lib" / "dfrun" / plugin.name)
        self.assertEqual(Path(parts["examples"]), prefix / "share" / "dfrun" / "configs")
        self.assertIn(parts["examples"], self.command(program, "--help").stdout)

        # This example includes blocks by their name.
        example = Path(parts["examples"], "gpt.yaml")
        made_up = ("--set=data.train={synthetic: 4}", "--set=data.eval={synthetic: 2}", "--batch-size=2")
        self.command(
            program, "train", example, "--steps", 2, "--ranks=2", "--strategy=data", "--out", "run", *made_up
        )
        self.assertTrue((self.folder / "run" / "weights.safetensors").exists())
