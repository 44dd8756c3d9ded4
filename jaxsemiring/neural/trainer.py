"""Training one network, in pure functions of the form that `batches` maps: of one member, and what all share."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import lax
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, UInt32

from jaxsemiring.neural.config import Config, Layout, Params, initial_params
from jaxsemiring.neural.dropout import Dropout, random_words
from jaxsemiring.neural.model import Model
from jaxsemiring.neural.packing import Examples, Rows, fold_rows
from jaxsemiring.neural.predict import Predictor
from jaxsemiring.numerics.staging import batch_max
from jaxsemiring.status import Status, or_nan
from jaxsemiring.strings.alphabet import Alphabet

_CLIP = 0.25


class Job(NamedTuple):
    """All that one model's training depends on, besides the trainer."""

    seed: UInt32[Array, "2"]
    text: Examples
    validation: Examples | None
    learning_rate: Float[Array, ""]
    weight_decay: Float[Array, ""]
    epochs: Int[Array, ""]
    patience: Int[Array, ""]
    """Training stops sooner after this many epochs without a new best."""
    annealing: Float[Array, ""]
    """The share of its first value by which the learning rate falls in each epoch."""
    checkpoints: Int[Array, " checkpoints"]
    """The epochs after which the parameters are kept."""
    init: Params | None
    """The first parameters, if they are not drawn."""

    def key(self, epoch: Int[Array, ""] | int) -> PRNGKeyArray:
        return jax.random.fold_in(jax.random.wrap_key_data(self.seed, impl="threefry2x32"), epoch)


class Progress(NamedTuple):
    params: Params
    optimizer_state: optax.OptState
    epochs: Int[Array, ""]
    model: Model
    """The result, if training stopped now."""
    lowest_loss: Float[Array, ""]
    stopped: Bool[Array, ""]


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class Trainer:
    """What the models of one compiled program share."""

    config: Config
    layout: Layout
    alphabet: Alphabet
    batch_size: int
    optimizer: optax.GradientTransformation | None
    most_epochs: int

    def predictor(self, params: Params) -> Predictor:
        return Predictor(params, self.config, len(self.alphabet))

    def one_pass(
        self, job: Job, text: Examples, progress: Progress, key: PRNGKeyArray
    ) -> tuple[Params, Any, Float[Array, ""]]:
        """Update on every string once, in a new order, and give the mean loss. The last batch may be a smaller one."""
        order_key, dropout_key = jax.random.split(key)
        order = jnp.pad(_shuffled(order_key, text), (0, self.batch_size), constant_values=len(text.sizes))

        def step(state: tuple[Array, Params, Any, Array]) -> tuple[Array, Params, Any, Array]:
            done, params, optimizer_state, total = state
            chosen = lax.dynamic_slice_in_dim(order, done, self.batch_size)
            loss, gradient = self.gradient(params, text, chosen, dropout_key)
            elapsed = progress.epochs.astype(jnp.float32) + done / text.num_strings
            updates, optimizer_state = self.optimizer_at(job, elapsed).update(gradient, optimizer_state, params)
            return done + self.batch_size, optax.apply_updates(params, updates), optimizer_state, total + loss

        first = jnp.int32(0), progress.params, progress.optimizer_state, jnp.float32(0)
        _, params, optimizer_state, total = lax.while_loop(lambda state: state[0] < text.num_strings, step, first)
        return params, optimizer_state, total / text.sizes.sum()

    def gradient(
        self, params: Params, text: Examples, chosen: Int[Array, " batch"], key: PRNGKeyArray
    ) -> tuple[Float[Array, ""], Params]:
        """The summed loss of the chosen strings, and the gradient of their mean loss per token."""
        predictor = self.predictor(params)

        def add(sums: Any, rows: Rows) -> Any:
            loss, gradient = jax.value_and_grad(Predictor.summed_loss)(predictor, rows, Dropout.of(key, rows.ids))
            return jax.tree.map(jnp.add, sums, (loss, gradient.params))

        zeros = jnp.float32(0), jax.tree.map(jnp.zeros_like, params)
        loss, gradient = fold_rows(add, zeros, text, chosen, self.layout, predictor.marker)
        tokens = text.sizes_of(chosen).sum()
        return loss, jax.tree.map(lambda leaf: leaf / tokens, gradient)

    def memory(self, jobs: Job) -> int:
        """A generous estimate of the bytes that training one of these takes."""

        def held(job: Job) -> Any:
            progress, zeros = start(job, self), jnp.zeros(self.layout[:2], jnp.int32)
            rows, dropout = Rows(zeros, zeros, zeros, zeros), Dropout.of(job.key(0), zeros)
            _, pull_back = jax.vjp(lambda params: self.predictor(params).summed_loss(rows, dropout), progress.params)
            return job, progress, pull_back

        shapes = jax.tree.leaves(jax.eval_shape(held, jax.tree.map(lambda leaf: leaf[0], jobs)))
        return 4 * sum(shape.size * shape.dtype.itemsize for shape in shapes)

    def optimizer_at(self, job: Job, elapsed: Float[Array, ""]) -> optax.GradientTransformation:
        """After so many epochs."""
        rate = job.learning_rate * (1 - job.annealing * elapsed)
        adamw = optax.adamw(rate, weight_decay=job.weight_decay)
        return self.optimizer or optax.chain(optax.clip_by_global_norm(_CLIP), adamw)


