"""examples/ci/, as docs/ci.md describes it."""

import json
import re
import shutil

import yaml

from harness import DFRUN, ROOT, Case

RECIPE = ROOT / "examples" / "ci"


class Recipe(Case):
    def setUp(self) -> None:
        super().setUp()
        self.environment["PATH"] = f"{DFRUN.parent}:{self.environment['PATH']}"
        self.write_model()

    def change(self, name: str, old: str, new: str) -> None:
        path = self.folder / name
        self.assertIn(old, path.read_text())
        path.write_text(path.read_text().replace(old, new, 1))

    def assert_fails(self, status: int, verdict: str, *conditions: str, **variables: str) -> None:
        ran = self.command(RECIPE / "check-model", "model.yaml", *conditions, status=status, **variables)
        self.assertIn(verdict, ran.stderr.splitlines()[-1])

    def test_the_step_of_the_workflow_passes_twice_in_one_folder(self) -> None:
        steps = yaml.safe_load((RECIPE / "github-actions.yml").read_text())["jobs"]["train"]["steps"]
        (step,) = (step for step in steps if "check-model" in step.get("run", ""))
        shutil.copytree(RECIPE, self.folder / "ci")
        for summary in ("first", "second"):
            self.command("sh", "-ec", step["run"], GITHUB_STEP_SUMMARY=summary, **step["env"])
            self.assertEqual(json.loads((self.folder / summary).read_text())["accuracy"], 1)
        self.assertTrue((self.folder / steps[-1]["with"]["path"] / "weights.safetensors").exists())

    def test_an_endless_run_is_judged_at_the_time_limit(self) -> None:
        self.change("model.yaml", "epochs: 20", "steps: 2000000000")
        self.assert_fails(1, "not well enough", "accuracy>1", MAX_TIME="0.5s")

    def test_every_condition_counts(self) -> None:
        self.assert_fails(1, "not well enough", "accuracy >= 0.9", "loss<0")
        self.assert_fails(1, "not well enough", "loss<0", "accuracy >= 0.9")

    def test_a_wrong_model(self) -> None:
        self.change("model.yaml", "linear", "linaer")
        self.assert_fails(2, "model file", "loss<1")

    def test_bad_data_fails_before_training(self) -> None:
        self.change("points.csv", "2,7,", "two,7,")
        self.assert_fails(3, "data file", "loss<1")
        self.assertFalse((self.folder / "runs").exists())

    def test_a_missing_device(self) -> None:
        self.change("model.yaml", "train: {batch", "placement: {devices: cuda:999}\ntrain: {batch")
        self.assert_fails(4, "this machine", "loss<1")

    def test_divergence(self) -> None:
        self.change("model.yaml", "lr: 0.1", "type: sgd, lr: 1e38, weight_decay: 1")
        self.assert_fails(5, "diverged", "loss<1")

    def test_a_missing_program(self) -> None:
        self.assert_fails(127, "is missing", "loss<1", DFRUN="no-such-dfrun")

    def test_the_page_has_the_statuses_of_the_manual(self) -> None:
        manual = (ROOT / "man/dfrun.1").read_text().split(".Sh EXIT STATUS")[1].split(".Sh")[0]
        page = (ROOT / "docs/ci.md").read_text()
        self.assertEqual(re.findall(r"^\| (\d.*?) \|", page, re.M), re.findall(r"^\.It (.*)", manual, re.M))
