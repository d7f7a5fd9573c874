"""A table's texts reach the net as transformers' tokenizers wrap, cut and pad them."""

import csv

import numpy as np
from safetensors.numpy import save_file
from transformers import AutoTokenizer

from harness import Case

WORDS = ["ferry", "harbour,", "unbelievably", "Café", 'a "gull"', "7:45", "NA", "fog\nlifts"]
MODEL = """
pretrained: ./tokenizer
inputs:
  tokens: {{columns: {columns}, shape: [{window}], classes: {classes}, holds: tokens}}
  segments: {{shape: [{window}], classes: 2, holds: segments}}
  types: {{shape: [{window}], classes: 2, holds: types}}
net:
  - {{op: embedding, name: table, in: tokens, embedding_dim: 2}}
"""
PARTS = {"tokens": "input_ids", "segments": "attention_mask", "types": "token_type_ids"}


class TextColumns(Case):
    def compare(self, name: str, columns: list[str], window: int) -> None:
        tokenizer = AutoTokenizer.from_pretrained(name)
        tokenizer.save_pretrained(self.folder / "tokenizer")
        weights = {"table.weight": np.zeros((len(tokenizer), 2), np.float32)}
        save_file(weights, self.folder / "tokenizer" / "model.safetensors")
        texts = [
            [" ".join(self.random.choice(WORDS, self.random.integers(1, 9))) for _ in range(200)]
            for _ in columns
        ]
        with (self.folder / "texts.csv").open("w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows([["id", *columns], *zip(range(200), *texts, strict=True)])
        (self.folder / "model.yaml").write_text(
            MODEL.format(columns=columns, window=window, classes=len(tokenizer))
        )
        expected = tokenizer(
            *texts, truncation=True, padding="max_length", max_length=window, return_token_type_ids=True
        )
        for part, key in PARTS.items():
            self.dfrun("predict", "model.yaml", "--data", "texts.csv", "--output", part, "--to", "fed.npy")
            np.testing.assert_array_equal(np.load(self.folder / "fed.npy"), expected[key], part)

    def test_single_texts(self) -> None:
        self.compare("google-bert/bert-base-cased", ["review"], 12)

    def test_pairs_that_share_an_odd_room(self) -> None:
        self.compare("google-bert/bert-base-cased", ["question", "answer"], 22)

    def test_pairs_of_roberta(self) -> None:
        self.compare("FacebookAI/roberta-base", ["question", "answer"], 24)
