"""A trained network, as a distribution over strings."""

import dataclasses
import functools
import operator
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from jaxsemiring.errors import InfeasibleError
from jaxsemiring.neural.config import Config, Params, checked_layout
from jaxsemiring.neural.generate import draw
from jaxsemiring.neural.predict import Predictor
from jaxsemiring.neural.reader import NetworkReader, outline
from jaxsemiring.numerics import device
from jaxsemiring.numerics.programs import program
from jaxsemiring.numerics.staging import is_concrete, numpy_for, on_host, static_count
from jaxsemiring.reading.predictions import by_string
from jaxsemiring.status import Status
from jaxsemiring.strings.alphabet import Alphabet
from jaxsemiring.strings.arguments import checked_corpus
from jaxsemiring.strings.corpus import Corpus
from jaxsemiring.strings.translation import readable


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Model:
    """A network with its alphabet and the record of its training. It is a pytree; with a leading axis, a batch."""

    params: Params
    """The network's arrays, by name."""
    config: Config = dataclasses.field(metadata={"static": True})
    alphabet: Alphabet = dataclasses.field(metadata={"static": True})
    """That of the training corpus."""
    losses: Float[Array, " epochs"]
    """Nats per token on the training corpus in each epoch, with dropout on. An epoch that was not run, because
    the training had ended or failed, is NaN."""
    validation_losses: Float[Array, " epochs"] | None
    """The same on the validation corpus after each epoch, without dropout."""
    epoch: Int[Array, ""]
    """How many epochs `params` had been trained for."""
    failed: Bool[Array, ""]
    """Whether training met a loss or a parameter that was not finite. If so, `params` are NaN."""
    checkpoints: tuple[int, ...] = dataclasses.field(default=(), metadata={"static": True})
    """The epochs that `at` takes, in rising order."""
    checkpoint_params: Params = dataclasses.field(default_factory=dict)
    """Like `params`, with an axis for the checkpoints after that of a batch. One that was not reached is NaN."""

    @property
    def network(self) -> Any:
        """The Flax module."""
        return self._predictor.module

    @property
    def _predictor(self) -> Predictor:
        return Predictor(self.params, self.config, len(self.alphabet))

    def at(self, epoch: int) -> "Model":
        """The model, or the batch, as it was after an epoch of its training.

        Args:
            epoch: One of the `checkpoints` that training was given.

        Returns:
            A model with the losses up to that epoch, and no checkpoints. In a batch or under a trace, one whose
                training had ended or failed by then has `failed` set.

        Raises:
            ValueError: The epoch is no checkpoint, or training did not reach it.
        """
        if (epoch := static_count(epoch, "epoch", 0)) not in self.checkpoints:
            kept = list(self.checkpoints)
            raise ValueError(f"epoch {epoch} is not among the checkpoints {kept}; pass it in checkpoints= to train")
        whole, batch = on_host(self), self.failed.shape
        xp = numpy_for(whole)
        place = (slice(None),) * len(batch) + (self.checkpoints.index(epoch),)
        params = {name: array[place] for name, array in whole.checkpoint_params.items()}
        failed = xp.isnan(next(iter(params.values()))).reshape(*batch, -1).any(-1)
        if xp is np and not batch and failed:
            raise ValueError(f"the training had stopped or failed by epoch {epoch}, as model.losses shows")
        losses, held_out = jax.tree.map(lambda each: each[..., :epoch], (whole.losses, whole.validation_losses))
        epochs = xp.full(batch, epoch, np.int32)
        return jax.device_put(Model(params, self.config, self.alphabet, losses, held_out, epochs, failed))

    def next_log_probs(self, corpus: Corpus, width: int | None = None) -> Float[Array, "strings width+1 symbols+1"]:
        """For each prefix of each string, the log-probability of every symbol that may come next, and of the end.

        Args:
            corpus: The strings. Their symbols are matched to the model's by name.
            width: A bound on their lengths, by default the longest. A traced corpus needs one.

        Returns:
            An array in which position `t` predicts symbol `t`. The columns are the model's alphabet, and then
            end-of-string. Rows past a string's end are 0. Under a trace, NaN stands for the errors below.

        Raises:
            ValueError: A symbol is not in the model's alphabet, a string is longer than `width`, or training failed.
        """
        corpus = self._readable(corpus, width, "next_log_probs")
        return by_string(self.reader, corpus, width)

    def hidden_states(
        self, corpus: Corpus, width: int | None = None
    ) -> Float[Array, "layers strings width+1 features"]:
        """What each layer puts out after each prefix of each string, without dropout.

        For an LSTM that is its hidden state. For a Transformer or a linear RNN it is the residual stream after each
        block, and before the last normalisation. It costs what `next_log_probs` does.

        Args:
            corpus: The strings. Their symbols are matched to the model's by name.
            width: A bound on their lengths, by default the longest. A traced corpus needs one.

        Returns:
            An array in which position `t` has read `t` symbols, as in `next_log_probs` and `beliefs`. Rows past a
                string's end are 0. Under a trace, NaN stands for what is wrong with the corpus or the training.

        Raises:
            ValueError: As `next_log_probs` does, or a network of your own has no method `hidden_states`.
        """
        corpus = self._readable(corpus, width, "hidden_states")
        look = Predictor.hidden_states
        shape, _ = outline(look, self.config, len(self.alphabet), checked_layout(self.config, 1).width)
        rows = on_host(by_string(NetworkReader(self._predictor, self.alphabet, look, shape), corpus, width))
        return jax.device_put(rows.reshape(*rows.shape[:2], *shape).transpose(2, 0, 1, 3))

    @property
    def reader(self) -> NetworkReader:
        """What scores and predictions go through."""
        self._require_usable("a prediction")
        return NetworkReader(self._predictor, self.alphabet, Predictor.log_probs, (len(self.alphabet) + 1,))

    def sample(self, key: PRNGKeyArray, num_strings: int, max_length: int = 256) -> Corpus:
        """Strings from the model's distribution, given that they have at most `max_length` symbols. None is cut.

        Args:
            key: A JAX random key.
            num_strings: How many to draw.
            max_length: A string that would be longer is drawn again.

        Returns:
            A corpus over the model's alphabet. Under a trace, its status stands for the errors below.

        Raises:
            InfeasibleError: Fewer than about one string in a hundred is short enough.
            ValueError: A size is negative, training failed, or the network gave NaN.
        """
        self._require_usable("sample")
        count, longest = static_count(num_strings, "num_strings", 0), static_count(max_length, "max_length", 0)
        key, width = jax.device_put(key), (longest // 32 + 1) * 32
        side_by_side = 16 if device.is_cpu() else 256
        firsts = np.arange(0, max(count, 1), side_by_side, dtype=np.int32)
        lanes = functools.partial(draw, (side_by_side, width), self._predictor, key)

        if not is_concrete(self, key):
            rows, lengths, statuses = jax.lax.map(lambda first: lanes(first, count, longest), firsts)
            rows, lengths = rows.reshape(-1, width)[:count], lengths.ravel()[:count]
            status = statuses.max()
            lengths = jnp.where(status == Status.OK.value, lengths, 0)
            kept = (jnp.arange(width)[None] < lengths[:, None]).ravel()
            return Corpus(jnp.extract(kept, rows, size=count * longest, fill_value=-1), lengths, self.alphabet, status)

        parts = []
        for first in firsts:
            rows, lengths, status = jax.device_get(lanes(*jax.device_put((first, np.int32(count), np.int32(longest)))))
            if status == Status.INVALID:
                raise ValueError("the network gave a probability that is not a number; check its parameters")
            if status == Status.INFEASIBLE:
                raise InfeasibleError(f"hardly any of the model's strings ends within max_length={longest}; raise it")
            parts.append((rows[np.arange(width)[None] < lengths[:, None]], lengths))
        symbols, lengths = map(np.concatenate, zip(*parts, strict=True))
        return jax.device_put(Corpus(symbols, lengths[:count], self.alphabet, np.int32(Status.OK)))  # type: ignore[arg-type]

    def check(self) -> "Model":
        """Make sure that training went well, as is needed after `train_many` or a traced `train`.

        Returns:
            The model itself.

        Raises:
            ValueError: Training failed, for this model or for any member of this batch.
        """
        failed = jax.device_get(self.failed)
        if failed.any():
            which = f" of model {', '.join(map(str, np.flatnonzero(failed)[:20]))}" if failed.ndim else ""
            raise ValueError(
                f"the training{which} failed: its loss is NaN or infinite, as model.losses shows; "
                "lower the learning rate, under jit check the corpus's status and width=, "
                "and for a checkpoint see that the training did not stop before it"
            )
        return self

    def _readable(self, corpus: Corpus, width: int | None, purpose: str) -> Corpus:
        self._require_usable(purpose)
        return readable(checked_corpus(corpus, purpose), self.alphabet, width)

    def _require_usable(self, purpose: str) -> None:
        if self.failed.ndim:
            raise ValueError(f"{purpose} takes one model, but this is a batch of {len(self)}; index it, or use vmap")
        if is_concrete(self.failed):
            self.check()

    def __len__(self) -> int:
        """The number of models in a batch."""
        if not self.failed.ndim:
            raise TypeError("this is one model, not a batch")
        return len(self.failed)

    def __bool__(self) -> bool:
        return not self.failed.ndim or len(self) > 0

    def __getitem__(self, index: int) -> "Model":
        if not -len(self) <= operator.index(index) < len(self):
            raise IndexError(f"index {index} is out of range for a length of {len(self)}")
        return _member(self, jax.device_put(np.int32(index % len(self))))

    def __iter__(self) -> Iterator["Model"]:
        return (self[index] for index in range(len(self)))

    def __repr__(self) -> str:
        batch = "".join(f"{size} x " for size in np.shape(self.failed))
        return f"Model({batch}{self.config} over {len(self.alphabet)} symbols)"


@program(light=True)
def _member(models: Model, index: Array) -> Model:
    return jax.tree.map(lambda leaf: leaf[index], models)
