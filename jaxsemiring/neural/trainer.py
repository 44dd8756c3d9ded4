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
from jaxsemiring.numerics.staging import batch_max
from jaxsemiring.strings.alphabet import Alphabet

_CLIP = 0.25


class Job(NamedTuple):
    """All that one model's training depends on, besides the trainer."""

    seed: UInt32[Array, "2"]
    text: Text
    validation: Text | None
    learning_rate: Float[Array, ""]
    weight_decay: Float[Array, ""]
    patience: Int[Array, ""]
    """Training stops after this many epochs without a new best."""
    annealing: Float[Array, ""]
    """The share of its first value by which the learning rate falls in each epoch."""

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
    stopped: Bool[Array, ""]


class Losses(NamedTuple):
    """Nats per token, in one epoch or in each. An epoch that was not run has NaN."""

    training: Float[Array, "*epochs"]
    validation: Float[Array, "*epochs"] | None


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
        """Epoch after epoch, until the model stops or has had `epochs`."""

        def goes_on(state: tuple[Array, Progress, Losses]) -> Array:
            done, progress, _ = state
            return (done < epochs) & (batch_max(jnp.int32(~progress.stopped)) > 0)

        def record(state: tuple[Array, Progress, Losses]) -> tuple[Array, Progress, Losses]:
            done, progress, history = state
            progress, losses = self.epoch(job, progress)
            return done + 1, progress, jax.tree.map(lambda column, loss: column.at[done].set(loss), history, losses)

        unrun = jnp.full(epochs, jnp.nan, jnp.float32)
        history = Losses(unrun, None if job.validation is None else unrun)
        _, end, history = lax.while_loop(goes_on, record, (jnp.int32(0), self.start(job), history))
        return self.model(end.best, end.failed, history)

    def model(self, best: Best, failed: Bool[Array, ""], history: Losses) -> Model:
        return Model(best.params, self.config, self.alphabet, *history, best.epoch, failed)

    def start(self, job: Job) -> Progress:
        params = initial_params(job.key(0), self.config, self.marker + 1)
        usable = job.text.usable if job.validation is None else job.text.usable & job.validation.usable
        best = Best(params, jnp.int32(0), jnp.float32(jnp.inf))
        return Progress(
            params, self._optimizer(job, jnp.float32(0)).init(params), jnp.int32(0), best, ~usable, jnp.bool(False)
        )

    def epoch(self, job: Job, progress: Progress) -> tuple[Progress, Losses]:
        """One more epoch. A model that has stopped stays as it is, so that it can wait for others beside it."""
        # It is given no strings. Then the loops over them take no turn, and its mean losses are 0 / 0.
        active = ~progress.stopped
        epochs = progress.epochs + active
        params, optimizer_state, loss = self._one_pass(job, _if_active(job.text, active), progress, job.key(epochs))
        losses = Losses(loss, None)
        if job.validation is not None:
            held_out = _if_active(job.validation, active)
            losses = Losses(loss, mean_loss(self.config, self.layout, self.marker, params, held_out))

        finite = jnp.stack([jnp.isfinite(array).all() for array in jax.tree.leaves((losses, params))]).all()
        failed = progress.failed | (active & ~finite)
        score = loss if losses.validation is None else losses.validation
        latest = Best(jax.tree.map(lambda leaf: jnp.where(failed, jnp.nan, leaf), params), epochs, score)
        is_better = (score < progress.best.loss) | (losses.validation is None) | failed
        best = jax.tree.map(functools.partial(jnp.where, active & is_better), latest, progress.best)
        stopped = failed | (epochs - best.epoch >= job.patience)
        return Progress(params, optimizer_state, epochs, best, failed, stopped), losses

    def _one_pass(
        self, job: Job, text: Text, progress: Progress, key: PRNGKeyArray
    ) -> tuple[Params, Any, Float[Array, ""]]:
        """Update on every string once, in a new order, and give the mean loss. The last batch may be a smaller one."""
        order_key, dropout_key = jax.random.split(key)
        order = jnp.pad(_shuffled(order_key, text), (0, self.batch_size), constant_values=len(text.lengths))

        def step(state: tuple[Array, Params, Any, Array]) -> tuple[Array, Params, Any, Array]:
            done, params, optimizer_state, total = state
            chosen = lax.dynamic_slice_in_dim(order, done, self.batch_size)
            loss, gradient = self.gradient(params, text, chosen, dropout_key)
            elapsed = progress.epochs.astype(jnp.float32) + done / text.num_strings
            updates, optimizer_state = self._optimizer(job, elapsed).update(gradient, optimizer_state, params)
            return done + self.batch_size, optax.apply_updates(params, updates), optimizer_state, total + loss

        start = jnp.int32(0), progress.params, progress.optimizer_state, jnp.float32(0)
        _, params, optimizer_state, total = lax.while_loop(lambda state: state[0] < text.num_strings, step, start)
        return params, optimizer_state, total / text.sizes.sum()

    def gradient(
        self, params: Params, text: Text, chosen: Int[Array, " batch"], key: PRNGKeyArray
    ) -> tuple[Float[Array, ""], Params]:
        """The summed loss of the chosen strings, and the gradient of their mean loss per token."""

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

    def _optimizer(self, job: Job, elapsed: Float[Array, ""]) -> optax.GradientTransformation:
        """After so many epochs."""
        rate = job.learning_rate * (1 - job.annealing * elapsed)
        adamw = optax.adamw(rate, weight_decay=job.weight_decay)
        return self.optimizer or optax.chain(optax.clip_by_global_norm(_CLIP), adamw)


def _if_active(text: Text, active: Bool[Array, ""]) -> Text:
    """The text, or else one without strings."""
    return text._replace(lengths=jnp.where(active, text.lengths, -1))


def _shuffled(key: PRNGKeyArray, text: Text) -> Int[Array, " strings"]:
    """The strings' numbers in a random order that does not depend on the room after them, which comes last."""
    numbers = jnp.arange(len(text.lengths), dtype=jnp.int32)
    return lax.sort((text.lengths < 0, random_words(key, numbers), numbers), num_keys=3)[2]
