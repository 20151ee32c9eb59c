"""The peers of linear attention: ONNX Runtime's kernel, and chunked forms in PyTorch."""

from collections.abc import Callable, Iterator
from importlib.util import find_spec

import torch
from onnx_peer import onnx_sides
from torch import Tensor

Sides = Iterator[tuple[str, Callable[[], object]]]
RULES = ("gated-delta", "mamba2", "gla")
CHUNK = 64


def delta_rule(q: Tensor, k: Tensor, v: Tensor, log_decay: Tensor, beta: Tensor) -> Tensor:
    from transformers.models.qwen3_5.modeling_qwen3_5 import torch_chunk_gated_delta_rule

    output: Tensor = torch_chunk_gated_delta_rule(q, k, v, log_decay, beta)[0]
    return output


def mamba2(c: Tensor, b: Tensor, x: Tensor, rates: Tensor, steps: Tensor) -> Tensor:
    from transformers.models.mamba2.modeling_mamba2 import mamba2_chunk_scan

    output: Tensor = mamba2_chunk_scan(x, steps, rates, b, c, CHUNK)
    return output


def gated_linear_attention(*inputs: Tensor) -> Tensor:
    """This divides by the gates, so unlike ours it overflows when they are strong."""
    q, k, v, log_decay = (torch.unflatten(x, 1, (-1, CHUNK)).permute(1, 0, 3, 2, 4) for x in inputs)
    decays = log_decay.cumsum(3).exp()
    q, k = q * decays, k / decays
    states = [q.new_zeros(*q.shape[1:3], q.shape[4], v.shape[4])]
    for added, decay in zip((k.mT @ v).unbind()[:-1], decays[..., -1, :, None].unbind()):
        states.append((states[-1] + added) * decay)
    return q @ torch.stack(states) + (q @ k.mT).tril() @ v


def sides(rule: str, backward: bool, sizes: list[int]) -> Sides:
    batch, length, heads, value_heads, keys, values = sizes
    q, k = torch.rand(2, batch, length, heads, keys) * 0.3 - 0.15
    v, beta = torch.rand(batch, length, value_heads, values) * 2 - 1, torch.rand(batch, length, value_heads)
    log_decay = torch.rand(*beta.shape, *([keys] if rule == "gla" else [])) * -0.1
    forms: dict[str, tuple[Callable[..., Tensor], list[Tensor]]] = {
        "gated-delta": (delta_rule, [q, k, v, log_decay, beta]),
        "mamba2": (mamba2, [q, k, v, -torch.rand(value_heads), beta * 0.1]),
        "gla": (gated_linear_attention, [q, k, v, log_decay]),
    }
    chunked, inputs = forms[rule]
    leaves = [x.clone().requires_grad_(backward) for x in inputs]

    def both_passes() -> object:
        return torch.autograd.grad(chunked(*leaves).square().sum(), leaves)

    if length >= CHUNK and (rule == "gla" or find_spec("transformers")):
        yield "PyTorch", both_passes if backward else lambda: chunked(*leaves)
    if not backward:
        # Its kernel has a head of keys for each value head.
        q, k = (x.repeat_interleave(value_heads // heads, 2) for x in (q, k))
        flat = [q.flatten(2), k.flatten(2), v.flatten(2), torch.rand(batch, value_heads, keys, values), log_decay.flatten(2)]
        name, more = ("gated_delta", [beta]) if rule == "gated-delta" else ("gated", [])
        heads_of_each = {"q_num_heads": value_heads, "kv_num_heads": value_heads}
        yield from onnx_sides("LinearAttention", "com.microsoft", flat + more, update_rule=name, **heads_of_each)


def convolution(x: Tensor, weight: Tensor) -> Tensor:
    channels, width = weight.shape
    padded = torch.conv1d(x.mT, weight[:, None], padding=width - 1, groups=channels)
    return torch.nn.functional.silu(padded[..., : x.shape[1]]).mT
