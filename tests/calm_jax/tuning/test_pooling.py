"""Training on texts in pieces, against the states that scoring reads for the same texts."""

import jax
import pandas as pd
import pytest
from scipy.special import log_softmax

from calm_jax.model.segments import Segmenter
from calm_jax.model.states import state_table
from calm_jax.model.variants import choose_form
from common_jax.backbones import load_decoder
from common_jax.backbones.encoder import Encoder
from tests.packed_problem import Problem, head_outputs, largest_relative_error

TEXTS = pd.DataFrame(
    {
        "a": [
            "",
            "short",
            "a text of a good many words, in five pieces or so, and then some more of them",
        ]
        * 2,
        "b": "never read",
        "c": ["", "", "short", "twenty-one letters in", "short", "x"],
    }
)


@pytest.mark.parametrize("pooling", ["mean", "eos"])
def test_a_step_has_the_scored_loss_and_one_gradient_however_it_is_packed(tiny_checkpoint, pooling):
    backbone = load_decoder(tiny_checkpoint, 1, attention="reference")
    problem = Problem(backbone, records=6, targets="v_proj")
    limit = 16 if pooling == "mean" else 60
    segmenter = Segmenter(choose_form("calm", "abc"), {}, limit, None, pooling, ((0,), (), (2,)))
    problem.records, params = segmenter(TEXTS, backbone), problem.params
    encoder = Encoder(backbone, problem.lora, token_budget=64).with_adapters(params["lora"])
    table = state_table(encoder, segmenter.prepare(TEXTS, backbone), 3)
    z = head_outputs(table, params, problem.standardiser).mean(axis=1) + params["heads"]["bias"]

    whole = problem.loss_and_gradients(problem.batch(budget=256))
    assert whole[0] == pytest.approx(-log_softmax(z, 1)[range(6), problem.labels].mean(), rel=1e-5)
    assert all(x.any() for x in jax.tree.leaves(whole[1]))
    if pooling == "mean":
        assert problem.packer(budget=64, spread=True)._is_spread.any()
        spread = problem.loss_and_gradients(problem.batch(budget=64, spread=True))
        assert largest_relative_error(spread, whole) < 1e-4
