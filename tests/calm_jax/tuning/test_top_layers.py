"""Fine-tuning the top layers from stored states, against running every layer at each step."""

import numpy as np
import peft
import pytest
import transformers

from calm_jax import CalmClassifier
from calm_jax.tuning import recipes
from common_jax.backbones import lower_layers
from common_jax.backbones.encoder import Encoder
from common_jax.errors import InputError
from tests.packed_problem import largest_relative_error
from tests.tiny_bert import save_bert
from tests.tiny_checkpoint import save_checkpoint, toy_cohort
from tests.tiny_models import last_states

X, Y, _ = toy_cohort(200)
TOP = dict(tuned_layers=1, epochs=2, batch_size=64, balance=False, patience=None, verbose=False)
TOP |= dict(learning_rate=0.01, token_budget=256, bags=1, attention="reference")
CASES = {
    "the paper's": dict(recipe="paper"),
    "the default, in pieces": dict(channels="language", max_segment_tokens=16),
    "an encoder": dict(channels="language"),
}


@pytest.fixture(scope="module")
def fit(tmp_path_factory):
    decoder = save_checkpoint(tmp_path_factory.mktemp("decoder"), layers=3)
    encoder = save_bert(tmp_path_factory.mktemp("encoder"), layers=3)

    def fit(case="the paper's", **settings):
        backbone = encoder if case == "an encoder" else decoder
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(recipes, "_improves", lambda *_: True)
            return CalmClassifier(backbone, **TOP | CASES[case] | settings).fit(X, Y)

    return fit


@pytest.mark.parametrize("case", CASES)
def test_stored_states_give_the_losses_of_running_every_layer(fit, case, monkeypatch, tmp_path):
    model = fit(case)
    monkeypatch.setattr(Encoder, "keeping_lower_layers", lambda encoder: encoder)
    slow = fit(case)
    losses = [[epoch["loss"] for epoch in each.history_] for each in (model, slow)]
    np.testing.assert_allclose(*losses, rtol=1e-3)
    assert list(model.model_.adapters) == ["layers_2"]
    assert all(adapter["b"].any() for adapter in model.model_.adapters["layers_2"].values())
    assert model.model_.encoder.lower is None

    model.save(tmp_path)
    loaded = CalmClassifier.load(tmp_path).decision_function(X)
    np.testing.assert_allclose(loaded, model.decision_function(X), atol=1e-5)


@pytest.mark.parametrize("case", CASES)
def test_the_lower_layers_read_each_segment_once(fit, case, monkeypatch):
    read, encode = [], lower_layers.encode_tokens

    def counted(network, variables, tree, budget):
        for segment, states in encode(network, variables, tree, budget):
            read.append(states.round(3).tobytes())
            yield segment, states

    monkeypatch.setattr(lower_layers, "encode_tokens", counted)
    fit(case, epochs=3)
    assert len(read) == len(set(read)) >= 3


def test_states_that_moved_to_a_file_give_the_same_fit(fit, monkeypatch):
    in_memory = fit().model_.adapters
    monkeypatch.setattr(lower_layers, "_MOST_BYTES_IN_MEMORY", 1000)
    assert largest_relative_error(fit().model_.adapters, in_memory) == 0


def test_a_full_disk_names_the_cure(fit, monkeypatch):
    def write(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(lower_layers.tempfile.SpooledTemporaryFile, "write", write)
    with pytest.raises(InputError, match=r"No space left on device.*TMPDIR"):
        fit()


def test_peft_gives_our_states_from_the_exported_top_layers(fit, tmp_path):
    model, segments = fit(tuned_layers=2), [[1, 7, 8, 9, 0], [1, 40, 0]]
    model.export_adapters(tmp_path)
    base = transformers.AutoModelForCausalLM.from_pretrained(model.backbone)
    adapted = peft.PeftModel.from_pretrained(base, tmp_path).eval()
    ours = model.model_.encoder.segment_states(segments)
    theirs = last_states(adapted.get_decoder(), segments).detach().numpy()
    with adapted.disable_adapter():
        without = last_states(adapted.get_decoder(), segments).detach().numpy()
    assert np.abs(ours - theirs).max() < 1e-4 < 0.01 < np.abs(ours - without).max()
    assert not any("layers.0." in name and "lora" in name for name in adapted.state_dict())


@pytest.mark.parametrize(("layers", "message"), [(4, "Give 1 to 3"), (0, "tuned_layers must be")])
def test_more_layers_than_there_are_or_none_are_refused(fit, layers, message):
    with pytest.raises(InputError, match=message):
        fit(tuned_layers=layers)


def test_a_start_with_other_tuned_layers_is_refused(fit, tmp_path):
    fit().save(tmp_path)
    with pytest.raises(InputError, match="and tuned_layers 1"):
        fit(tuned_layers=2, init_from=tmp_path)
