"""GPT-2's published weights predict, generate and train in dfrun as they do in transformers."""

import json

import numpy as np
import onnxruntime
import torch
from numpy.typing import NDArray
from transformers import AutoTokenizer, GPT2LMHeadModel, logging

from harness import CONFIGS, Case, published_weights

logging.disable_progress_bar()

GPT2 = "openai-community/gpt2"
MODEL = CONFIGS / "gpt2.yaml"
CONTEXT, BATCH, STEPS = 16, 2, 5
TEXT = (
    "The ferry leaves at seven, and by then the fog has usually lifted from the harbour. Those who cross "
    "every day bring their own coffee and sit on the left, out of the wind. "
)


def reference() -> GPT2LMHeadModel:
    """In evaluation mode, which has no dropout."""
    return GPT2LMHeadModel.from_pretrained(GPT2).eval()


def windows(count: int) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Tokens, and the same one position later."""
    ids = np.array(AutoTokenizer.from_pretrained(GPT2).encode(TEXT * count))
    return ids[: count * CONTEXT].reshape(count, -1), ids[1 : count * CONTEXT + 1].reshape(count, -1)


def pytorch_losses(ids: NDArray[np.int64], targets: NDArray[np.int64]) -> list[float]:
    """With the recipe of configs/gpt2.yaml, but for its schedule."""
    net = reference()
    groups = [
        {"params": [tensor for tensor in net.parameters() if tensor.ndim > 1], "weight_decay": 0.01},
        {"params": [tensor for tensor in net.parameters() if tensor.ndim == 1], "weight_decay": 0},
    ]
    optimizer = torch.optim.AdamW(groups, lr=5e-5)
    losses = []
    for inputs, labels in zip(
        torch.tensor(ids).split(BATCH), torch.tensor(targets).split(BATCH), strict=True
    ):
        loss = torch.nn.functional.cross_entropy(net(inputs).logits.flatten(0, 1), labels.flatten())
        optimizer.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(net.parameters(), 1)
        optimizer.step()
        losses.append(loss.item())
    return losses


class Gpt2(Case):
    def test_logits_are_those_of_transformers(self) -> None:
        ids, _ = windows(2)
        weights, context = published_weights(GPT2), f"--set=context={CONTEXT}"
        with torch.no_grad():
            expected = reference()(torch.tensor(ids)).logits.numpy()
        got = self.predict(MODEL, weights, context, *self.arrays("eval", ids=ids))
        self.assert_close("GPT-2, logits", got, expected, 1e-3)

        exported = json.loads(
            self.dfrun("export", MODEL, "--weights", weights, context, "--to=net.onnx", "--json")
        )
        self.assertLess(exported["bytes"], 1.01 * 4 * 124_439_808, "the tied table is stored once")
        (served,) = onnxruntime.InferenceSession(self.folder / "net.onnx").run(None, {"ids": ids})
        self.assert_close("GPT-2, through ONNX", served, expected, 1e-3)

    def test_greedy_text_is_that_of_transformers(self) -> None:
        prompt = windows(1)[0][:, :6]
        expected = reference().generate(torch.tensor(prompt), max_new_tokens=10, do_sample=False)[0].tolist()
        flags = ["--prompt-ids", ",".join(map(str, prompt[0])), "--length=10", "--temperature=0"]
        got = self.dfrun("generate", MODEL, "--weights", published_weights(GPT2), *flags)
        self.assertEqual([int(token) for token in got.split(",")], expected)

    def test_greedy_text_after_a_prompt_of_several_chunks_on_two_ranks(self) -> None:
        prompt = windows(37)[0].reshape(1, -1)
        expected = reference().generate(torch.tensor(prompt), max_new_tokens=20, do_sample=False)[0].tolist()
        flags = ["--prompt-ids", ",".join(map(str, prompt[0])), "--length=20", "--temperature=0", "--json"]
        flags += ["--set=context=1024", "--ranks=2", "--strategy=pipeline"]
        got = json.loads(self.dfrun("generate", MODEL, "--weights", published_weights(GPT2), *flags))
        self.assertEqual(got["prompt_ids"] + got["ids"], expected)

    def test_training_gives_pytorchs_losses(self) -> None:
        ids, targets = windows(BATCH * STEPS)
        expected = pytorch_losses(ids, targets)
        flags = [
            *("--init", published_weights(GPT2), f"--set=context={CONTEXT}", "--out=run", "--force"),
            *(
                f"--batch-size={BATCH}",
                f"--set=train.microbatches={BATCH}",
                f"--steps={STEPS}",
                "--log-every=1",
            ),
            *("--set=train.shuffle=false", "--set=train.schedule=null", "--set=data.eval=null"),
            *self.arrays("train", ids=ids, next=targets),
        ]
        placements = {"one device": [], "a pipeline of two ranks": ["--ranks=2", "--strategy=pipeline"]}
        for name, placement in placements.items():
            with self.subTest(name):
                self.dfrun("train", MODEL, *flags, *placement)
                difference = np.abs(np.subtract(self.training_losses("run"), expected)).max()
                print(f"GPT-2, {STEPS} AdamW steps on {name}: losses differ by {difference:.1e}")
                self.assertLessEqual(difference, 1e-3)
