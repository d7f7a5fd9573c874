"""Exports pass ONNX's checker, and onnxruntime agrees with `dfrun predict`."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from numpy.typing import ArrayLike, NDArray

from harness import HERE, Case

EVERY_OP = HERE / "every_op.yaml"

TABLE_MODEL = """
inputs:
  sizes: {columns: [height, weight], standardize: true, missing: mean}
  colour: {classes: auto, unknown: true}
  price: {transform: log1p, standardize: true}
data: {train: {csv: table.csv}, eval: {csv: table.csv}}
net:
  - {op: embedding, in: colour, embedding_dim: 2}
  - {op: concat, in: [sizes, embedding]}
  - {op: linear, name: estimate, out_features: 1}
  - {op: mse_loss, in: [estimate, price]}
train: {batch_size: 2, epochs: 5}
"""
TABLE = "height,weight,colour,price\n150,50,red,10\n180,,blue,200\n165,70,red,35\n,90,green,900\n"

# Formulas and layers, with what they give in doubles.
FUNCTIONS: dict[str, Callable[[NDArray[np.float64]], NDArray[Any]]] = {
    "formula, value: expm1(x)": np.expm1,
    "formula, value: log1p(x)": np.log1p,
    "formula, value: softplus(x)": lambda x: np.logaddexp(x, 0),
    "formula, value: x % 0.75": lambda x: x % 0.75,
    "formula, value: x % -2": lambda x: x % -2,
    "formula, value: sqrt(x) if x > 0 else 1": lambda x: np.where(x > 0, np.sqrt(x), 1),
    "formula, value: 1 if x else 2": lambda x: np.where(x != 0, 1, 2),
    "formula, value: 'min(x, 1) + max(-1, x)'": lambda x: np.minimum(x, 1) + np.maximum(-1, x),
    "formula, value: sign(x)": np.sign,
    "relu, in: x": lambda x: np.maximum(x, 0),
    "relu6, in: x": lambda x: np.clip(x, 0, 6),
    "softplus, in: x": lambda x: np.logaddexp(x, 0),
    "max, in: x, dim: 1": lambda x: x.max(1),
    "min, in: x, dim: 1": lambda x: x.min(1),
}
EXTREMES = [[0, 1e-10, -1e-10], [3e-5, -3e-5, 0.5], [-1, 7, -30], [80, 1e30, -200], [1, np.nan, np.inf]]


class Export(Case):
    def export(self, model: Path, *flags: object) -> onnxruntime.InferenceSession:
        self.dfrun("export", model, "--weights=run", "--to=net.onnx", *flags)
        onnx.checker.check_model(self.folder / "net.onnx", full_check=True)
        return onnxruntime.InferenceSession(self.folder / "net.onnx")

    def every_input(self, rows: int) -> dict[str, ArrayLike]:
        return {
            "image": self.random.random((rows, 2, 7, 8), np.float32),
            "amounts": self.random.random((rows, 3), np.float32),
            "level": self.random.random(rows, np.float32),
            "words": self.random.integers(0, 11, (rows, 2, 3)),
            "segments": self.random.integers(0, 3, (rows, 5)),
        }

    def test_every_op_at_any_batch_size(self) -> None:
        self.dfrun("train", EVERY_OP, "--out=run")
        session = self.export(EVERY_OP)
        self.assertLessEqual({"logits", "formulas", "resized"}, {port.name for port in session.get_outputs()})
        for rows in (1, 13):
            raw = self.every_input(rows)
            data = self.arrays("eval", **raw)
            for output, served in zip(session.get_outputs(), session.run(None, raw), strict=True):
                expected = self.predict(EVERY_OP, "run", "--output", output.name, *data)
                self.assert_close(f"every op, '{output.name}' at batch size {rows}", served, expected, 1e-4)
        names = json.loads(session.get_modelmeta().custom_metadata_map["class_names"])
        self.assertEqual(names, ["cat", "dog", 'naïve, "quoted"'])

    def test_every_op_in_the_operator_set_for_strings(self) -> None:
        """A list of labels raises the set, under which the net must compute the same."""
        model = self.folder / "model.yaml"
        text = EVERY_OP.read_text().replace("inputs:\n", "inputs:\n  tags: {labels: [a, b]}\n", 1)
        head = "  - {op: linear, name: tagged, in: amounts, out_features: 2}\n"
        head += "  - {op: bce_with_logits, name: tags_loss, in: [tagged, tags]}\n"
        model.write_text(text.replace("\nnet:\n", "\nnet:\n" + head, 1))
        self.dfrun("train", model, "--out=run")
        bare = self.export(model)
        names = [port.name for port in bare.get_outputs() if port.name != "logits"]
        session = self.export(model, "--ports=columns", *(f"--output={name}" for name in (*names, "tagged")))
        self.assertEqual(onnx.load(self.folder / "net.onnx").opset_import[0].version, 20)
        raw = self.every_input(5)
        for name, served, expected in zip(names, session.run(names, raw), bare.run(names, raw), strict=True):
            np.testing.assert_allclose(served, expected, 1e-5, 1e-6, err_msg=name)

    def test_formulas_keep_their_digits_and_their_nans(self) -> None:
        model = self.folder / "model.yaml"
        layers = "".join(f"  - {{op: {node}, name: f{k}}}\n" for k, node in enumerate(FUNCTIONS))
        model.write_text(
            "inputs: {x: {shape: [3]}}\ndata: {train: {synthetic: 32}}\nnet:\n"
            f"{layers}  - {{op: linear, in: x, out_features: 3}}\n  - {{op: mse_loss, in: [linear, x]}}\n"
        )
        self.dfrun("train", model, "--out=run")
        session = self.export(model, *(f"--output=f{k}" for k in range(len(FUNCTIONS))))
        x = np.array(EXTREMES, np.float32)
        for (node, function), served in zip(FUNCTIONS.items(), session.run(None, {"x": x}), strict=True):
            with self.subTest(node), np.errstate(all="ignore"):
                expected = function(x.astype(np.float64)).astype(np.float32)
                np.testing.assert_allclose(served, expected, rtol=1e-6)

    def test_an_input_can_be_an_output(self) -> None:
        self.dfrun("train", EVERY_OP, "--out=run")
        session = self.export(EVERY_OP, "--output=level")
        (fed,) = session.run(None, {"level": np.array([2, 3], np.float32)})
        self.assertEqual(fed.tolist(), [1.5, 2.5])

    def test_the_metadata_suffices_to_serve_a_table_as_tensors(self) -> None:
        model = self.folder / "model.yaml"
        model.write_text(TABLE_MODEL)
        (self.folder / "table.csv").write_text(TABLE)
        self.dfrun("train", model, "--out=run")
        session = self.export(model, "--ports=tensors")
        metadata = session.get_modelmeta().custom_metadata_map
        inputs = json.loads(metadata["dfrun.inputs"])
        self.assertEqual(inputs["sizes"]["columns"], ["height", "weight"])

        colours = [inputs["colour"]["class_names"].index(name) for name in ("red", "blue", "red", "green")]
        sizes = np.array([[150, 50], [180, np.nan], [165, 70], [np.nan, 90]], np.float32)
        (served,) = session.run(None, {"sizes": sizes, "colour": np.array(colours)})
        target = inputs[json.loads(metadata["dfrun.targets"])["estimate"]]
        prices = np.expm1((served[:, 0] * target["std"] + target["mean"]) / target["scale"])
        rows = self.dfrun("predict", model, "--weights=run").splitlines()[1:]
        self.assert_close("a table's prices", prices, [float(row) for row in rows], 1e-4)
