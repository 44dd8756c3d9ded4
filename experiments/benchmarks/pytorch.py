"""An epoch of each default network, beside the same network in padded PyTorch on the same device.

The corpora are 500 strings from each of the first three random PDFAs whose strings have at most 200 symbols on average.
PyTorch uses its fused LSTM and attention kernels, and pads each batch only to that batch's longest string.
"""

import dataclasses
import itertools
from collections.abc import Iterator

import jax
import numpy as np
import torch
from torch import nn

import jaxsemiring as js
from experiments.benchmarks.measure import KEY, Absent, Pair, Row, timed
from jaxsemiring import neural

ADAM: dict = {"learning_rate": 1e-3, "weight_decay": 0.0}  # The paper's, and PyTorch's defaults.


def parameter(array: np.ndarray) -> nn.Parameter:
    return nn.Parameter(torch.tensor(np.ascontiguousarray(array)))


def take(module: nn.Module, params: dict[str, np.ndarray], name: str, prefix: str = "") -> None:
    """Give a PyTorch layer the weights and biases of one of ours."""
    weight = params[f"{name}.kernel"].T if f"{name}.kernel" in params else params[f"{name}.scale"]
    setattr(module, f"{prefix}weight", parameter(weight))
    setattr(module, f"{prefix}bias", parameter(params[f"{name}.bias"]))


class Twin(nn.Module):
    """A model's network in PyTorch, with its parameters."""

    def __init__(self, model: neural.Model) -> None:
        super().__init__()
        params, config = jax.device_get(model.params), model.config
        size, tokens = config.hidden_size, len(model.alphabet) + 1
        self.embed = nn.Embedding.from_pretrained(parameter(params["embed.embedding"]), freeze=False)
        self.dropout, self.output = nn.Dropout(config.dropout), nn.Linear(size, tokens)
        take(self.output, params, "output")
        layers = [
            {name.removeprefix("layers."): array[index] for name, array in params.items() if name.startswith("layers.")}
            for index in range(config.num_layers)
        ]
        self.build(config, params, layers)


class TwinLSTM(Twin):
    def build(self, config: neural.LSTMConfig, params: dict, layers: list[dict]) -> None:
        self.lstm = nn.LSTM(config.hidden_size, config.hidden_size, config.num_layers, dropout=config.dropout)
        for index, layer in enumerate(layers):
            setattr(self.lstm, f"weight_ih_l{index}", parameter(layer["input.kernel"].T))
            setattr(self.lstm, f"weight_hh_l{index}", parameter(layer["recurrent"].T))
            setattr(self.lstm, f"bias_ih_l{index}", parameter(layer["input.bias"]))
            getattr(self.lstm, f"bias_hh_l{index}").requires_grad_(False).zero_()

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        x = self.dropout(self.embed(tokens.T) * self.embed.embedding_dim**0.5)
        return self.output(self.dropout(self.lstm(x)[0])).transpose(0, 1)


class TwinTransformer(Twin):
    def build(self, config: neural.TransformerConfig, params: dict, layers: list[dict]) -> None:
        sizes = config.hidden_size, config.num_heads, config.feed_forward_size, config.dropout
        self.blocks, self.norm = nn.ModuleList(), nn.LayerNorm(config.hidden_size, 1e-6)
        take(self.norm, params, "norm")
        for layer in layers:
            block = nn.TransformerEncoderLayer(*sizes, layer_norm_eps=1e-6, batch_first=True, norm_first=True)
            block.self_attn.dropout, block.dropout = 0.0, nn.Identity()  # Ours drops on the residual branches alone.
            take(block.self_attn, layer, "attention_in", "in_proj_")
            parts = block.self_attn.out_proj, block.norm1, block.norm2, block.linear1, block.linear2
            names = "attention_out", "attention_norm", "feed_norm", "feed_in", "feed_out"
            for part, name in zip(parts, names, strict=True):
                take(part, layer, name)
            self.blocks.append(block)

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        width, size = tokens.shape[1], self.embed.embedding_dim
        angles = torch.outer(torch.arange(width), 1e4 ** (-torch.arange(0, size, 2) / size))
        x = self.dropout(self.embed(tokens) * size**0.5 + torch.stack([angles.sin(), angles.cos()], -1).flatten(1))
        mask = nn.Transformer.generate_square_subsequent_mask(width)
        for block in self.blocks:
            x = block(x, mask, is_causal=True)
        return self.output(self.norm(x))


