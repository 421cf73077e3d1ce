"""What the convex fit spares itself: passes, second searches, and work that it has done."""

import logging

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from calm_jax import CalmClassifier
from calm_jax.frozen import language, solver
from calm_jax.frozen.penalties import Search
from calm_jax.frozen.preconditioner import inverse, low_rank_root
from calm_jax.model.blocks import block
from calm_jax.model.blocks.phrases import Phrases
from calm_jax.model.states import StateTable
from calm_jax.outcomes import outcome_of
from calm_jax.settings import make_segmenter
from calm_jax.tuning import recipes
from common_jax.training.mesh import make_mesh
from tests.calm_jax.test_auto import NEW, TUNED, X, Y

NO_BACKBONE = dict(channels="numbers,words", bags=2, verbose=False)


def calls_of(monkeypatch, owner, name):
    calls, function = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *x, **y: calls.append(x) or function(*x, **y))
    return calls


def test_a_sketch_of_full_rank_gives_the_exact_inverse():
    random = np.random.default_rng(0)
    design, scales = np.float32(random.normal(size=(2000, 12))), np.float32(random.random(12) + 0.1)
    root = low_rank_root(lambda x: design.T @ (design @ x), scales, len(design))
    other, x = np.float32(scales * 1.5), np.float32(random.normal(size=(12, 3)))
    expected = np.linalg.solve(np.eye(12) + (design * other).T @ (design * other), x)
    np.testing.assert_allclose(inverse(root, other)(x), expected, atol=1e-2 * abs(expected).max())


def test_the_preconditioner_spares_passes_and_leaves_the_optimum(monkeypatch):
    random = np.random.default_rng(0)
    features = np.float32(random.normal(size=(5000, 200)) / np.arange(1, 201))
    labels = 1 * (random.random(5000) < expit(features @ random.normal(size=200)))

    class Dense:
        not_negative = np.zeros(200, bool)

        def forward(self, coefficients):
            return np.tensordot(features, coefficients, 1)

        def backward(self, residuals):
            return np.tensordot(features.T, residuals, 1)

    def solved():
        loss = solver.Loss(outcome := outcome_of([0, 1]), outcome.targets(labels))
        fits = solver.Solver(Dense(), loss, np.ones((5000, 1)), np.zeros(1), np.full(200, 3.0))
        passes.clear()
        assert fits.converge(1e-4)
        return fits.logits, len(passes)

    passes = calls_of(monkeypatch, Dense, "backward")
    logits, few = solved()
    monkeypatch.setattr(solver, "inverse", lambda *_: np.copy)
    plain, many = solved()
    np.testing.assert_allclose(logits, plain, atol=0.01)
    assert 2 * few < many


@pytest.mark.parametrize("compiled", [False, True])
def test_tiles_give_the_products_of_the_centred_states(compiled, monkeypatch):
    monkeypatch.setattr(language, "_NUMBERS_WORTH_COMPILING", 0 if compiled else 2**40)
    random = np.random.default_rng(0)
    index = np.c_[random.integers(-1, 600, 900), random.integers(600, 610, 900)]
    table = StateTable(np.float32(random.normal(3, 1, (610, 8))), index)
    form = make_segmenter(CalmClassifier(), ["a", "b"], {"a": "text", "b": "text"}).form
    part = language.LanguagePart(table, form, np.ones(900), make_mesh())
    coefficients, residuals = (np.float32(random.normal(size=(n, 3))) for n in (24, 900))
    heads = part.weights(coefficients).reshape(2, 8, 3)
    centred = (table.states[index] - part.block.means) * (index >= 0)[..., None]
    logits = part.forward(coefficients)
    np.testing.assert_allclose(logits, np.einsum("rch,chn->rn", centred, heads), atol=1e-4)
    pulled = part.backward(residuals)
    np.testing.assert_allclose(pulled.T @ coefficients, residuals.T @ logits, atol=0.01)


def test_the_fit_does_not_depend_on_the_number_of_cores(monkeypatch):
    def risks(cores):
        monkeypatch.setattr(block, "core_count", lambda: cores)
        return CalmClassifier(**NO_BACKBONE).fit(X, Y).decision_function(NEW)

    whole = risks(1)
    monkeypatch.setattr(block, "_ENTRIES_WORTH_A_THREAD", 3000)
    np.testing.assert_array_equal(in_pieces := risks(4), risks(1))
    np.testing.assert_allclose(in_pieces, whole, atol=0.05)


def test_a_search_that_was_stopped_ends_where_it_would_have(tmp_path, caplog):
    def stop(step, _):
        if step == 4:
            raise InterruptedError

    expected, steps = CalmClassifier(**NO_BACKBONE).fit(X, Y).decision_function(NEW), []
    model = CalmClassifier(checkpoint_dir=tmp_path, checkpoint_seconds=0, **NO_BACKBONE)
    with pytest.raises(InterruptedError):
        model.set_params(callbacks=[stop]).fit(X, Y)
    with caplog.at_level(logging.INFO):
        model.set_params(callbacks=[lambda step, _: steps.append(step)], verbose=True).fit(X, Y)
    np.testing.assert_array_equal(model.decision_function(NEW), expected)
    assert steps[0] == 5
    assert "Resuming the search from step 4" in caplog.text


def test_tuning_that_is_not_kept_costs_no_second_search(tiny_checkpoint, monkeypatch):
    searches = calls_of(monkeypatch, Search, "run")
    monkeypatch.setattr(recipes, "_improves", lambda *_: False)
    model = CalmClassifier(tiny_checkpoint, **TUNED | dict(epochs=1)).fit(X, Y)
    assert (len(searches), model.selected_epoch_, model.learnt_from_validation_) == (1, 0, True)


def test_channels_are_left_out_only_on_request_and_change_no_risk(monkeypatch):
    refits = calls_of(monkeypatch, Search, "without")
    plain = CalmClassifier(**NO_BACKBONE).fit(X, Y)
    assert (list(plain.channel_scores_), refits) == (["all"], [])
    scored = CalmClassifier(score_channels=True, **NO_BACKBONE).fit(X, Y)
    assert set(scored.channel_scores_) == {"all", "without numbers", "without words"}
    np.testing.assert_array_equal(scored.predict_proba(NEW), plain.predict_proba(NEW))


def test_a_fit_makes_each_text_into_words_once(monkeypatch):
    calls = calls_of(monkeypatch, Phrases, "of")
    records = X.assign(other=X["note"].str.upper() + " Noted.")[["note", "other"]]
    CalmClassifier(**NO_BACKBONE).fit(records, Y)
    texts = pd.Series([text for some, _ in calls for text in some])
    assert set(texts) == {*records["note"], *records["other"]}
    assert texts.is_unique
