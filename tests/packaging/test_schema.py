"""`dfrun schema`, read by the jsonschema library, against what `dfrun check` says of the same models."""

import json
from collections.abc import Iterator
from typing import Any

import jsonschema
import yaml

from harness import ROOT, Case

BASE = {"inputs": "{x: {shape: [2, 4, 4]}}", "net": "[relu]"}

# Each replaces top-level keys of BASE.
RIGHT = [
    "net: relu",
    "net: {op: flatten}",
    "net: [{op: conv2d, out_channels: 2 * 3, kernel_size: [1, 3], stride: null, bias: 'Off', x-note: 1}]",
    "net: [{op: linear, out_features: 1e1, bias: not false, init: {normal: 0.1}, repeat: 2, if: 1}]",
    "net: [{op: linear, out_features: 1, init: zeros, device: [cpu, 'cpu:1'], name: 7}]",
    "vars: {act: gelu, how: tanh, node: {op: relu}}\nnet: [$act, $node, {op: $act, approximate: $how}]",
    "vars: {recipe: {epochs: 2}, nodes: [relu]}\ntrain: $recipe\nnet: $nodes",
    "blocks: {twice: {args: {n: 2}, net: [{op: relu, repeat: $n}]}}\nnet: [twice, {op: twice, n: 3}]",
    "inputs: {x: {shape: 3, missing: 0, scale: 1/255}, y: {classes: [no, yes, 3]}, x-note: 1}",
    "inputs: {x: {shape: [3, 4, 4], background: none}, y: {shape: [3, 4, 4], background: [0, 9, 255]}}",
    "x-common: &common {lr: 1e-3}\ntrain: {optimizer: {<<: *common, betas: [0.9, 0.95]}, precision: bf16}",
    "data: {train: {csv: a.csv, delimiter: ';'}, eval: {holdout: 0.1}}\ninputs: {x: }",
    "dfrun: 1\nplacement: {devices: 'cpu:0,cpu:1', strategy: data, pin: {relu: cpu}}\noutputs: relu",
]
WRONG = [
    "nets: [relu]",
    "dfrun: 2",
    "net: []",
    "net: [rleu]",
    "net: [relu_grad]",
    "net: [{op: rleu}]",
    "net: [{name: a}]",
    "net: [[relu]]",
    "net: [{op: linear}]",
    "net: [{op: linear, out_features: 2, out_feature: 2}]",
    "net: [{op: linear, out_features: 0}]",
    "net: [{op: linear, out_features: 2.5}]",
    "net: [{op: linear, out_features: many}]",
    "net: [{op: linear, out_features: 2, bias: maybe}]",
    "net: [{op: linear, out_features: 2, init: zeroes}]",
    "net: [{op: linear, out_features: 2, init: {gauss: 1}}]",
    "net: [{op: matmul, in: [x, x], transpose_a: true}]",
    "net: [{op: max_pool2d, kernel_size: [1, 1, 1]}]",
    "net: [{op: gelu, approximate: erf}]",
    "net: [{op: dropout, p: 2}]",
    "net: [{op: relu, repeat: -1}]",
    "blocks: {b: {net: [{op: dropout, rate: 0.1}]}}\nnet: [b]",
    "blocks: {b: {arguments: {}, net: [relu]}}",
    "inputs: {x: [4]}",
    "inputs: {x: {shape: [0]}}",
    "inputs: {x: {shape: [4]}, y: {classes: some}}",
    "inputs: {x: {shape: [4], missing: skip}}",
    "inputs: {x: {shape: [1, 4, 4], background: white}}",
    "inputs: {x: {shape: [1, 4, 4], augment: {vflip: true}}}",
    "data: {train: {synthetic: 4}, eval: {holdout: 1}}",
    "train: {lr: 0.1}",
    "train: {optimizer: adam}",
    "train: {optimizer: {type: rmsprop}}",
    "train: {optimizer: {betas: [0.9]}}",
    "train: {precision: fp16}",
    "placement: {strategy: fastest}",
]


def keys_that_take_anything(schema: dict[str, Any]) -> Iterator[str]:
    for name, value in schema.get("properties", {}).items():
        yield from keys_that_take_anything(value) if value else [name]


class Schema(Case):
    def setUp(self) -> None:
        super().setUp()
        self.schema = json.loads(self.dfrun("schema"))
        self.validator = jsonschema.Draft7Validator(self.schema)

    def judge(self, change: str, status: int) -> list[str]:
        """The validator's complaints, once `check` has given that status."""
        changed = yaml.safe_load(change)
        text = "".join(f"{key}: {value}\n" for key, value in BASE.items() if key not in changed) + change
        (self.folder / "model.yaml").write_text(text)
        self.dfrun("check", "model.yaml", "--no-data", status=status)
        return [error.message for error in self.validator.iter_errors(yaml.safe_load(text))]

    def test_it_is_a_schema(self) -> None:
        jsonschema.Draft7Validator.check_schema(self.schema)

    def test_every_key_has_a_type(self) -> None:
        for schema in (self.schema, *self.schema["definitions"].values()):
            self.assertEqual(list(keys_that_take_anything(schema)), [], "add these to parser/schema.c")

    def test_the_models_that_ship_are_valid(self) -> None:
        paths = [*(ROOT / "configs").rglob("*.yaml"), ROOT / "tests/plans/every_op.yaml"]
        self.assertGreater(len(paths), 10)
        for path in paths:
            with self.subTest(path):
                self.validator.validate(yaml.safe_load(path.read_text()))

    def test_the_models_that_dfrun_writes_are_valid(self) -> None:
        self.write_model()
        self.dfrun("init", "table", "--data", "points.csv", "--to", "table.yaml")
        self.dfrun("init", "images", "--to", "images.yaml")
        self.dfrun("init", "text", "--to", "text.yaml")
        self.dfrun("train", "model.yaml", "--steps", 1, "--out", "run")
        for name in ("table.yaml", "images.yaml", "text.yaml", "run/model.yaml"):
            with self.subTest(name):
                self.validator.validate(yaml.safe_load((self.folder / name).read_text()))

    def test_both_accept_unusual_spellings(self) -> None:
        for change in RIGHT:
            with self.subTest(change):
                self.assertEqual(self.judge(change, status=0), [])

    def test_both_refuse_slips(self) -> None:
        for change in WRONG:
            with self.subTest(change):
                self.assertTrue(self.judge(change, status=2))