def start(job: Job, trainer: Trainer) -> Progress:
    params = initial_params(job.key(0), trainer.config, len(trainer.alphabet) + 1) if job.init is None else job.init
    unrun = jnp.full(trainer.most_epochs, jnp.nan, jnp.float32)
    held_out = job.text if job.validation is None else job.validation
    failed = (job.text.status != Status.OK.value) | (held_out.status != Status.OK.value)
    losses = unrun, None if job.validation is None else unrun
    # Only the checkpoint of epoch 0 is known yet. One that training does not reach stays NaN.
    room = len(job.checkpoints)
    repeated = {name: jnp.broadcast_to(array, (room, *array.shape)) for name, array in params.items() if room}
    stored = or_nan(failed | (job.checkpoints > 0), repeated)
    model = Model(params, trainer.config, trainer.alphabet, *losses, jnp.int32(0), failed, (), stored)
    optimizer_state = trainer.optimizer_at(job, jnp.float32(0)).init(params)
    return Progress(params, optimizer_state, jnp.int32(0), model, jnp.float32(jnp.inf), jnp.bool(False))


def epoch(member: tuple[Job, Progress], trainer: Trainer) -> Progress:
    """One more epoch. A model that has stopped stays as it is, so that it can wait for others beside it."""
    job, progress = member
    active, model = ~progress.stopped, progress.model
    epochs = progress.epochs + active

    def if_active(text: Examples) -> Examples:
        """Without strings the loops over them take no turn, and the mean loss is 0 / 0, as of an epoch not run."""
        return text._replace(sizes=text.sizes * active)

    params, optimizer_state, loss = trainer.one_pass(job, if_active(job.text), progress, job.key(epochs))
    score, is_better = loss, active
    losses, validation_losses = model.losses.at[progress.epochs].set(loss), model.validation_losses
    if job.validation is not None and validation_losses is not None:
        score = trainer.predictor(params).mean_loss(if_active(job.validation), trainer.layout)
        is_better = score < progress.lowest_loss
        validation_losses = validation_losses.at[progress.epochs].set(score)

    finite = jnp.stack([jnp.isfinite(array).all() for array in jax.tree.leaves((loss, score, params))]).all()
    failed = model.failed | (active & ~finite)
    latest, best = (or_nan(failed, params), epochs, score), (model.params, model.epoch, progress.lowest_loss)
    kept, its_epoch, lowest = jax.tree.map(functools.partial(jnp.where, active & (is_better | failed)), latest, best)
    is_due = active & ~failed & (job.checkpoints == epochs)
    choose: Callable = jax.vmap(jnp.where, (0, None, 0))
    stored = {name: choose(is_due, params[name], old) for name, old in model.checkpoint_params.items()}
    model = Model(kept, model.config, model.alphabet, losses, validation_losses, its_epoch, failed, (), stored)
    stopped = failed | (epochs >= job.epochs) | (epochs - its_epoch >= job.patience)
    return Progress(params, optimizer_state, epochs, model, lowest, stopped)


def fit(job: Job, trainer: Trainer) -> Model:
    """Epoch after epoch, until the model stops."""

    def goes_on(progress: Progress) -> Array:
        return batch_max(jnp.int32(~progress.stopped)) > 0

    return lax.while_loop(goes_on, lambda progress: epoch((job, progress), trainer), start(job, trainer)).model


def _shuffled(key: PRNGKeyArray, text: Examples) -> Int[Array, " strings"]:
    """The strings' numbers in a random order that does not depend on the room after them, which comes last."""
    numbers = jnp.arange(len(text.sizes), dtype=jnp.int32)
    return lax.sort((text.sizes == 0, random_words(key, numbers), numbers), num_keys=3)[2]
