"""An export that is fed a table's cells gives what `dfrun predict` writes for that table."""

import csv
import io
import json
import re
import shutil
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime, timedelta
from typing import Any

import numpy as np
import onnx
import onnxruntime
from numpy.typing import NDArray
from PIL import Image

from harness import HERE, Case

Table = Mapping[str, Sequence[object]]
onnxruntime.set_default_logger_severity(4)

DOCS = HERE.parent / "docs"
NAMES = ["red", "New York", "Café", "Straße", "Co", "CO", "7", "a.b (c)", "東京"]
SPELLINGS = [
    "RED",
    " new   york ",
    "CAFE\u0301",
    "STRASSE",
    "cO",
    "7.0",
    "07",
    "axb (c)",
    "A.B (C)",
    "",
    "NA",
    "?",
]
TEXTS = ["Don't STOP, naïve Straße!", "東京タワー 한국어 ok", "ｆｕｌｌ ½ ❤️👍 co\xadop", "", "a " * 20]
MARKS = re.findall(r"`(.+?)`", re.findall(r"^\| missing \|.*", (DOCS / "data.md").read_text(), re.M)[0])
PARTS = ["time", "time_of_day", "time_of_year", "hour", "weekday", "day", "month"]


def documented_word_classes() -> Callable[[str, int, object], list[int]]:
    """The function that users copy."""
    blocks = re.findall(r"```python\n(.*?)```", (DOCS / "onnx.md").read_text(), re.DOTALL)
    scope: dict[str, Any] = {}
    exec(next(block for block in blocks if "def word_classes" in block), scope)
    function: Callable[[str, int, object], list[int]] = scope["word_classes"]
    return function


