"""Times other frameworks for the benchmark, which starts this with `cpu` or `cuda`.

Reads one JSON request a line, and answers each with the median milliseconds of each peer, or with the
most memory that it takes.
"""

import importlib.util
import json
import os
import statistics
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate
from typing import TYPE_CHECKING

import attention
import torch
import torch.utils.deterministic
from models import MODELS, head_losses
from onnx_peer import onnx_sides

if TYPE_CHECKING:
    from jax import Array

DEVICE = sys.argv[1]
GPU = DEVICE == "cuda"
SLOW_MS = 400
SAMPLING_SECONDS = 0.04
GPU_BATCH = 10
STATES = 16
os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
# The repeatable mode would also fill each new tensor, which is no part of a kernel.
torch.utils.deterministic.fill_uninitialized_memory = False  # type: ignore[attr-defined]

Call = Callable[[], object]
Sides = Iterator[tuple[str, Call]]


def installed(module: str) -> bool:
    return importlib.util.find_spec(module) is not None


def wait(result: object) -> None:
    first = result[0] if isinstance(result, (list, tuple)) else result
    # JAX finishes all the outputs of a call together.
    if hasattr(first, "block_until_ready"):
        first.block_until_ready()
    elif GPU:
        torch.cuda.synchronize()


def milliseconds(call: Call) -> float:
    def sample(batch: int) -> float:
        start = time.perf_counter()
        for _ in range(batch):
            result = call()
        wait(result)
        return (time.perf_counter() - start) * 1e3 / batch

    sample(1)
    once = sample(1)
    if once > SLOW_MS:
        return once
    samples: list[float] = []
    start = time.perf_counter()
    while len(samples) < 3 or time.perf_counter() - start < SAMPLING_SECONDS:
        samples.append(sample(GPU_BATCH if GPU and once <= 20 else 1))
    return statistics.median(samples)


def kibibytes(call: Call) -> float:
    """The most that PyTorch's tensors take during a call, beyond what was held before."""
    call()
    with torch.profiler.profile(profile_memory=True) as profile:
        call()
    events = profile.profiler.kineto_results.events()
    changes = [(event.start_ns(), event.nbytes()) for event in events if event.name() == "[memory]"]
    return max(accumulate(int(size) for _, size in sorted(changes))) / 1024


def natural(tensor: torch.Tensor) -> torch.Tensor:
    """Without a last dim of one, as users would write it, so that no fast path is missed."""
    return tensor.squeeze(2)


def cumsum(x: torch.Tensor, backward: bool) -> Sides:
    yield "PyTorch", lambda: x.flip(1).cumsum(1).flip(1) if backward else x.cumsum(1)
    name, module = ("CuPy", "cupy") if GPU else ("NumPy", "numpy")
    if installed(module):
        array = importlib.import_module(module).from_dlpack(x)
        axis = None if x.numel() == x.shape[1] else 1
        yield name, lambda: (array[:, ::-1] if backward else array).cumsum(axis)
    if installed("jax"):
        import jax

        scan = jax.jit(lambda values: jax.lax.cumsum(values, axis=1, reverse=backward))
        values = jax.numpy.from_dlpack(x)
        yield "JAX", lambda: scan(values)


def cumsum_in_place(x: torch.Tensor) -> Sides:
    # Repeated sums of anything else would overflow.
    x.zero_()
    yield "PyTorch", lambda: x.cumsum_(1)
    name, module = ("CuPy", "cupy") if GPU else ("NumPy", "numpy")
    if installed(module):
        array = importlib.import_module(module).from_dlpack(x).copy()
        yield name, lambda: array.cumsum(1, out=array)


def compose(earlier: "Sequence[Array]", later: "Sequence[Array]") -> "Sequence[Array]":
    """Of two affine maps."""
    return earlier[0] * later[0], earlier[1] * later[0] + later[1]


def recurrence(x: torch.Tensor, backward: bool) -> Sides:
    if installed("jax"):
        import jax

        def states(pair: Sequence[jax.Array]) -> jax.Array:
            scanned: Sequence[jax.Array] = jax.lax.associative_scan(compose, pair, axis=1)
            return scanned[1]

        scan = jax.jit(jax.grad(lambda pair: states(pair).sum()) if backward else states)
        pair = jax.numpy.from_dlpack(x * 0.001 + 0.999), jax.numpy.from_dlpack(x)
        yield "JAX", lambda: scan(pair)