def twin_of(model: neural.Model) -> Twin:
    return (TwinLSTM if isinstance(model.config, neural.LSTMConfig) else TwinTransformer)(model)


def train_padded(twin: Twin, corpus: js.Corpus, epochs: int) -> list[float]:
    """The loss of each epoch, in nats a token."""
    marker, lengths = len(corpus.alphabet), torch.tensor(np.asarray(corpus.lengths)).long()
    targets = nn.functional.pad(torch.tensor(np.asarray(corpus.padded())).long(), (0, 1), value=-1)
    targets[torch.arange(len(corpus)), lengths] = marker
    inputs = nn.functional.pad(targets[:, :-1].clamp(min=0), (1, 0), value=marker)
    optimizer, losses = torch.optim.Adam(twin.parameters(), 1e-3, fused=True), []
    for _ in range(epochs):
        total = 0.0
        for batch in torch.randperm(len(corpus)).split(32):
            width = int(lengths[batch].max()) + 1
            logits = twin(inputs[batch, :width])
            loss = nn.functional.cross_entropy(logits.flatten(0, 1), targets[batch, :width].flatten(), ignore_index=-1)
            optimizer.zero_grad()
            loss.backward()
            nn.utils.clip_grad_norm_(twin.parameters(), 0.25)
            optimizer.step()
            total += loss.item() * int((lengths[batch] + 1).sum())
        losses.append(total / int((lengths + 1).sum()))
    return losses


def check(config: neural.Config, corpus: js.Corpus) -> None:
    """Without dropout, and on one batch so that there is no order, both sides must take the same five steps."""
    config = dataclasses.replace(config, dropout=0.0)
    batch = js.Corpus.from_strings(corpus.strings()[:32], corpus.alphabet)
    ours = neural.train(KEY, config, batch, epochs=5, **ADAM).losses
    theirs = train_padded(twin_of(neural.train(KEY, config, batch, epochs=1, learning_rate=0.0)), batch, 5)
    np.testing.assert_allclose(ours, theirs, rtol=1e-4)
    assert theirs[0] - theirs[-1] > 0.01


def _rows(name: str, config: neural.Config, faster: float) -> Iterator[Row]:
    if jax.default_backend() != "cpu" and not torch.cuda.is_available():
        raise Absent("PyTorch cannot use the accelerator")
    torch.set_default_device("cpu" if jax.default_backend() == "cpu" else "cuda")
    torch.backends.cudnn.allow_tf32 = False  # So that the check can be strict.
    torch.manual_seed(0)

    def compare(corpus: js.Corpus) -> Pair:
        twin = twin_of(neural.train(KEY, config, corpus, epochs=1, learning_rate=0.0))  # This compiles ours.
        our_loss, ours = timed(lambda: float(neural.train(KEY, config, corpus, epochs=1, **ADAM).losses[0]))
        their_loss, theirs = timed(lambda: train_padded(twin, corpus, 1)[0])
        np.testing.assert_allclose(our_loss, their_loss, rtol=0.02)  # Only the order and the dropout masks differ.
        return Pair(*np.divide((ours, theirs), int(corpus.lengths.sum()) + len(corpus)))

    machines = (js.random_pdfa(jax.random.key(seed)) for seed in itertools.count())
    machines = itertools.islice((machine for machine in machines if js.expected_length(machine) <= 200), 3)
    corpora = [js.sample(KEY, machine, 500) for machine in machines]
    with jax.default_matmul_precision("highest"):
        check(config, corpora[0])  # This warms PyTorch too.
    torch.backends.cudnn.allow_tf32 = True
    yield Row(f"Training the {name}, a real token", "Padded PyTorch", list(map(compare, corpora)), faster=faster)


def lstm() -> Iterator[Row]:
    return _rows("LSTM", neural.paper_preset("lstm")[0], faster=2)


def transformer() -> Iterator[Row]:
    return _rows("Transformer", neural.paper_preset("transformer")[0], faster=3)
