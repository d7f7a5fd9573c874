"""Times PyTorch's eager training step on the nets of configs/resnet50.yaml and configs/gpt2.yaml, in fp32.

It prints one JSON object, as `dfrun bench --json` does, and needs nothing but torch.
"""

import argparse
import json
import statistics
import time
from collections.abc import Callable

import torch
from torch import nn

WARM_UP_STEPS = 3
CLASSES, TOKENS, WIDTH, HEADS, LAYERS = 1000, 50257, 768, 12, 12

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
    head = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(2048, CLASSES))
    parts.extend([stem, head])
    units, channels = [], 64
    for stage, count in enumerate([3, 4, 6, 3]):
        for unit in range(count):
            units.append(bottleneck(parts, channels, 256 << stage, 2 if stage and not unit else 1))
            channels = 256 << stage
    return [stem, *units, head]


def gpt_layer(parts: nn.ModuleList) -> Layer:
    project = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 3 * WIDTH))
    merge = nn.Linear(WIDTH, WIDTH)
    mlp = nn.Sequential(
        nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 4 * WIDTH), nn.GELU("tanh"), nn.Linear(4 * WIDTH, WIDTH)
    )
    parts.extend([project, merge, mlp])

    def forward(x: torch.Tensor) -> torch.Tensor:
        q, k, v = (part.unflatten(2, (HEADS, -1)).transpose(1, 2) for part in project(x).chunk(3, 2))
        heard = nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + merge(heard.transpose(1, 2).flatten(2))
        return x + mlp(x)

    return forward


def gpt2(parts: nn.ModuleList) -> list[Layer]:
    words, positions, norm = nn.Embedding(TOKENS, WIDTH), nn.Embedding(1024, WIDTH), nn.LayerNorm(WIDTH)
    parts.extend([words, positions, norm])
    nn.init.normal_(words.weight, std=0.02)
    return [
        lambda ids: words(ids) + positions.weight[: ids.shape[1]],
        *(gpt_layer(parts) for _ in range(LAYERS)),
        lambda x: nn.functional.linear(norm(x), words.weight).flatten(0, 1),
    ]


def make_step(model: str, device: str, batch: int, context: int) -> Callable[[], None]:
    parts, is_resnet = nn.ModuleList(), model == "resnet50"
    layers = resnet50(parts) if is_resnet else gpt2(parts)
    parameters = list(parts.to(device).parameters())
    if is_resnet:
        inputs = torch.rand(batch, 3, 224, 224, device=device)
        labels = torch.randint(CLASSES, (batch,), device=device)
        optimizer = torch.optim.SGD(parameters, 1e-6, momentum=0.9, weight_decay=1e-4, fused=True)
    else:
        inputs = torch.randint(TOKENS, (batch, context), device=device)
        labels = torch.randint(TOKENS, (batch * context,), device=device)
        optimizer = torch.optim.AdamW(parameters, 1e-6, fused=True)

    def step() -> None:
        optimizer.zero_grad()
        x = inputs
        for layer in layers:
            x = layer(x)
        loss = nn.functional.cross_entropy(x, labels)
        loss.backward()
        if not is_resnet:
            nn.utils.clip_grad_norm_(parameters, 1)
        optimizer.step()
        loss.item()  # waits for all that is queued

    return step


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", choices=["resnet50", "gpt2"])
    parser.add_argument("--device", default="cuda:0")
    parser.add_argument("--batch-size", type=int, default=4)
    parser.add_argument("--context", type=int, default=1024)
    parser.add_argument("--steps", type=int, default=20)
    options = parser.parse_args()
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = False
    step = make_step(options.model, options.device, options.batch_size, options.context)
    times = []
    for _ in range(WARM_UP_STEPS + options.steps):
        start = time.perf_counter()
        step()
        times.append(1e3 * (time.perf_counter() - start))
    times = times[WARM_UP_STEPS:]
    print(json.dumps({"step_ms": statistics.median(times), "step_ms_min": min(times)}))


if __name__ == "__main__":
    main()
