"""The models of `src/models` in PyTorch, each as a function that takes one training step."""

from collections.abc import Callable, Iterator
from importlib.util import find_spec

import torch
from attention import convolution, delta_rule
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, leaky_relu, mse_loss, normalize, softplus

Steps = Iterator[tuple[str, Callable[[], object]]]


def stepper(optimizer: torch.optim.Optimizer, loss_of_batch: Callable[[], Tensor]) -> Callable[[], object]:
    def step() -> Tensor:
        loss = loss_of_batch()
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss

    return step


def language_model(sequences: int, length: int, vocabulary: int) -> Steps:
    width, count = 256, sequences * length
    embeddings, positions = nn.Embedding(vocabulary, width), nn.Parameter(torch.randn(1, length, width))
    layer = nn.TransformerEncoderLayer(width, 4, 4 * width, 0, "gelu", batch_first=True, norm_first=True)
    layers = nn.TransformerEncoder(layer, 4, nn.LayerNorm(width), enable_nested_tensor=False)
    classifier = nn.Linear(width, vocabulary, bias=False)
    text = (vocabulary ** torch.rand(count + 1) - 1).long()
    future = nn.Transformer.generate_square_subsequent_mask(length)

    def loss() -> Tensor:
        x = layers(embeddings(text[:-1].view(sequences, length)) + positions, future, is_causal=True)
        return cross_entropy(classifier(x.flatten(0, 1)), text[1:])

    parameters = [positions, *nn.ModuleList([embeddings, layers, classifier]).parameters()]
    yield "PyTorch", stepper(torch.optim.AdamW(parameters, 1e-4, fused=True), loss)


def graph_attention(nodes: int, edges: int, classes: int) -> Steps:
    heads, width = 4, 64
    layers = nn.ModuleList(nn.Linear(width, outputs, bias=False) for outputs in (width, heads, heads, classes))
    projection, as_source, as_target, classifier = layers
    features, labels = torch.randn(nodes, width), torch.randint(classes, [nodes])
    sources, targets = torch.randint(nodes, [2, edges])

    def sum_by_target(values: Tensor) -> Tensor:
        return values.new_zeros(nodes, values.shape[1]).index_add_(0, targets, values)

    def loss() -> Tensor:
        x = projection(features)
        scores = leaky_relu(as_source(x).index_select(0, sources) + as_target(x).index_select(0, targets), 0.2)
        lowest = scores.new_full([nodes, heads], -torch.inf)
        shifts = lowest.scatter_reduce_(0, targets[:, None].expand_as(scores), scores.detach(), "amax")
        odds = (scores - shifts.index_select(0, targets)).exp()
        weights = odds / sum_by_target(odds).index_select(0, targets)
        messages = x.index_select(0, sources).view(edges, heads, -1) * weights[..., None]
        return cross_entropy(classifier(sum_by_target(messages.flatten(1)).relu()), labels)

    yield "PyTorch", stepper(torch.optim.Adam(layers.parameters(), fused=True), loss)


def embedding_bags(rows: int, bags: int, mean_size: int) -> Steps:
    ids, labels = torch.randint(rows, [bags * mean_size]), torch.randint(16, [bags])
    offsets = torch.searchsorted(torch.randint(bags, ids.shape).sort().values, torch.arange(bags))

    def training(sparse: bool) -> Callable[[], object]:
        table, classifier = nn.EmbeddingBag(rows, 64, mode="sum", sparse=sparse), nn.Linear(64, 16)
        optimizer = torch.optim.SGD([table.weight, *classifier.parameters()], 1e-2)
        return stepper(optimizer, lambda: cross_entropy(classifier(table(ids, offsets)), labels))

    yield "PyTorch", training(sparse=False)
    yield "PyTorch, sparse", training(sparse=True)


def delta_layer(batch: int, length: int, width: int) -> Steps:
    heads = 4
    layers = nn.ModuleList(nn.Linear(width, outputs, bias=False) for outputs in (3 * width, heads, heads, width))
    projection, decay, beta, output = layers
    taps, (x, wanted) = nn.Parameter(torch.rand(3 * width, 4) - 0.5), torch.randn(2, batch, length, width)

    def loss() -> Tensor:
        q, k, v = convolution(projection(x), taps).unflatten(2, (3, heads, -1)).unbind(2)
        o = delta_rule(normalize(q, dim=3), normalize(k, dim=3), v, softplus(decay(x)) * -0.1, beta(x).sigmoid())
        return mse_loss(output(o.flatten(2)), wanted)

    if find_spec("transformers"):
        yield "PyTorch", stepper(torch.optim.AdamW([taps, *layers.parameters()], 1e-4, fused=True), loss)


MODELS: dict[str, Callable[[int, int, int], Steps]] = {
    "language model": language_model,
    "graph attention": graph_attention,
    "embedding bags": embedding_bags,
    "Gated DeltaNet layer": delta_layer,
}
