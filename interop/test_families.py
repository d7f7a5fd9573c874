"""Each family of pretrained models, as `dfrun init --from` writes it, against transformers or timm."""

import csv
import io
import json
from collections.abc import Callable
from pathlib import Path

import numpy as np
import timm
import torch
import transformers
from numpy.typing import NDArray
from PIL import Image
from safetensors.torch import save_file

from harness import Case

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
GPT2 = "openai-community/gpt2"
MINI = "sentence-transformers/all-MiniLM-L6-v2"
SST2 = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
TEXTS = [
    "The ferry left at dawn, and nobody on the quay waved.",
    "Dull.",
    "What a lovely meal that was: three courses, a long talk, and a walk home along the river in the dark!",
    "Naïve café owners, 12345 of them.",
    "It broke after a week.",
    "I would happily come again.",
]


def stirred(model: torch.nn.Module) -> torch.nn.Module:
    """Biases start at 0 and norms at 1, which would hide a mistake in either."""
    for tensor in model.parameters():
        if tensor.dim() == 1:
            tensor.data += 0.2 * torch.randn_like(tensor)
    return model.eval()


class Family(Case):
    def setUp(self) -> None:
        super().setUp()
        torch.manual_seed(0)

    def init(self, *arguments: object) -> None:
        (self.folder / "model.yaml").unlink(missing_ok=True)
        self.dfrun("init", *arguments)

    def output(self, name: str, data: str, *flags: object) -> NDArray[np.float32]:
        self.dfrun("predict", "model.yaml", "--output", name, "--data", data, "--to", "out.npy", *flags)
        return np.load(self.folder / "out.npy")


