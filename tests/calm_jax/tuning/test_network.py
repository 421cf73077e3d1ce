"""The packed step against the paper's formula on separate passes."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from calm_jax.model.states import state_table
from calm_jax.tuning import network
from common_jax.backbones import load_backbone
from common_jax.backbones.encoder import Encoder
from common_jax.backbones.packing import PackedRows
from tests.packed_problem import Problem, head_outputs, largest_relative_error


@pytest.fixture(scope="module")
def problem(tiny_checkpoint):
    return Problem(load_backbone(tiny_checkpoint))


@pytest.fixture(scope="module")
def separately(problem, tiny_checkpoint):
    """Loss, gradients and logits, from one dense causal pass for each cell."""
    decoder = load_backbone(tiny_checkpoint, attention="reference").network(problem.lora)
    cells = [problem.records.segments[index] for index in problem.records.index.ravel()]
    width = max(map(len, cells))
    tokens = np.stack([np.pad(cell, (0, width - len(cell))) for cell in cells])
    ends = np.array([[len(cell) - 1] for cell in cells])

    def objective(params):
        def alone(cell):
            row = (
                cell[0],
                jnp.arange(width),
                jnp.full(width, width),
                jnp.zeros(width, bool),
                cell[1],
            )
            variables = {"params": problem.backbone.weights, "lora": params["lora"]}
            return decoder.apply(variables, PackedRows(*row))[0]

        h = jax.lax.map(alone, (tokens, ends)).reshape(*problem.records.index.shape, -1)
        h = (h - problem.standardiser.means) / problem.standardiser.scales[:, None]
        z = jnp.einsum("rmh,mhc->rc", h, params["heads"]["weights"]) / h.shape[1]
        z += params["heads"]["bias"]
        return -jax.nn.log_softmax(z)[np.arange(len(z)), problem.labels].mean(), z

    (loss, z), gradients = jax.jit(jax.value_and_grad(objective, has_aux=True))(problem.params)
    return loss, gradients, z


@pytest.mark.parametrize(
    ("budget", "share", "split"), [(2048, True, False), (64, True, True), (128, False, True)]
)
def test_packed_loss_and_gradients_equal_separate_passes(problem, separately, budget, share, split):
    batch = problem.batch(budget, share)
    assert (len(batch.microbatches) > 1) == split
    assert (batch.counts["computed_tokens"] < batch.counts["tokens"]) == share
    assert largest_relative_error(problem.loss_and_gradients(batch), separately[:2]) < 1e-5


def test_scoring_in_chunks_equals_separate_passes(problem, separately):
    encoder = Encoder(problem.backbone, problem.lora, 64).with_adapters(problem.params["lora"])
    table = state_table(encoder, problem.records, problem.records.index.shape[1])
    terms = head_outputs(table, problem.params, problem.standardiser)
    logits = terms.mean(axis=1) + problem.params["heads"]["bias"]
    assert largest_relative_error(logits, separately[2]) < 1e-5


def test_dropout_follows_its_seed(problem):
    every = np.arange(len(problem.labels))
    packer = problem.packer(None)
    loss = jax.jit(network.Loss(problem.backbone.network(problem.lora)))
    batches = [packer.pack(every, np.random.default_rng(seed)) for seed in (0, 0, 1)]
    first, again, other = (loss(problem.params, problem.frozen, b.microbatches[0]) for b in batches)
    assert first == again != other


def test_an_update_applies_the_whole_batchs_gradient_and_donates_its_state(problem, separately):
    before = problem.step.initial_state(problem.params)
    after, figures = problem.step(before, problem.frozen, problem.batch(64).microbatches)
    adam = optax.chain(optax.clip_by_global_norm(1), optax.scale_by_adam())
    moments = adam.update(separately[1], adam.init(problem.params))[1][1].mu
    for group, expected in moments.items():
        found = optax.tree.get(after.optimizer[1].inner_states[group], "mu")[group]
        assert largest_relative_error(found, expected) < 1e-5
    assert largest_relative_error(after.params, problem.params) > 1
    np.testing.assert_allclose(figures, [separately[0], optax.tree.norm(separately[1])], rtol=1e-5)
    assert not any(x.any() for x in jax.tree.leaves(after.sums))
    assert before.params["heads"]["weights"].is_deleted()