class Columns(Case):
    def save(self, name: str, table: Table) -> None:
        with (self.folder / name).open("w", newline="") as file:
            csv.writer(file).writerows([table, *zip(*table.values(), strict=True)])

    def train(self, table: Table, inputs: str, net: str, rest: str = "", source: str = "") -> None:
        self.save("train.csv", table)
        (self.folder / "model.yaml").write_text(
            f"inputs: {{{inputs}}}\ndata: {{train: {{csv: train.csv{source}}}}}\nnet: [{net}]\n{rest}\n"
            "train: {batch_size: 4, steps: 40, optimizer: {type: adam, lr: 0.03}}\n"
        )
        self.dfrun("train", "model.yaml", "--out=run")

    def export(self, *flags: str) -> onnxruntime.InferenceSession:
        self.dfrun("export", "run", "--to=net.onnx", *flags)
        onnx.checker.check_model(self.folder / "net.onnx", full_check=True)
        return onnxruntime.InferenceSession(self.folder / "net.onnx")

    def serve(self, session: onnxruntime.InferenceSession, table: Table, **tensors: object) -> dict[str, Any]:
        inputs = json.loads(session.get_modelmeta().custom_metadata_map["dfrun.inputs"])
        for port in session.get_inputs():
            if port.type == "tensor(string)":
                tensors[port.name] = np.array(table[port.name], str).astype(object)
            elif port.type == "tensor(double)":
                cells = np.array(table[port.name], object)
                tensors[port.name] = np.where(cells == "", np.nan, cells).astype(float)
            elif port.name not in tensors:
                hashed, about = documented_word_classes(), inputs[port.name]
                texts = table[about.get("columns", [port.name])[0]]
                tensors[port.name] = [hashed(str(text), port.shape[1], about) for text in texts]
        names = [port.name for port in session.get_outputs()]
        return dict(zip(names, session.run(None, tensors), strict=True))

    def predicted(self, table: Table, *flags: str) -> dict[str, list[str]]:
        self.save("new.csv", table)
        header, *rows = csv.reader(io.StringIO(self.dfrun("predict", "run", "--data=new.csv", *flags)))
        return {name: [row[k] for row in rows] for k, name in enumerate(header)}

    def assert_cells(self, served: NDArray[Any], cells: Sequence[Any], tolerance: float = 2e-5) -> None:
        if served.dtype == object:
            self.assertEqual(served.tolist(), cells)
            return
        expected = np.where(np.array(cells) == "", "nan", cells).astype(float).reshape(served.shape)
        np.testing.assert_allclose(served, expected, 0, tolerance * np.nanmax(np.abs(expected)))

    def assert_agrees(self, table: Table, **tensors: object) -> dict[str, Any]:
        served, written = self.serve(self.export(), table, **tensors), self.predicted(table)
        for name, values in served.items():
            start = name.removesuffix("robabilities") + "_"
            shares = [cells for column, cells in written.items() if column.startswith(start)]
            self.assert_cells(values, written.get(name) or np.transpose(shares).tolist())
        return served

    def assert_same_inputs(self, table: Table, *inputs: str) -> None:
        """Compares what the net is fed, in which no error can hide behind a small weight."""
        served = self.serve(self.export(*(f"--output={name}" for name in inputs)), table)
        for name, values in zip(inputs, served.values(), strict=True):
            with self.subTest(name):
                written = self.predicted({**table, "row": range(len(values))}, f"--output={name}")
                self.assert_cells(values, np.transpose(list(written.values())).tolist(), 5e-7)

    def assert_refused(self, table: Table, reason: str, *flags: str) -> None:
        with self.subTest(table), self.assertRaisesRegex(Exception, reason):
            self.serve(self.export(*flags), table)

    def train_on_x(self, table: Table, inputs: str, *learned: str) -> None:
        """For tests of inputs alone. Only those that the net reads learn their statistics."""
        rows = len(next(iter(table.values())))
        net = "".join(f"{{op: reshape, name: flat_{name}, in: {name}, shape: [-1]}}, " for name in learned)
        net += f"{{op: concat, in: [x, x{''.join(f', flat_{name}' for name in learned)}]}}, "
        net += "{op: linear, out_features: 1}, {op: l1_loss, in: [linear, x]}"
        self.train({**table, "x": range(rows)}, f"x: {{shape: [1], standardize: true}}, {inputs}", net)

    def test_numbers(self) -> None:
        def draw(rows: int, spread: float) -> Table:
            normal = self.random.normal(0, spread, (4, rows))
            return {
                "tied": ["" if k % 7 == 0 else round(a) for k, a in enumerate(normal[0])],
                "skewed": ["" if k % 5 == 0 else round(np.exp(a), 4) for k, a in enumerate(normal[1])],
                "flat": [3] * rows,
                "stamp": (1.7 * 10**9 + 100 * normal[2]).round(1).tolist(),
                "latitude": (59.9 + normal[3] / 1000).round(6).tolist(),
            }

        inputs = {
            "ranks": "columns: [tied, skewed, flat, latitude], transform: quantile, missing: mean",
            "held": "columns: [tied, skewed], clamp: true, standardize: true, missing: -2",
            "logs": "column: skewed, transform: log1p, clamp: true, scale: 3, mean: 1, missing: mean",
            "large": "column: stamp, standardize: true",
            "large_rank": "column: stamp, transform: quantile, standardize: true",
            "gaps": "columns: [tied, skewed], as: missing",
        }
        written_inputs = ", ".join(f"{name}: {{{keys}}}" for name, keys in inputs.items())
        self.train_on_x(draw(900, 1), written_inputs, *inputs)
        self.assert_same_inputs(draw(300, 3), *inputs)
        ports = self.export("--output=ranks", "--output=held", "--output=gaps").get_inputs()
        self.assertEqual([port.name for port in ports], ["tied", "skewed", "flat", "latitude"])
        self.assert_refused({"stamp": [1, ""]}, "column 'stamp' has an empty cell", "--output=large")
        self.assert_refused({"stamp": [np.inf]}, "infinite", "--output=large")
        self.assert_refused({"skewed": [-1]}, "above -1", "--output=logs")

        raw = np.array([[-9, 0.5], [np.nan, 900]], np.float32)
        (served,) = self.export("--output=held", "--ports=tensors").run(None, {"held": raw})
        written = self.predicted({"tied": [-9, ""], "skewed": [0.5, 900]}, "--output=held")
        self.assert_cells(served, np.transpose(list(written.values())).tolist())

    def test_ranks_beside_a_number_that_no_float_holds(self) -> None:
        table: Table = {"budget": [5] * 40 + [2e9] + [7] * 40, "rate": [0.1, 0.1, 0.7] * 27}
        self.train_on_x(table, "ranks: {columns: [budget, rate], transform: quantile}", "ranks")
        self.assert_same_inputs(table, "ranks")

    def test_names(self) -> None:
        rows = 5000
        self.train_on_x(
            {
                "name": [NAMES[k % len(NAMES)] for k in range(rows)],
                "shop": [f"Shop number {k}" for k in range(rows)],
                "region": ["EU", "NA"] * (rows // 2),
                "code": [1, 2] * (rows // 2),
            },
            "open: {column: name, classes: auto, unknown: true, missing: unknown}, shop: {classes: auto}, "
            "closed: {column: name, classes: auto}, gap: {column: name, as: missing}, "
            "region: {classes: auto}, listed: {column: region, classes: [eu, na], missing: unknown}, "
            "code: {classes: auto}, amount: {column: code}",
        )
        self.assert_same_inputs({"name": [*NAMES, *SPELLINGS, *MARKS, "Nan", "new"]}, "open", "gap")
        self.assert_same_inputs({"shop": [f"SHOP  Number {k}" for k in range(0, rows, 7)]}, "shop")
        self.assert_same_inputs({"region": ["NA", "eu"], "code": ["2.0", "1"]}, "region", "code", "amount")
        self.assert_same_inputs({"region": ["NA", "EU", "N/A", ""]}, "listed")
        for name in ("new", "cO"):
            self.assert_refused({"name": ["red", name]}, "not among its classes", "--output=closed")
        self.assert_refused({"name": ["red", "NA"]}, "empty cell", "--output=closed")
        self.assert_same_inputs({"code": ["TRUE", "false", "-.5e1"]}, "amount")
        self.assert_refused({"code": ["1,5"]}, "no plain number", "--output=amount")

    def test_class_numbers(self) -> None:
        self.train_on_x(
            {"n": [0, 1, 2, 1]}, "n: {classes: 3}, open: {column: n, classes: 3, missing: unknown}"
        )
        self.assert_same_inputs({"n": [2, 0, "", 9, -1, 0.5]}, "open")
        for number in (-1, 3, 0.5):
            self.assert_refused({"n": [number]}, "no class number from 0 to 2", "--output=n")

    def test_dates(self) -> None:
        rules = ["mean"] * 3 + ["unknown"] * 4
        inputs = (f"{p}: {{column: t, as: {p}, missing: {r}}}" for p, r in zip(PARTS, rules, strict=True))
        self.train_on_x(
            {"t": [f"{day}.03.2024 10:00" for day in range(13, 21)]}, ", ".join(inputs), *PARTS[:3]
        )
        moments = [
            datetime(1890, 1, 1) + timedelta(seconds=int(s)) for s in self.random.integers(0, 7 * 10**9, 2000)
        ]
        days = [datetime(year, 1, 1) + timedelta(k) for year in (1900, 2000, 2023) for k in range(-2, 368)]
        zones = ["Z", "+01:00", "-09:30", "+14"]
        for times in (
            [moment.isoformat("T "[k % 2]) for k, moment in enumerate(moments)],
            [moment.isoformat() + ".25" + zones[k % 4] for k, moment in enumerate(moments)],
            [day.date().isoformat() for day in days] + ["", "NaT"],
            ["2024-02", "1999-12"],
            ["2024", "1999"],
        ):
            self.assert_same_inputs({"t": times}, *PARTS)
        described = json.loads(
            self.export("--output=time").get_modelmeta().custom_metadata_map["dfrun.inputs"]
        )
        self.assertEqual([described[part]["as"] for part in PARTS], PARTS)
        self.assert_same_inputs({"t": ["9:05", "23:59:59", ""]}, "hour", "time_of_day")
        for cell in ("03/04/2024", "2024-13-01", "2024-01-01T25:00", "1700000000"):
            self.assert_refused({"t": [cell]}, "no ISO 8601 time", "--output=time")
        self.assert_refused({"t": ["2023-02-29"]}, "a day that its month lacks", "--output=time")
        self.assert_refused({"t": ["14:30"]}, "a time without a date", "--output=weekday")

    def test_time_zones(self) -> None:
        inputs = ", ".join(f"{part}: {{column: t, as: {part}}}" for part in PARTS)
        zones = ["Z", "+01:00", "+02:00", "+03:00", "-09:30"]
        for trained in (["Z"], ["+01:00"], ["+02:00"], ["+01:00", "+02:00"]):
            shutil.rmtree(self.folder / "run", ignore_errors=True)
            self.train_on_x({"t": [f"2024-03-13T10:00{zone}" for zone in 4 * trained]}, inputs, *PARTS[:3])
            self.assert_same_inputs({"t": [f"2024-12-31T23:30{zone}" for zone in zones]}, *PARTS)
            self.assert_same_inputs({"t": ["2024-12-31T23:30"]}, "hour")

    def test_words(self) -> None:
        self.train_on_x({"note": TEXTS}, "note: {as: words, shape: [8], classes: 4096}")
        self.assert_same_inputs({"note": [*TEXTS, *MARKS, " n/a ", "nan", "NULL", "Nan", "#NA"]}, "note")

    def test_each_kind_of_target_and_dropped_rows(self) -> None:
        x = self.random.normal(size=64)
        table = {
            "x": x.tolist(),
            "size": np.exp(x).tolist(),
            "count": (3 * x).round().tolist(),
            "kind": [NAMES[int(a > 0) + int(a > 1)] for a in x],
            "sign": ["yes" if a > 0 else "no" for a in x],
            "tags": [";".join(["big"] * int(a > 0) + ["not small"] * int(a > -1)) for a in x],
        }
        heads = {
            "logged": ("column: size, transform: log1p, standardize: true", 1, "mse_loss"),
            "ranked": ("columns: [size, count], transform: quantile", 2, "l1_loss"),
            "kind": ("classes: auto", 3, "cross_entropy"),
            "sign": ("classes: auto", 1, "bce_with_logits"),
            "tags": ("labels: [big, not small]", 2, "bce_with_logits"),
        }
        self.train(
            table,
            "x: {shape: [1], missing: drop}, " + ", ".join(f"{n}: {{{h[0]}}}" for n, h in heads.items()),
            ", ".join(
                f"{{op: linear, name: of_{name}, in: x, out_features: {width}}}, "
                f"{{op: {loss}, name: {name}_loss, in: [of_{name}, {name}]}}"
                for name, (_, width, loss) in heads.items()
            ),
            f"outputs: [{', '.join(f'of_{name}' for name in heads)}]",
        )
        served = self.assert_agrees({"x": [*np.linspace(-6, 6, 50), ""], "row": range(51)})
        self.assertEqual(len(served), 9)
        self.assertLessEqual({"", "big;not small"}, set(served["of_tags.predicted_tags"]))

    def test_columns_and_classes_that_the_model_lists_in_another_order(self) -> None:
        table: Table = {"a": range(8), "b": [5, 1] * 4, "pet": ["cat", "dog"] * 4}
        net = "{op: linear, in: x, out_features: 2}, {op: cross_entropy, in: [linear, pet]}"
        self.train(table, "x: {columns: [a, b], transform: quantile}, pet: {classes: [cat, dog]}", net)
        other = (
            (self.folder / "model.yaml").read_text().replace("a, b", "b, a").replace("cat, dog", "dog, cat")
        )
        (self.folder / "other.yaml").write_text(other)
        self.dfrun("export", "other.yaml", "--weights=run", "--to=other.onnx")
        session = onnxruntime.InferenceSession(self.folder / "other.onnx")
        served, written = self.serve(session, table), self.predicted(table)
        self.assert_cells(served["predicted_pet"], written["predicted_pet"])
        for k, name in enumerate(json.loads(session.get_modelmeta().custom_metadata_map["class_names"])):
            self.assert_cells(served["probabilities"][:, k], written[f"p_{name}"])

    def test_what_init_writes_for_a_table(self) -> None:
        rows = 600
        size, noise = self.random.normal(size=(2, rows))
        table: dict[str, Sequence[object]] = {
            "floor area": ["" if k % 9 == 0 else round(a, 3) for k, a in enumerate(size)],
            "income": np.exp(8 + 2 * noise).round(2).tolist(),
            "town": self.random.choice([*NAMES[:4], ""], rows).tolist(),
            "zip": self.random.choice([10115, 20095, 80331], rows).tolist(),
            "note": [" ".join(self.random.choice([f"word{k}" for k in range(80)], 7)) for _ in size],
            "sold": [str(datetime(2021, 1, 1) + timedelta(hours=41 * k)) for k in range(rows)],
        }
        targets = {
            "level": 50 + 9 * size,
            "amount": np.exp(5 + 2 * size),
            "kind": np.where(size > 0, "a", "b"),
        }
        for name, values in targets.items():
            with self.subTest(name):
                self.setUp()
                self.save("train.csv", {**table, name: values.tolist()})
                self.dfrun("init", "table", "--data=train.csv", "--target", name, "--to=model.yaml")
                self.dfrun("train", "model.yaml", "--out=run", "--epochs=3")
                self.assertIn(f"predicted_{name}", self.assert_agrees(table))

    def pictures(self, count: int, size: int) -> NDArray[np.float32]:
        """Saves them as photos/0.png and so on, and gives them as a net takes them."""
        pixels = self.random.integers(0, 256, (count, size, size, 3), np.uint8)
        (self.folder / "photos").mkdir()
        for k, picture in enumerate(pixels):
            Image.fromarray(picture).save(self.folder / f"photos/{k:02}.png")
        return pixels.transpose(0, 3, 1, 2).astype(np.float32)

    def test_pictures_beside_columns(self) -> None:
        pixels = self.pictures(8, 4)
        table: Table = {
            "file": [f"photos/{k:02}.png" for k in range(8)],
            "age": range(8),
            "pet": ["cat", "dog"] * 4,
        }
        self.train(
            table,
            "image: {column: file, as: picture, shape: [3, 4, 4], standardize: true}, "
            "age: {shape: [1], transform: quantile}, pet: {classes: auto}",
            "{op: flatten, in: image}, {op: concat, in: [flatten, age]}, {op: linear, out_features: 2}, "
            "{op: cross_entropy, in: [linear, pet]}",
        )
        self.assertEqual(list(self.assert_agrees(table, image=pixels)), ["predicted_pet", "probabilities"])

    def test_what_init_writes_for_masks(self) -> None:
        pixels = self.pictures(12, 32)
        (self.folder / "masks").mkdir()
        for k, picture in enumerate(pixels):
            Image.fromarray((picture[0] > 127).astype(np.uint8)).save(self.folder / f"masks/{k:02}.png")
        self.dfrun("init", "images", "--data=photos", "--masks=masks", "--to=model.yaml")
        self.dfrun("train", "model.yaml", "--out=run", "--epochs=2")
        self.dfrun("predict", "run", "--data=photos", "--to=logits.npy")
        (served,) = self.serve(self.export(), {}, image=pixels).values()
        self.assert_close("a mask's logits", served, np.load(self.folder / "logits.npy"), 1e-4)

    def assert_forecasts(self, times: Sequence[object], *flags: str) -> None:
        """Of two shops, whose last 7 steps have a price and an event, but no sales yet. One is new."""
        known = len(times) - 7
        wave = (
            20 + 5 * np.sin(np.arange(len(times)) * 2 * np.pi / 7) + self.random.normal(size=(2, len(times)))
        )
        grid: dict[str, NDArray[Any]] = {
            "when": np.array([times, times], object),
            "shop": np.repeat([["north"], ["south"]], len(times), 1),
            "sales": np.where(np.arange(len(times)) < known, wave.round(2).astype(object), ""),
            "price": self.random.choice(np.array([1.5, 2.5, 4, ""], object), wave.shape),
            "event": self.random.choice(["fair", "sale", ""], wave.shape),
        }
        grid["sales"][0, known - 3] = grid["sales"][1, : known - 10] = ""
        self.save("train.csv", {name: cells.ravel().tolist() for name, cells in grid.items()})
        known_ahead = "--known=price", "--known=event"
        self.dfrun(
            "init", "forecast", "--data=train.csv", "--target=sales", "--horizon=7", *known_ahead, *flags
        )
        self.dfrun("train", "model.yaml", "--out=run", "--steps=60")
        session, windows = self.export(), {}
        for name, about in json.loads(session.get_modelmeta().custom_metadata_map["dfrun.columns"]).items():
            first, last = about.get("steps", (0, 0))
            cells = grid[name][:, known - 1 + first : known + last]
            windows[name] = (cells if "steps" in about else cells[:, 0]).tolist()
        rows = csv.DictReader(io.StringIO(self.dfrun("predict", "run", "--data=train.csv")))
        served = self.serve(session, windows)["predicted_sales"]
        self.assertEqual(served.shape, (2, 7))
        self.assert_cells(served, [row["predicted_sales"] for row in rows])
        windows["sales"][0] = [""] * len(windows["sales"][0])
        self.assert_refused(windows, "column 'sales' has an empty cell")

    def test_a_season_fills_gaps(self) -> None:
        seasons = {"all": (-39, 0, 3), "late": (-7, 0, 3), "next": (1, 8, 3), "far": (5, 6, 3)}
        seasons |= {"across": (-2, 9, 7), "last": (1, 4, 1), "early": (-30, -20, 4)}
        inputs = "".join(
            f"{n}: {{column: y, steps: [{a}, {b}], season: {s}}}, " for n, (a, b, s) in seasons.items()
        )
        values = self.random.normal(size=(200, 40)).round(3)
        values[:, :-1][self.random.random((200, 39)) < self.random.random((200, 1)) ** 0.3] = np.nan
        shops, steps = np.indices(values.shape).reshape(2, -1).tolist()
        self.train(
            {"shop": [f"s{k:03}" for k in shops], "step": steps, "y": values.ravel().tolist()},
            inputs + "y: {steps: [1, 1], missing: drop}",
            f"{{op: concat, in: [{', '.join(seasons)}]}}, {{op: linear, out_features: 1}}, "
            "{op: l1_loss, in: [linear, y]}",
            source=", time: step, series: shop",
        )
        self.dfrun("predict", "run", "--data=train.csv", "--output=concat", "--to=fed.npy")
        (served,) = self.export("--output=concat").run(None, {"y": values})
        np.testing.assert_allclose(served, np.load(self.folder / "fed.npy"), 1e-6)

    def test_what_init_writes_for_a_forecast(self) -> None:
        self.assert_forecasts([f"{datetime(2021, 1, 1) + timedelta(k):%F}" for k in range(1000)])

    def test_a_forecast_by_the_hour_in_a_time_zone(self) -> None:
        self.assert_forecasts(
            [f"{datetime(2021, 1, 1) + timedelta(hours=k):%FT%R}+05:00" for k in range(600)]
        )

    def test_a_forecast_over_counted_steps(self) -> None:
        self.assert_forecasts(range(1000, 1300), "--time=when")
