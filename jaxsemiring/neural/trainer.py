"""Training one network, as a pure function."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import lax
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, UInt32

from jaxsemiring.neural.config import Config, Layout, Params, initial_params
from jaxsemiring.neural.dropout import Dropout, random_words
from jaxsemiring.neural.model import Model
from jaxsemiring.neural.packing import Rows, Text, fold_rows
from jaxsemiring.neural.predict import mean_loss, summed_loss
from jaxsemiring.strings.alphabet import Alphabet

_CLIP = 0.25


class Job(NamedTuple):
    """All that one model's training depends on, besides the trainer."""

    seed: UInt32[Array, "2"]
    text: Text
    validation: Text | None
    learning_rate: Float[Array, ""]

    def key(self, epoch: Int[Array, ""] | int) -> PRNGKeyArray:
        return jax.random.fold_in(jax.random.wrap_key_data(self.seed, impl="threefry2x32"), epoch)


class Best(NamedTuple):
    params: Params
    epoch: Int[Array, ""]
    loss: Float[Array, ""]


class Progress(NamedTuple):
    params: Params
    optimizer_state: Any
    epochs: Int[Array, ""]
    best: Best
    failed: Bool[Array, ""]


class Trainer(NamedTuple):
    """What the models of one compiled program share."""

    config: Config
    layout: Layout
    alphabet: Alphabet
    batch_size: int
    optimizer: optax.GradientTransformation | None

    @property
    def marker(self) -> int:
        return len(self.alphabet)

    def fit(self, job: Job, epochs: int) -> Model:
        end, history = lax.scan(lambda progress, _: self.epoch(job, progress), self.start(job), length=epochs)
        return self.model(end.best, end.failed, history)

    def model(self, best: Best, failed: Bool[Array, ""], history: tuple[Array, Array | None]) -> Model:
        return Model(best.params, self.config, self.alphabet, *history, best.epoch, failed)

    def start(self, job: Job) -> Progress:
        params = initial_params(job.key(0), self.config, self.marker + 1)
        usable = job.text.usable if job.validation is None else job.text.usable & job.validation.usable
        state = self._optimizer(job).init(params)
        return Progress(params, state, jnp.int32(0), Best(params, jnp.int32(0), jnp.float32(jnp.inf)), ~usable)

    def epoch(self, job: Job, progress: Progress) -> tuple[Progress, tuple[Array, Array | None]]:
        """One pass in a new order, and its training and validation losses. The last batch may be a smaller one."""
        epochs, text = progress.epochs + 1, job.text
        order_key, dropout_key = jax.random.split(job.key(epochs))
        order = jnp.pad(_shuffled(order_key, text), (0, self.batch_size), constant_values=len(text.lengths))

        def step(state: tuple[Array, Params, Any, Array]) -> tuple[Array, Params, Any, Array]:
            done, params, optimizer_state, total = state
            chosen = lax.dynamic_slice_in_dim(order, done, self.batch_size)
            loss, gradient = self.gradient(params, text, chosen, dropout_key)
            updates, optimizer_state = self._optimizer(job).update(gradient, optimizer_state, params)
            return done + self.batch_size, optax.apply_updates(params, updates), optimizer_state, total + loss

        start = jnp.int32(0), progress.params, progress.optimizer_state, jnp.float32(0)
        _, params, optimizer_state, total = lax.while_loop(lambda state: state[0] < text.num_strings, step, start)
        loss, validation_loss = total / text.sizes.sum(), None
        if job.validation is not None:
            validation_loss = mean_loss(self.config, self.layout, self.marker, params, job.validation)

        score = loss if validation_loss is None else validation_loss
        failed = progress.failed | ~jnp.stack([jnp.isfinite(x).all() for x in (loss, score, *params.values())]).all()
        latest = Best(jax.tree.map(lambda leaf: jnp.where(failed, jnp.nan, leaf), params), epochs, score)
        better = (score < progress.best.loss) | (validation_loss is None) | failed
        best = jax.tree.map(functools.partial(jnp.where, better), latest, progress.best)
        return Progress(params, optimizer_state, epochs, best, failed), (loss, validation_loss)

    def gradient(
        self, params: Params, text: Text, chosen: Int[Array, " batch"], key: PRNGKeyArray
    ) -> tuple[Float[Array, ""], Params]:
        """The summed loss of the chosen strings, and the gradient of their mean loss a token."""

        def add(sums: Any, rows: Rows) -> Any:
            dropout = Dropout.of(key, rows.ids)
            terms = jax.value_and_grad(summed_loss, 2)(self.config, self.marker, params, rows, dropout)
            return jax.tree.map(jnp.add, sums, terms)

        zeros = jnp.float32(0), jax.tree.map(jnp.zeros_like, params)
        loss, gradient = fold_rows(add, zeros, text, chosen, self.layout, self.marker)
        tokens = text.sizes_of(chosen).sum()
        return loss, jax.tree.map(lambda leaf: leaf / tokens, gradient)

    def memory(self, jobs: Job) -> int:
        """A generous estimate of the bytes that training one of these takes."""

        def held(job: Job) -> Any:
            progress, zeros = self.start(job), jnp.zeros(self.layout[:2], jnp.int32)
            rows, dropout = Rows(zeros, zeros, zeros, zeros), Dropout.of(job.key(0), zeros)
            loss = functools.partial(summed_loss, self.config, self.marker, rows=rows, dropout=dropout)
            return job, progress, jax.vjp(loss, progress.params)[1]

        shapes = jax.tree.leaves(jax.eval_shape(held, jax.tree.map(lambda leaf: leaf[0], jobs)))
        return 4 * sum(shape.size * shape.dtype.itemsize for shape in shapes)

    def _optimizer(self, job: Job) -> optax.GradientTransformation:
        return self.optimizer or optax.chain(optax.clip_by_global_norm(_CLIP), optax.adam(job.learning_rate))


def _shuffled(key: PRNGKeyArray, text: Text) -> Int[Array, " strings"]:
    """The strings' numbers in a random order that does not depend on the room after them, which comes last."""
    numbers = jnp.arange(len(text.lengths), dtype=jnp.int32)
    return lax.sort((text.lengths < 0, random_words(key, numbers), numbers), num_keys=3)[2]
