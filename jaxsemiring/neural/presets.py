"""The settings of the paper on causal learnability, for those who reproduce it."""

from typing import Any, Literal

from jaxsemiring.neural.lstm import LSTMConfig
from jaxsemiring.neural.transformer import TransformerConfig


def paper_preset(network: Literal["lstm", "transformer"]) -> tuple[LSTMConfig | TransformerConfig, dict[str, Any]]:
    """A network and its training as in Appendix J of the paper on causal learnability: a study's `preset = "paper"`.

    On 500 strings these networks end near a unigram model, so use them only to compare with the paper.

    Args:
        network: "lstm" or "transformer".

    Returns:
        The config, and the keywords for `train` or `train_many`.

    Raises:
        ValueError: The paper has no such network.

    >>> config, training = paper_preset("lstm")
    >>> config.num_layers, training
    (6, {'epochs': 4, 'learning_rate': 0.001, 'weight_decay': 0.0, 'batch_size': 32})
    """
    sizes: dict[str, Any] = {"num_layers": 6, "hidden_size": 64, "dropout": 0.2, "init_std": 0.1}
    training = {"learning_rate": 1e-3, "weight_decay": 0.0, "batch_size": 32}
    if network == "lstm":
        return LSTMConfig(**sizes), {"epochs": 4, **training}
    if network == "transformer":
        config = TransformerConfig(**sizes, num_heads=4, feed_forward_size=256, positions="sinusoidal")
        return config, {"epochs": 10, **training}
    raise ValueError(f'the paper\'s networks are "lstm" and "transformer", not {network!r:.40}')
