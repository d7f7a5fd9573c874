"""Runs the program that $DFRUN names, as a user would, and compares its numbers with another library's."""

import json
import os
import subprocess
import tempfile
import unittest
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from numpy.typing import ArrayLike, NDArray

HERE = Path(__file__).resolve().parent
CONFIGS = HERE.parent / "configs"
DFRUN = Path(os.environ.get("DFRUN", HERE.parent / "build" / "dfrun")).resolve()


def published_weights(model: str) -> Path:
    """The file as Hugging Face serves it. It is downloaded once, into that library's cache."""
    return Path(hf_hub_download(model, "model.safetensors"))


class Case(unittest.TestCase):
    """Each test has a folder of its own, in which dfrun starts."""

    def setUp(self) -> None:
        folder = tempfile.TemporaryDirectory(prefix="dfrun-interop-")
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)
        self.random = np.random.default_rng(0)

    def dfrun(self, *arguments: object) -> str:
        """Gives standard output, and fails the test unless the status is 0."""
        command = [str(DFRUN), *map(str, arguments)]
        ran = subprocess.run(command, cwd=self.folder, capture_output=True, text=True, check=False)
        self.assertEqual(ran.returncode, 0, f"{' '.join(command)}\n{ran.stderr}")
        return ran.stdout

    def arrays(self, split: str, **inputs: ArrayLike) -> tuple[str, str]:
        """Saves the arrays, and gives the flag that makes them a split."""
        files = {name: f"{split}-{name}.npy" for name in inputs}
        for name, values in inputs.items():
            np.save(self.folder / files[name], values)
        return "--set", f"data.{split}={json.dumps({'arrays': files})}"

    def predict(self, model: Path, weights: Path | str, *flags: object) -> NDArray[np.float32]:
        self.dfrun("predict", model, "--weights", weights, "--to", "predicted.npy", *flags)
        predicted: NDArray[np.float32] = np.load(self.folder / "predicted.npy")
        return predicted

    def training_losses(self, run: str) -> list[float]:
        records = map(json.loads, (self.folder / run / "metrics.jsonl").read_text().splitlines())
        return [record["loss"] for record in records if record["split"] == "train"]

    def assert_close(self, what: str, got: ArrayLike, expected: ArrayLike, tolerance: float) -> None:
        """The tolerance is a share of the largest expected value."""
        self.assertEqual(np.shape(got), np.shape(expected), what)
        share = np.abs(np.asarray(got) - np.asarray(expected)).max() / np.abs(np.asarray(expected)).max()
        print(f"{what}: differs by {share:.1e} of the largest value")
        self.assertLessEqual(share, tolerance, what)
