"""Exported models, in transformers, timm, PEFT and llama.cpp, against the runs that they came from."""

import csv
import io
import json
from pathlib import Path
from typing import Any

import llama_cpp
import numpy as np
import peft
import timm
import tokenizers
import torch
import transformers
from PIL import Image

from test_families import MINI, SMOL, SST2, TEXTS, Family, stirred
from test_tokenizers import family_files

GPT2 = "openai-community/gpt2"
TEKKEN = (
    r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+"
    r"|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*"
    r"|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)


class Decoders(Family):
    def make(
        self,
        kind: str,
        tokenizer: transformers.PreTrainedTokenizerBase,
        dtype: object = torch.bfloat16,
        **settings: object,
    ) -> None:
        sizes = {"hidden_size": 64, "num_hidden_layers": 2, "num_attention_heads": 4}
        if kind != "GPT2":
            sizes |= {"intermediate_size": 96, "num_key_value_heads": 2}
        config = getattr(transformers, f"{kind}Config")(
            vocab_size=len(tokenizer) + 3,
            bos_token_id=tokenizer.eos_token_id,
            eos_token_id=tokenizer.eos_token_id,
            initializer_range=0.15,
            **sizes,
            **settings,
        )
        model = stirred(transformers.AutoModelForCausalLM.from_config(config))
        model.to(dtype).save_pretrained(self.folder / "tiny")
        tokenizer.save_pretrained(self.folder / "tiny")
        (self.folder / "d.jsonl").write_text("".join(json.dumps({"text": text}) + "\n" for text in TEXTS))
        self.init("chat", "--from", "tiny", "--data", "d.jsonl")

    def check(self, kind: str, *flags: str, **settings: object) -> None:
        tokenizer = transformers.AutoTokenizer.from_pretrained(SMOL)
        self.make(kind, tokenizer, **settings)
        self.dfrun(
            "train",
            "model.yaml",
            "--out=run",
            "--force",
            "--steps=3",
            "--set=train.optimizer.lr=0.01",
            *flags,
        )
        (self.folder / "one.jsonl").write_text(json.dumps({"text": TEXTS[2]}))
        self.dfrun("predict", "run", "--output=lm_head", "--data=one.jsonl", "--to=out.npy")
        ids = tokenizer(TEXTS[2]).input_ids
        own = np.load(self.folder / "out.npy")[0, : len(ids)]
        for form, name in ("huggingface", "merged"), ("peft", "adapter"), ("gguf", "m.gguf"):
            self.dfrun("export", "run", "--format", form, "--to", name)
        models = {
            "merged": transformers.AutoModelForCausalLM.from_pretrained(self.folder / "merged"),
            "adapter": peft.AutoPeftModelForCausalLM.from_pretrained(
                self.folder / "adapter", dtype=torch.float32
            ),
        }
        for name, model in models.items():
            with torch.no_grad():
                self.assert_close(f"{kind}, {name}", model.eval()(torch.tensor([ids])).logits[0], own, 1e-4)
        llama = llama_cpp.Llama(str(self.folder / "m.gguf"), n_ctx=64, logits_all=True, verbose=False)
        llama.eval(ids)
        self.assert_close(f"{kind}, GGUF", llama.scores[: len(ids)], own, 1e-2)

    def test_llama(self) -> None:
        scaling = {"rope_type": "llama3", "rope_theta": 500.0, "factor": 8.0, "low_freq_factor": 1.0}
        scaling |= {"high_freq_factor": 4.0, "original_max_position_embeddings": 64}
        self.check("Llama", rope_parameters=scaling, attention_bias=True, mlp_bias=True)
        self.check("Llama", "--set=train.lora.targets=[lm_head]", tie_word_embeddings=True, head_dim=8)

    def test_mistral(self) -> None:
        self.check("Mistral", sliding_window=64, dtype=torch.float16)

    def test_qwen(self) -> None:
        self.check("Qwen2", tie_word_embeddings=True)
        self.check("Qwen3", head_dim=32)

    def test_gpt2(self) -> None:
        self.check("GPT2", dtype=torch.float32)

    def test_llama_cpp_reads_the_same_tokens(self) -> None:
        files = family_files()
        files["Tekken"] = json.loads(json.dumps(files["Llama 3"]))
        files["Tekken"]["pre_tokenizer"]["pretokenizers"][0]["pattern"]["Regex"] = TEKKEN
        kinds = {name: transformers.AutoTokenizer.from_pretrained(name) for name in (SMOL, GPT2)}
        for name, file in files.items():
            parsed = tokenizers.Tokenizer.from_str(json.dumps(file))
            kinds[name] = transformers.PreTrainedTokenizerFast(tokenizer_object=parsed, eos_token="<s>")
        for name, tokenizer in kinds.items():
            self.make("Llama", tokenizer)
            self.dfrun("export", "model.yaml", "--to=m.gguf")
            llama = llama_cpp.Llama(str(self.folder / "m.gguf"), vocab_only=True, verbose=False)
            for text in [*TEXTS, "it's 1234567 devicesAndRanks\n\n  the plan/step, 日本語"]:
                self.assertEqual(llama.tokenize(text.encode()), tokenizer(text).input_ids, f"{name}: {text}")


class Classifiers(Family):
    def predictions(self, data: str, *flags: str) -> list[dict[str, str]]:
        self.dfrun("train", "model.yaml", "--out=run", "--force", "--steps=3", "--set=data.eval=null", *flags)
        self.dfrun("export", "run", "--format=huggingface", "--to=out")
        return list(csv.DictReader(io.StringIO(self.dfrun("predict", "run", "--data", data))))

    def on_texts(self, targets: list[Any], *flags: str) -> tuple[list[dict[str, str]], Any, torch.Tensor]:
        texts = [f"{TEXTS[k % len(TEXTS)]} {k}" for k in range(len(targets))]
        with (self.folder / "d.csv").open("w", newline="") as file:
            csv.writer(file).writerows([("review", "y"), *zip(texts, targets, strict=True)])
        self.init("table", "--from", MINI, "--data=d.csv", "--target=y", *flags)
        rows = self.predictions("d.csv")
        model = transformers.AutoModelForSequenceClassification.from_pretrained(self.folder / "out").eval()
        batch = transformers.AutoTokenizer.from_pretrained(self.folder / "out")(
            texts, padding=True, return_tensors="pt"
        )
        with torch.no_grad():
            return rows, model.config, model(**batch).logits

    def test_classes_keep_their_names(self) -> None:
        rows, config, logits = self.on_texts(["good", "bad", "so-so"] * 20)
        own = [[float(row[f"p_{config.id2label[k]}"]) for k in range(3)] for row in rows]
        self.assert_close("BERT, classes", logits.softmax(1), own, 1e-3)

    def test_a_regression_keeps_its_units(self) -> None:
        rows, _, logits = self.on_texts(list(self.random.normal(500, 40, 60)), "--task=regress")
        self.assert_close("BERT, amounts", logits[:, 0], [float(row["predicted_y"]) for row in rows], 1e-4)

    def test_timm(self) -> None:
        for k in range(12):
            path = Path(self.folder, "photos", "ab"[k % 2], f"{k}.png")
            path.parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(self.random.integers(0, 256, (64, 64, 3), dtype=np.uint8)).save(path)
        self.init("images", "--from=timm/resnet18.a1_in1k", "--data=photos")
        own = [[float(row["p_a"]), float(row["p_b"])] for row in self.predictions("photos")]
        net = timm.create_model(f"local-dir:{self.folder / 'out'}", pretrained=True).eval()
        with torch.no_grad():
            self.assert_close(
                "ResNet-18", net(torch.from_numpy(self.output("image", "photos"))).softmax(1), own, 1e-3
            )

    def test_a_classifier_under_lora_loads_in_peft(self) -> None:
        with (self.folder / "d.csv").open("w", newline="") as file:
            csv.writer(file).writerows(
                [("review", "y"), *((f"{text} {k}", "abc"[k % 3]) for k, text in enumerate(TEXTS * 3))]
            )
        texts = [f"{text} {k}" for k, text in enumerate(TEXTS * 3)]
        for source, target in (MINI, "*.query"), (SST2, "*.q_lin"):
            self.init("table", "--from", source, "--data=d.csv", "--target=y")
            rows = self.predictions("d.csv", f'--set=train.lora={{rank: 2, targets: ["{target}"]}}')
            out = self.folder / "adapter"
            self.dfrun("export", "run", "--format=peft", "--to", out)
            config = transformers.AutoConfig.from_pretrained(out / "model_config.json")
            model = peft.AutoPeftModel.from_pretrained(
                out, id2label=config.id2label, ignore_mismatched_sizes=True
            )
            batch = transformers.AutoTokenizer.from_pretrained(out)(texts, padding=True, return_tensors="pt")
            own = [[float(row[f"p_{config.id2label[k]}"]) for k in range(3)] for row in rows]
            with torch.no_grad():
                self.assert_close(f"{source}, PEFT", model.eval()(**batch).logits.softmax(1), own, 1e-3)

    def test_edited_picture_inputs(self) -> None:
        for k in range(6):
            path = Path(self.folder, "photos", "ab"[k % 2], f"{k}.png")
            path.parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(self.random.integers(0, 256, (9, 12, 3), dtype=np.uint8)).resize((120, 80)).save(
                path
            )
        sizes: dict[str, Any] = {
            "hidden_size": 16,
            "num_hidden_layers": 1,
            "num_attention_heads": 2,
            "intermediate_size": 8,
        }
        config = transformers.ViTConfig(image_size=32, patch_size=16, **sizes)
        transformers.ViTForImageClassification(config).save_pretrained(self.folder / "vit")
        transformers.ViTImageProcessor(size={"height": 32, "width": 32}).save_pretrained(self.folder / "vit")
        picture, out = Image.open(self.folder / "photos/a/0.png").convert("RGB"), self.folder / "out"
        for source in "vit", "timm/resnet18.a1_in1k":
            self.init("images", "--from", source, "--data=photos")
            for keys in "resize: 40, interpolation: bicubic", "squeeze: true", "background: 0":
                edit = f"--set=inputs.image={{shape: [3, 32, 32], scale: 1/128, mean: 1, std: 0.5, {keys}}}"
                flags = edit, "--set=pretrained.changes=[pixel]"
                self.predictions("photos", *flags)
                if source == "vit":
                    got = transformers.AutoImageProcessor.from_pretrained(out)(picture).pixel_values[0]
                else:
                    net = timm.create_model(f"local-dir:{out}")
                    got = timm.data.create_transform(**timm.data.resolve_model_data_config(net))(picture)
                self.assert_close(f"{source}, {keys}", got, self.output("image", "photos", *flags)[0], 2e-2)