def selective(u: torch.Tensor, backward: bool) -> Sides:
    """Mamba's scan as a loop over tokens, and in JAX as an associative scan too."""
    batch, steps, channels = u.shape
    b, c = torch.rand(2, batch, steps, STATES, device=DEVICE) * 2 - 1
    inputs = [u, torch.rand_like(u) * 0.1, torch.rand(channels, STATES, device=DEVICE) * -2, b, c]

    def looped() -> object:
        leaves = u, delta, a, b, c = [x.detach().requires_grad_(backward) for x in inputs]
        h, outputs = u.new_zeros(batch, channels, STATES), []
        for x, step, b_t, c_t in zip(*(x.unbind(1) for x in (u, delta, b, c))):
            h = (step[..., None] * a).exp() * h + (step * x)[..., None] * b_t[:, None]
            outputs.append((h * c_t[:, None]).sum(2))
        y = torch.stack(outputs, 1)
        return torch.autograd.grad(y.sum(), leaves) if backward else y

    yield "PyTorch", looped
    if installed("jax"):
        import jax

        Arrays = Sequence[jax.Array]

        def terms(u: jax.Array, delta: jax.Array, a: jax.Array, b: jax.Array) -> Arrays:
            return jax.numpy.exp(delta[..., None] * a), (delta * u)[..., None] * b[..., None, :]

        def parallel(arrays: Arrays) -> jax.Array:
            states: jax.Array = jax.lax.associative_scan(compose, terms(*arrays[:4]), axis=1)[1]
            return (states * arrays[4][:, :, None]).sum(3)

        def sequential(arrays: Arrays) -> jax.Array:
            def advance(h: jax.Array, token: Arrays) -> tuple[jax.Array, jax.Array]:
                gate, added = terms(token[0], token[1], arrays[2], token[2])
                h = gate * h + added
                return h, (h * token[3][:, None]).sum(2)

            tokens = [arrays[place].swapaxes(0, 1) for place in (0, 1, 3, 4)]
            return jax.lax.scan(advance, jax.numpy.zeros((batch, channels, STATES)), tokens)[1]

        arrays = [jax.numpy.from_dlpack(x.clone()) for x in inputs]
        for name, layer in ("JAX", parallel), ("JAX, loop", sequential):
            call = jax.jit(jax.grad(lambda arrays: layer(arrays).sum()) if backward else layer)
            yield name, lambda: call(arrays)


def repeatably(call: Call) -> object:
    """With the repeatable kernel, where PyTorch has one."""
    torch.use_deterministic_algorithms(True, warn_only=True)
    result = call()
    torch.use_deterministic_algorithms(False)
    return result


def indexing(operator: str, x: torch.Tensor, indices: torch.Tensor, backward: bool) -> Sides:
    dim = int(x.shape[0] > 1)
    x = x.squeeze(0)
    if operator == "gather":
        indices = indices.reshape(*x.shape[:dim], -1)
    read = getattr(x, operator)
    if not backward:
        yield "PyTorch", lambda: read(dim, indices)
        return
    upstream = torch.rand_like(read(dim, indices))
    add = torch.Tensor.scatter_add_ if operator == "gather" else torch.Tensor.index_add_

    def gradient() -> torch.Tensor:
        return add(torch.zeros_like(x), dim, indices, upstream)

    yield "PyTorch", gradient
    if GPU:
        yield "PyTorch, repeatable", lambda: repeatably(gradient)
        if x.dim() == 2 and dim == 0:
            embedding = torch.ops.aten.embedding_dense_backward
            yield "PyTorch, embedding", lambda: embedding(upstream, indices, len(x), -1, False)


def reducing(family: str, way: str, x: torch.Tensor, indices: torch.Tensor, backward: bool) -> Sides:
    dim = int(x.shape[0] > 1)
    x = x.squeeze(0)
    if family == "scatter_reduce":
        indices = indices.reshape(*x.shape[:dim], -1)
    read, assign = (x.gather, x.scatter) if family == "scatter_reduce" else (x.index_select, x.index_copy)
    values = torch.rand_like(read(dim, indices)).requires_grad_(backward)

    def forward() -> torch.Tensor:
        if way == "last":
            return assign(dim, indices, values)
        reduced: torch.Tensor = getattr(x, family)(dim, indices, values, way.replace("max", "amax"))
        return reduced

    call: Call = forward
    if backward:
        y = forward()
        call = lambda: torch.autograd.grad(y, values, x, retain_graph=True)
    yield "PyTorch", lambda: repeatably(call)