class Decoders(Family):
    def check(self, source: str | Path, what: str) -> None:
        """The texts are packed, so they also show that segments and positions keep them apart."""
        (self.folder / "d.jsonl").write_text("".join(json.dumps({"text": text}) + "\n" for text in TEXTS))
        self.init("chat", "--from", source, "--data", "d.jsonl")
        got = json.loads(self.dfrun("eval", "model.yaml", "--data", "d.jsonl", "--json"))["loss"]
        model = transformers.AutoModelForCausalLM.from_pretrained(source, dtype=torch.float32).eval()
        tokenizer = transformers.AutoTokenizer.from_pretrained(source)
        losses = []
        for text in TEXTS:
            ids = torch.tensor([*tokenizer(text).input_ids, tokenizer.eos_token_id])
            with torch.no_grad():
                logits = model(ids[None]).logits[0, :-1]
            losses += torch.nn.functional.cross_entropy(logits, ids[1:], reduction="none").tolist()
        self.assert_close(f"{what}, loss", got, np.mean(losses), 1e-5)

    def check_tiny(self, kind: str, older: dict[str, object] | None = None, **settings: object) -> None:
        """`older` rewrites config.json, in which None removes a key."""
        sizes = {"hidden_size": 48, "num_hidden_layers": 2, "num_attention_heads": 6}
        if kind != "GPT2":
            sizes |= {"intermediate_size": 80, "num_key_value_heads": 2}
        config = getattr(transformers, f"{kind}Config")(
            vocab_size=49152, bos_token_id=1, eos_token_id=2, initializer_range=0.3, **sizes, **settings
        )
        folder = self.folder / "tiny"
        stirred(transformers.AutoModelForCausalLM.from_config(config)).save_pretrained(folder)
        transformers.AutoTokenizer.from_pretrained(SMOL).save_pretrained(folder)
        saved = json.loads((folder / "config.json").read_text()) | (older or {})
        kept = {key: value for key, value in saved.items() if value is not None or key not in (older or {})}
        (folder / "config.json").write_text(json.dumps(kept))
        self.check(folder, f"{kind} with {settings | (older or {})}")

    def test_llama(self) -> None:
        llama3 = {"factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
        llama3 |= {"original_max_position_embeddings": 64}
        self.check_tiny("Llama", rope_parameters={"rope_type": "llama3", "rope_theta": 500.0, **llama3})
        self.check_tiny("Llama", attention_bias=True, mlp_bias=True, hidden_act="gelu_new", head_dim=4)

    def test_llama_in_older_spellings(self) -> None:
        scaling = {"type": "linear", "factor": 4.0}
        self.check_tiny("Llama", {"rope_parameters": None, "rope_theta": 50, "rope_scaling": scaling})
        self.check_tiny("Llama", dict.fromkeys(["rope_parameters", "head_dim", "rms_norm_eps", "hidden_act"]))

    def test_mistral(self) -> None:
        self.check_tiny("Mistral", sliding_window=32, rms_norm_eps=0.01)

    def test_qwen(self) -> None:
        self.check_tiny("Qwen2", tie_word_embeddings=True)
        self.check_tiny("Qwen3", head_dim=12, attention_bias=True, hidden_act="relu2")

    def test_gpt2(self) -> None:
        self.check_tiny("GPT2", n_inner=40, layer_norm_epsilon=0.01, activation_function="quick_gelu")
        self.check_tiny("GPT2", n_positions=64, tie_word_embeddings=False)

    def test_published(self) -> None:
        for name in SMOL, GPT2:
            self.check(name, name)


class Encoders(Family):
    def setUp(self) -> None:
        super().setUp()
        with (self.folder / "d.csv").open("w", newline="") as file:
            csv.writer(file).writerows([("review", "reply"), *zip(TEXTS, reversed(TEXTS), strict=True)])

    def check_head(self, source: str | Path, what: str, is_pair: bool = False) -> None:
        self.init("table", "--from", source, "--data=d.csv", "--text=review", *["--text=reply"] * is_pair)
        model = transformers.AutoModelForSequenceClassification.from_pretrained(source).eval()
        tokenizer = transformers.AutoTokenizer.from_pretrained(source)
        batch = tokenizer(TEXTS, TEXTS[::-1] if is_pair else None, padding=True, return_tensors="pt")
        if model.config.model_type == "distilbert":
            batch.pop("token_type_ids", None)
        with torch.no_grad():
            expected = model(**batch).logits
        self.assert_close(f"{what}, logits", self.output("classifier", "d.csv"), expected.numpy(), 1e-4)
        rows = csv.DictReader(io.StringIO(self.dfrun("predict", "model.yaml", "--data=d.csv")))
        labels = [model.config.id2label[k] for k in expected.argmax(1).tolist()]
        self.assertEqual([row["predicted_label"] for row in rows], labels)

    def check_tiny(self, kind: str, is_pair: bool, **settings: object) -> None:
        sizes = {"hidden_size": 24, "num_hidden_layers": 2, "num_attention_heads": 3}
        config = getattr(transformers, f"{kind}Config")(
            num_labels=3, initializer_range=0.3, **sizes, **settings
        )
        folder = self.folder / kind
        stirred(transformers.AutoModelForSequenceClassification.from_config(config)).save_pretrained(folder)
        transformers.AutoTokenizer.from_pretrained(MINI).save_pretrained(folder)
        self.check_head(folder, kind, is_pair)

    def test_bert_on_pairs(self) -> None:
        self.check_tiny("Bert", True, intermediate_size=40, layer_norm_eps=0.01, hidden_act="relu")

    def test_distilbert(self) -> None:
        self.check_tiny("DistilBert", False, hidden_dim=40, sinusoidal_pos_embds=True)
        self.check_head(SST2, SST2)

    def test_embeddings(self) -> None:
        for name, normalizes in (MINI, True), ("google-bert/bert-base-uncased", False):
            self.init("table", "--from", name, "--data=d.csv", "--text=review")
            batch = transformers.AutoTokenizer.from_pretrained(name)(TEXTS, padding=True, return_tensors="pt")
            with torch.no_grad():
                states = transformers.AutoModel.from_pretrained(name).eval()(**batch).last_hidden_state
            mask = batch.attention_mask[..., None]
            expected = (states * mask).sum(1) / mask.sum(1)
            expected = torch.nn.functional.normalize(expected) if normalizes else expected
            self.assert_close(
                f"{name}, embeddings", self.output("embedding", "d.csv"), expected.numpy(), 1e-4
            )


class Pictures(Family):
    """dfrun rounds a scaled picture once, and Pillow after each axis, so pixels may differ by a level."""

    def setUp(self) -> None:
        super().setUp()
        self.pictures = []
        for k, size in enumerate([(300, 240), (250, 410), (224, 224), (90, 60), (333, 333), (260, 230)]):
            patches = Image.fromarray(self.random.integers(0, 256, (9, 12, 3), dtype=np.uint8))
            self.pictures.append(patches.resize(size, Image.Resampling.BICUBIC))
            (self.folder / "photos" / "ab"[k // 3]).mkdir(parents=True, exist_ok=True)
            self.pictures[-1].save(self.folder / "photos" / "ab"[k // 3] / f"{k}.png")

    def check(
        self,
        source: str | Path,
        what: str,
        pixels: torch.Tensor,
        embed: Callable[[torch.Tensor], torch.Tensor],
    ) -> None:
        self.init("images", "--from", source, "--data", "photos")
        own = self.output("image", "photos")
        self.assert_close(f"{what}, pixels", own, pixels.numpy(), 0.02)
        with torch.no_grad():
            expected = embed(torch.from_numpy(own)).numpy()
        self.assert_close(f"{what}, embeddings", self.output("embedding", "photos"), expected, 1e-4)

    def check_vit(self, source: str | Path, what: str) -> None:
        model = transformers.ViTModel.from_pretrained(source, add_pooling_layer=False).eval()
        processor = transformers.ViTImageProcessor.from_pretrained(source)
        pixels = processor(self.pictures, return_tensors="pt").pixel_values
        self.check(source, what, pixels, lambda batch: model(batch).last_hidden_state[:, 0])

    def test_vit(self) -> None:
        sizes = {"hidden_size": 24, "num_hidden_layers": 2, "num_attention_heads": 3, "intermediate_size": 40}
        config = transformers.ViTConfig(
            image_size=32, patch_size=8, qkv_bias=False, initializer_range=0.3, **sizes
        )
        stirred(transformers.ViTModel(config)).save_pretrained(self.folder / "tiny")
        processor = transformers.ViTImageProcessor(size=32, resample=3, image_mean=[0.5, 0.4, 0.3])
        processor.save_pretrained(self.folder / "tiny")
        self.check_vit(self.folder / "tiny", "ViT")
        self.check_vit("google/vit-base-patch16-224", "google/vit-base-patch16-224")

    def check_timm(self, source: str | Path, net: torch.nn.Module) -> None:
        transform = timm.data.create_transform(**timm.data.resolve_data_config(net.pretrained_cfg))
        pixels = torch.stack([transform(picture) for picture in self.pictures])
        net.reset_classifier(0)
        self.check(source, net.pretrained_cfg["architecture"], pixels, net.eval())

    def test_published_resnets(self) -> None:
        for name in "timm/resnet18.a1_in1k", "timm/resnet50.a1_in1k":
            self.check_timm(name, timm.create_model(f"hf_hub:{name}", pretrained=True))

    def test_other_resnets(self) -> None:
        for name in "resnet34", "resnet26", "resnext50_32x4d", "wide_resnet50_2":
            net, folder = timm.create_model(name, zero_init_last=False), self.folder / name
            folder.mkdir()
            save_file(net.state_dict(), folder / "model.safetensors")
            config = {"architecture": name, "pretrained_cfg": net.pretrained_cfg}
            (folder / "config.json").write_text(json.dumps(config))
            self.check_timm(folder, net)
