"""Times PyTorch's eager training step, in fp32, on the net of one of the files in configs/.

It prints one JSON object, as `dfrun bench --json` does, and needs nothing but torch. Under torchrun it uses
DistributedDataParallel, and each rank takes a batch.
"""

import argparse
import json
import os
import resource
import statistics
import time
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import nn

WARM_UP_STEPS = 3

Layer = Callable[[torch.Tensor], torch.Tensor]


def convolve(inputs: int, outputs: int, size: int, stride: int = 1) -> nn.Module:
    convolution = nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs))


def bottleneck(parts: nn.ModuleList, inputs: int, outputs: int, stride: int) -> Layer:
    narrow = outputs // 4
    body = nn.Sequential(
        convolve(inputs, narrow, 1),
        nn.ReLU(inplace=True),
        convolve(narrow, narrow, 3, stride),
        nn.ReLU(inplace=True),
        convolve(narrow, outputs, 1),
    )
    shortcut = nn.Identity() if inputs == outputs else convolve(inputs, outputs, 1, stride)
    parts.extend([body, shortcut])
    return lambda x: body(x).add_(shortcut(x)).relu_()


def resnet50(parts: nn.ModuleList) -> list[Layer]:
    """Returns the layers in order. Whatever holds parameters goes into `parts`."""
    stem = nn.Sequential(convolve(3, 64, 7, 2), nn.ReLU(inplace=True), nn.MaxPool2d(3, 2, 1))
    head = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(2048, 1000))
    parts.extend([stem, head])
    units, channels = [], 64
    for stage, count in enumerate([3, 4, 6, 3]):
        for unit in range(count):
            units.append(bottleneck(parts, channels, 256 << stage, 2 if stage and not unit else 1))
            channels = 256 << stage
    return [stem, *units, head]


def gpt_layer(parts: nn.ModuleList, width: int, heads: int) -> Layer:
    project = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
    merge = nn.Linear(width, width)
    mlp = nn.Sequential(
        nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU("tanh"), nn.Linear(4 * width, width)
    )
    parts.extend([project, merge, mlp])

    def forward(x: torch.Tensor) -> torch.Tensor:
        q, k, v = (part.unflatten(2, (heads, -1)).transpose(1, 2) for part in project(x).chunk(3, 2))
        heard = nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + merge(heard.transpose(1, 2).flatten(2))
        return x + mlp(x)

    return forward


def gpt(parts: nn.ModuleList, tokens: int, length: int, width: int, heads: int, layers: int) -> list[Layer]:
    words, positions, norm = nn.Embedding(tokens, width), nn.Embedding(length, width), nn.LayerNorm(width)
    parts.extend([words, positions, norm])
    nn.init.normal_(words.weight, std=0.02)
    return [
        lambda ids: words(ids) + positions.weight[: ids.shape[1]],
        *(gpt_layer(parts, width, heads) for _ in range(layers)),
        lambda x: nn.functional.linear(norm(x), words.weight).flatten(0, 1),
    ]


def classifier(parts: nn.ModuleList, *modules: nn.Module) -> list[Layer]:
    parts.extend(modules)
    return list(modules)


def mlp(parts: nn.ModuleList) -> list[Layer]:
    hidden = [nn.Linear(784, 512), nn.ReLU(inplace=True), nn.Linear(512, 256), nn.ReLU(inplace=True)]
    return classifier(parts, nn.Flatten(), *hidden, nn.Linear(256, 10))


def cnn(parts: nn.ModuleList) -> list[Layer]:
    body = [
        nn.Sequential(convolve(inputs, outputs, 3), nn.ReLU(inplace=True), nn.MaxPool2d(2))
        for inputs, outputs in [(1, 32), (32, 64)]
    ]
    hidden = [nn.Flatten(), nn.Linear(64 * 7 * 7, 128), nn.ReLU(), nn.Dropout(0.2)]
    return classifier(parts, *body, *hidden, nn.Linear(128, 10))


class Design(NamedTuple):
    build: Callable[[nn.ModuleList], list[Layer]]
    classes: int
    picture: tuple[int, ...] = ()  # empty for a language model


DESIGNS = {
    "mlp": Design(mlp, 10, (28, 28)),
    "cnn": Design(cnn, 10, (1, 28, 28)),
    "resnet50": Design(resnet50, 1000, (3, 224, 224)),
    "gpt": Design(lambda parts: gpt(parts, 256, 64, 128, 4, 4), 256),
    "gpt2": Design(lambda parts: gpt(parts, 50257, 1024, 768, 12, 12), 50257),
}


class Net(nn.Module):  # type: ignore[misc, unused-ignore]
    def __init__(self, design: Design) -> None:
        super().__init__()
        self.parts = nn.ModuleList()
        self.layers = design.build(self.parts)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        for layer in self.layers:
            x = layer(x)
        return x


def make_step(options: argparse.Namespace) -> Callable[[], float]:
    design, device, batch = DESIGNS[options.model], options.device, options.batch_size
    net = Net(design).to(device)
    if design.picture:
        inputs = torch.rand(batch, *design.picture, device=device)
    else:
        inputs = torch.randint(design.classes, (batch, options.context), device=device)
    labels = torch.randint(design.classes, (batch if design.picture else inputs.numel(),), device=device)
    if options.channels_last:
        net, inputs = net.to(memory_format=torch.channels_last), inputs.to(memory_format=torch.channels_last)
    parameters = list(net.parameters())
    if options.model == "resnet50":
        optimizer = torch.optim.SGD(parameters, 1e-6, momentum=0.9, weight_decay=1e-4, fused=True)
    else:
        optimizer = torch.optim.AdamW(parameters, 1e-6, fused=True)
    if "RANK" in os.environ:
        torch.distributed.init_process_group("gloo")
        net = nn.parallel.DistributedDataParallel(net, broadcast_buffers=False, gradient_as_bucket_view=True)

    def step() -> float:
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(net(inputs), labels)
        loss.backward()
        if not design.picture:
            nn.utils.clip_grad_norm_(parameters, 1, foreach=True)
        optimizer.step()
        return float(loss.item())  # waits for all that is queued

    return step


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", choices=DESIGNS)
    parser.add_argument("--device", default="cuda:0")
    parser.add_argument("--batch-size", type=int, default=4)
    parser.add_argument("--context", type=int, default=1024)
    parser.add_argument("--steps", type=int, default=20)
    parser.add_argument("--channels-last", action="store_true")
    options = parser.parse_args()
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = False
    step = make_step(options)
    times = []
    for _ in range(WARM_UP_STEPS + options.steps):
        start = time.perf_counter()
        step()
        times.append(1e3 * (time.perf_counter() - start))
    times = times[WARM_UP_STEPS:]
    peak = 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    if os.environ.get("RANK", "0") == "0":
        print(
            json.dumps({"step_ms": statistics.median(times), "step_ms_min": min(times), "peak_bytes": peak})
        )


if __name__ == "__main__":
    main()
