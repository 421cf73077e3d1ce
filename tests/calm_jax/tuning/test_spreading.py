"""Records longer than the token budget, against the same records in one long row."""

import logging

import jax
import numpy as np
import pytest

from calm_jax import CalmClassifier
from calm_jax.model.segments import Segmented
from calm_jax.model.variants import choose_form
from calm_jax.tuning.network import Objective
from calm_jax.tuning.spreading import BackwardRow
from common_jax.backbones import load_decoder
from tests.packed_problem import Problem, largest_relative_error


@pytest.fixture(scope="module")
def problem(tiny_checkpoint):
    """CALM² with a teacher, since pairs and soft targets both need a whole record's states."""
    objective = Objective(choose_form("calm2", "abc", pair_rank=2), temperature=2, alpha=0.4)
    backbone = load_decoder(tiny_checkpoint, 1, attention="reference")
    return Problem(backbone, objective=objective, targets="v_proj")


def row_lengths(problem, batch):
    parts = batch.microbatches(problem.step.initial_state(problem.params).params)
    return [len(part.row.rows.tokens) for part in parts if isinstance(part, BackwardRow)]


def test_spread_records_give_the_loss_and_gradients_of_one_long_row(problem):
    spread = problem.batch(budget=64, spread=True)
    assert len(row_lengths(problem, spread)) > 1
    expected = problem.loss_and_gradients(problem.batch())
    assert largest_relative_error(problem.loss_and_gradients(spread), expected) < 1e-5


@pytest.mark.slow
def test_both_passes_over_a_row_drop_the_same_units(problem):
    """Otherwise the gradient would not be the slope of the loss that is reported."""
    batch = problem.batch(budget=64, spread=True, dropout=np.random.default_rng(0))
    _, gradients = problem.loss_and_gradients(batch)
    size = np.sqrt(sum(np.sum(g**2) for g in jax.tree.leaves(gradients["lora"])))

    def loss_at(distance):
        moved = jax.tree.map(
            lambda x, g: np.float32(x + distance * g / size),
            problem.params["lora"],
            gradients["lora"],
        )
        return problem.loss_and_gradients(batch, problem.params | {"lora": moved})[0]

    assert (loss_at(0.01) - loss_at(-0.01)) / 0.02 == pytest.approx(size, rel=2e-3)


def test_only_a_single_segment_beyond_the_budget_gets_a_longer_row(problem, caplog):
    assert sorted(set(row_lengths(problem, problem.batch(budget=64, spread=True)))) == [64, 128]
    problem.packer(budget=64, spread=True).log_long_records()
    assert "2 records have a text that is read in one piece" in caplog.text
    assert "budget of 64 (the longest has 80)" in caplog.text


def test_records_of_16000_tokens_stay_within_the_budget(problem, monkeypatch):
    random = np.random.default_rng(0)
    segments = [random.integers(2, 300, 400) for _ in range(11 * 40)]
    monkeypatch.setattr(problem, "records", Segmented(segments, np.arange(440).reshape(11, 40)))
    rows = problem.batch(budget=1024, spread=True).counts
    assert rows["tokens"] == 11 * 16_000
    assert rows["row_tokens"] == 11 * 20 * 1024


@pytest.mark.slow
def test_a_model_of_16000_token_records_is_the_same_under_any_budget(tiny_checkpoint, caplog):
    random = np.random.default_rng(0)
    records = [
        {f"s{i:02}": "".join(random.choice(list("abcdef"), 393)) for i in range(40)}
        for _ in range(6)
    ]
    settings = dict(num_layers=1, epochs=1, batch_size=1, lora_dropout=0, lora_targets="v_proj")
    settings |= dict(recipe="paper")
    with caplog.at_level(logging.INFO):
        small, large = (
            CalmClassifier(tiny_checkpoint, token_budget=budget, **settings).fit(
                records, [0, 1] * 3
            )
            for budget in (2048, 16_384)
        )
    assert caplog.text.count("4 records have more tokens than the budget of 2,048") == 1
    assert "the longest has 16,000" in caplog.text
    np.testing.assert_allclose(
        small.contributions(records), large.contributions(records), atol=1e-4
    )