def loss(logits: torch.Tensor, labels: torch.Tensor, backward: bool) -> Sides:
    def call() -> object:
        value = torch.nn.functional.cross_entropy(logits.requires_grad_(backward), labels)
        return torch.autograd.grad(value, logits) if backward else value

    yield "PyTorch", call


def head(rows: int, width: int, classes: int, labels: torch.Tensor) -> Sides:
    leaves = [(torch.rand(count, width, device=DEVICE) / 2 - 0.25).requires_grad_() for count in (rows, classes)]
    for name, head_loss in head_losses(labels):
        yield name, lambda: torch.autograd.grad(head_loss(*leaves), leaves)


def log_probabilities(logits: torch.Tensor, labels: torch.Tensor) -> Sides:
    def call() -> object:
        logs = logits.requires_grad_().log_softmax(1)
        return torch.autograd.grad(logs.gather(1, labels[:, None]).sum() - (logs.exp() * logs).sum(), logits)

    yield "PyTorch", call


def convolution(x: torch.Tensor, backward: bool) -> Sides:
    leaves = [leaf.requires_grad_(backward) for leaf in (x, torch.rand(x.shape[2], 4, device=DEVICE))]

    def call() -> object:
        y = attention.convolution(*leaves)
        return torch.autograd.grad(y.square().sum(), leaves) if backward else y

    yield "PyTorch", call


def first_in_order(rows: int, length: int, k: int) -> Sides:
    x = torch.rand(rows, length, device=DEVICE) * 2 - 1
    yield "PyTorch", lambda: x.topk(k) if k < length else x.sort(descending=True, stable=True)
    if k < length:
        yield from onnx_sides("TopK", "", [x, torch.tensor([k])])
    if not GPU and installed("numpy"):
        # These give no values, and are not stable.
        yield "NumPy", lambda: x.numpy().argpartition(-k) if k < length else x.numpy().argsort()


def sides(operator: str, backward: bool, shape: list[int], indices: list[int]) -> Sides:
    if operator in MODELS:
        with torch.device(DEVICE):
            steps = list(MODELS[operator](*shape))
        yield from steps
        return
    if operator == "head":
        yield from head(shape[0], shape[1], shape[2], torch.tensor(indices, device=DEVICE))
        return
    if operator == "topk":
        yield from first_in_order(*shape)
        return
    if operator in attention.RULES:
        with torch.device(DEVICE):
            layers = list(attention.sides(operator, backward, shape))
        yield from layers
        return
    x = natural(torch.rand(shape, device=DEVICE) * 2 - 1)
    if operator == "cumsum":
        yield from cumsum(x, backward)
    elif operator == "cumsum_":
        yield from cumsum_in_place(x)
    elif operator == "linear_recurrence":
        yield from recurrence(x, backward)
    elif operator == "selective_scan":
        yield from selective(x, backward)
    elif operator in ("index_select", "gather"):
        yield from indexing(operator, x, torch.tensor(indices, device=DEVICE), backward)
    elif "_reduce " in operator:
        family, way = operator.split()
        yield from reducing(family, way, x, torch.tensor(indices, device=DEVICE), backward)
    elif operator == "cross_entropy":
        yield from loss(x, torch.tensor(indices, device=DEVICE), backward)
    elif operator == "gather_log_softmax":
        yield from log_probabilities(x, torch.tensor(indices, device=DEVICE))
    elif operator == "causal_conv1d":
        yield from convolution(x, backward)
    elif operator == "searchsorted":
        rows, values = torch.ones_like(x).cumsum(1), x.new_tensor(indices).reshape(len(x), -1)
        yield "PyTorch", lambda: torch.searchsorted(rows, values)
    elif scan := getattr(x * 0.01 + 1, operator.removesuffix("_with_indices"), None):
        yield "PyTorch", lambda: scan(1)


# On a GPU, some of PyTorch's scans take seconds, so a side that was slow is not timed in later rounds.
slow: dict[tuple[int, str], float] = {}
for line in sys.stdin:
    unit, request = json.loads(line)
    measure = {"ms": milliseconds, "KiB": kibibytes}[unit]
    figures = {name: slow.get((hash(line), name)) or measure(call) for name, call in sides(**request)}
    if GPU:
        slow |= {(hash(line), name): figure for name, figure in figures.items() if figure > SLOW_MS}
    else:
        # Idle worker threads spin for a while, and would slow whatever is timed next.
        time.sleep(0.2)
    print(json.dumps(figures), flush=True)
