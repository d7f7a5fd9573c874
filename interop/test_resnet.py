"""ResNet weights go from timm to dfrun and back."""

import numpy as np
import onnxruntime
import timm
import torch
from numpy.typing import NDArray
from safetensors.torch import load_file

from harness import CONFIGS, Case, published_weights

RESNET18 = "timm/resnet18.a1_in1k"
RESNET50 = "timm/resnet50.a1_in1k"


def timm_logits(net: torch.nn.Module, pictures: NDArray[np.uint8]) -> NDArray[np.float32]:
    mean, std = (torch.tensor(net.pretrained_cfg[key]).view(3, 1, 1) for key in ("mean", "std"))
    with torch.no_grad():
        return net.eval()((torch.from_numpy(pictures) / 255 - mean) / std).numpy()


class ResNet(Case):
    def pictures(self, count: int, size: int) -> NDArray[np.uint8]:
        """Patches of colour, which stir a trained net more than noise does."""
        patches = self.random.integers(0, 256, (count, 3, size // 16, size // 16), dtype=np.uint8)
        return patches.repeat(16, axis=2).repeat(16, axis=3)

    def check_published(self, name: str, config: str) -> None:
        pictures, weights = self.pictures(3, 224), published_weights(name)
        expected = timm_logits(timm.create_model(f"hf_hub:{name}", pretrained=True), pictures)
        got = self.predict(CONFIGS / config, weights, "--batch-size=2", *self.arrays("eval", image=pictures))
        self.assert_close(f"{name}, logits", got, expected, 1e-3)

        self.dfrun("export", CONFIGS / config, "--weights", weights, "--to", "net.onnx")
        session = onnxruntime.InferenceSession(self.folder / "net.onnx")
        (served,) = session.run(["fc"], {"image": pictures.astype(np.float32)})
        self.assert_close(f"{name}, through ONNX", served, expected, 1e-3)

    def test_resnet18_gives_timms_logits(self) -> None:
        self.check_published(RESNET18, "resnet18.yaml")

    def test_resnet50_gives_timms_logits(self) -> None:
        self.check_published(RESNET50, "resnet50.yaml")

    def train(self, config: str, pictures: NDArray[np.uint8], *flags: object) -> list[str]:
        """Three steps on five classes, into the folder `run`. Gives the flags that describe the model."""
        data = {"image": pictures, "label": np.arange(len(pictures)) % 5}
        model = [
            "--set=size=64",
            "--batch-size=4",
            *self.arrays("train", **data),
            *self.arrays("eval", **data),
        ]
        model += ["--set=inputs.label.classes=5", *map(str, flags)]
        start = ["--init", published_weights(RESNET18), "--reinit=fc"]
        self.dfrun("train", CONFIGS / config, *model, *start, "--steps=3", "--out=run")
        return model

    def test_timm_takes_what_dfrun_trained(self) -> None:
        pictures = self.pictures(8, 64)
        flags = self.train("resnet18.yaml", pictures, "--set=classes=5")
        trained = load_file(self.folder / "run" / "weights.safetensors")
        before = load_file(published_weights(RESNET18))
        for name in ("conv1.weight", "layer4.1.bn2.running_var"):
            self.assertFalse(torch.equal(trained[name], before[name]), name)

        net = timm.create_model("resnet18", num_classes=5)
        net.load_state_dict(trained, strict=True)
        got = self.predict(CONFIGS / "resnet18.yaml", "run", *flags)
        self.assert_close("trained by dfrun, run by timm", got, timm_logits(net, pictures), 1e-4)

    def test_fine_tuning_changes_only_the_head(self) -> None:
        self.train("finetune.yaml", self.pictures(8, 64))
        trained = load_file(self.folder / "run" / "weights.safetensors")
        before = load_file(published_weights(RESNET18))
        changed = {name for name, tensor in trained.items() if not torch.equal(tensor, before[name])}
        self.assertEqual(changed, {"fc.weight", "fc.bias"})
