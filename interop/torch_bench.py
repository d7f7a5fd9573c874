"""Times PyTorch's training step on the net of one of the files in configs/.

It prints one JSON object, as `dfrun bench --json` does, and needs nothing but torch. Under torchrun it uses
DistributedDataParallel, and each rank takes a batch. As in dfrun, every step takes its batch from the host,
with pictures as bytes, and gives its loss back.
"""

import argparse
import json
import os
import resource
import statistics
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

import torch
from torch import nn

WARM_UP_STEPS = 3
COMPILE_MODES = {"eager": None, "compiled": "default", "graphs": "reduce-overhead"}

Layer = Callable[[torch.Tensor], torch.Tensor]
Batch = list[torch.Tensor]  # inputs and labels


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


def resnet50(parts: nn.ModuleList, counts: list[int]) -> list[Layer]:
    """Returns the layers in order. Whatever holds parameters goes into `parts`."""
    stem = nn.Sequential(convolve(3, 64, 7, 2), nn.ReLU(inplace=True), nn.MaxPool2d(3, 2, 1))
    head = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(2048, 1000))
    parts.extend([stem, head])
    units, channels = [], 64
    for stage, count in enumerate(counts):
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


def design_of(options: argparse.Namespace) -> Design:
    counts = [int(count) for count in options.units.split(",")]
    table_rows = 50304 if options.pad_vocabulary else 50257
    return {
        "mlp": Design(mlp, 10, (28, 28)),
        "cnn": Design(cnn, 10, (1, 28, 28)),
        "resnet50": Design(lambda parts: resnet50(parts, counts), 1000, (3, options.size, options.size)),
        "gpt": Design(lambda parts: gpt(parts, 256, 64, 128, 4, 4), 256),
        "gpt2": Design(lambda parts: gpt(parts, table_rows, 1024, 768, 12, options.layers), 50257),
    }[options.model]


class Net(nn.Module):  # type: ignore[misc, unused-ignore]
    """All from the batch to the loss, so that the compiler may fuse at both ends."""

    def __init__(self, design: Design) -> None:
        super().__init__()
        self.parts = nn.ModuleList()
        self.layers = design.build(self.parts)

    def forward(self, x: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        if x.dtype == torch.uint8:
            x = x.mul(1 / 64).sub_(2)
        for layer in self.layers:
            x = layer(x)
        return nn.functional.cross_entropy(x, labels)


def make_batch(design: Design, options: argparse.Namespace) -> Batch:
    if design.picture:
        inputs = torch.randint(256, (options.batch_size, *design.picture), dtype=torch.uint8)
    else:
        inputs = torch.randint(design.classes, (options.batch_size, options.context))
    if options.channels_last:
        inputs = inputs.to(memory_format=torch.channels_last)
    return [inputs, torch.randint(design.classes, (len(inputs) if design.picture else inputs.numel(),))]


def make_step(design: Design, options: argparse.Namespace) -> Callable[[Batch], torch.Tensor]:
    net = Net(design).to(options.device)
    if options.channels_last:
        net = net.to(memory_format=torch.channels_last)
    parameters = list(net.parameters())
    if options.model == "resnet50":
        optimizer = torch.optim.SGD(parameters, 1e-6, momentum=0.9, weight_decay=1e-4, fused=True)
    else:
        optimizer = torch.optim.AdamW(parameters, 1e-6, fused=True)
    if "RANK" in os.environ:
        torch.distributed.init_process_group("gloo")
        net = nn.parallel.DistributedDataParallel(net, broadcast_buffers=False, gradient_as_bucket_view=True)
    if COMPILE_MODES[options.mode]:
        net = torch.compile(net, mode=COMPILE_MODES[options.mode])

    def step(batch: Batch) -> torch.Tensor:
        optimizer.zero_grad()
        with torch.autocast(options.device.type, torch.bfloat16, enabled=options.precision == "bf16"):
            loss = net(*batch)
        loss.backward()
        if not design.picture:
            nn.utils.clip_grad_norm_(parameters, 1, foreach=True)
        optimizer.step()
        return loss.detach()

    return step


def steps_on_cpu(step: Callable[[Batch], torch.Tensor], batch: Batch) -> Iterator[float]:
    while True:
        yield step(batch).item()


def steps_on_gpu(step: Callable[[Batch], torch.Tensor], batch: Batch) -> Iterator[float]:
    """Yields each loss once the next step is queued, so that the GPU never waits for the host. That step's
    batch is uploaded meanwhile, on a stream of its own."""
    pinned = [tensor.pin_memory() for tensor in batch]
    kernels, uploads = torch.cuda.current_stream(), torch.cuda.Stream()
    before = None
    while True:
        with torch.cuda.stream(uploads):
            uploaded = [tensor.cuda(non_blocking=True) for tensor in pinned]
        kernels.wait_stream(uploads)
        for tensor in uploaded:
            tensor.record_stream(kernels)
        latest = step(uploaded).to("cpu", non_blocking=True), kernels.record_event()
        if before:
            loss, has_arrived = before
            has_arrived.synchronize()
            yield loss.item()
        before = latest


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", choices=["mlp", "cnn", "resnet50", "gpt", "gpt2"])
    parser.add_argument("--device", type=torch.device, default="cuda:0")
    parser.add_argument("--batch-size", type=int, default=4)
    parser.add_argument("--steps", type=int, default=20)
    parser.add_argument("--precision", choices=["fp32", "bf16"], default="fp32", help="bf16 is autocast")
    parser.add_argument(
        "--mode", choices=COMPILE_MODES, default="eager", help="graphs: compiled, as CUDA graphs"
    )
    parser.add_argument("--channels-last", action="store_true")
    parser.add_argument("--context", type=int, default=1024)
    parser.add_argument("--layers", type=int, default=12, help="of gpt2")
    parser.add_argument("--pad-vocabulary", action="store_true", help="of gpt2, to a multiple of 128")
    parser.add_argument("--size", type=int, default=224, help="of resnet50's pictures")
    parser.add_argument("--units", default="3,4,6,3", help="in resnet50's stages")
    return parser.parse_args()


def main() -> None:
    options = parse_options()
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = options.precision == "bf16"
    is_on_gpu = options.device.type == "cuda"
    if is_on_gpu:
        torch.cuda.set_device(options.device.index or 0)
    design = design_of(options)
    losses = (steps_on_gpu if is_on_gpu else steps_on_cpu)(
        make_step(design, options), make_batch(design, options)
    )
    times = []
    for _ in range(WARM_UP_STEPS + options.steps):
        start = time.perf_counter()
        next(losses)
        times.append(1e3 * (time.perf_counter() - start))
    times = times[WARM_UP_STEPS:]
    peak = 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    result = {"step_ms": statistics.median(times), "step_ms_min": min(times), "peak_bytes": peak}
    if is_on_gpu:
        result["reserved_bytes"] = torch.cuda.memory_reserved()
    if os.environ.get("RANK", "0") == "0":
        print(json.dumps(result))


if __name__ == "__main__":
    main()
