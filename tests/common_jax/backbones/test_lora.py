import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from common_jax.backbones import random_backbone
from common_jax.backbones.decoder.spec import read_spec
from common_jax.backbones.lora import (
    Adapter,
    Dropout,
    LoraSpec,
    column_bits,
    initial_adapters,
    keep_mask,
    lora_spec,
)
from common_jax.errors import InputError
from tests.tiny_checkpoint import SETTINGS


def mask(seed, stream, rate=0.05):
    return np.asarray(keep_mask(jnp.uint32(seed), column_bits(stream, 576), 1024, rate))


@pytest.mark.parametrize("rate", [0.05, 0.5])
@pytest.mark.parametrize("seed", [0, 1, 2**32 - 1])
def test_dropout_counts_are_binomial_overall_by_row_and_by_column(seed, rate):
    dropped = ~mask(seed, "q", rate)
    assert stats.binomtest(dropped.sum(), dropped.size, rate).pvalue > 1e-4
    for axis in (0, 1):
        counts, n = dropped.sum(axis), dropped.shape[axis]
        spread = ((counts - n * rate) ** 2).sum() / (n * rate * (1 - rate))
        assert 1e-4 < stats.chi2.cdf(spread, len(counts)) < 1 - 1e-4


def test_dropout_is_uncorrelated_across_seeds_streams_and_neighbours():
    first = mask(0, "q")
    for other in (mask(1, "q"), mask(0, "k"), np.roll(first, 1, 0), np.roll(first, 1, 1)):
        assert abs(np.corrcoef(first.ravel(), other.ravel())[0, 1]) < 4 / np.sqrt(first.size)


def test_dropout_keeps_an_adapters_mean_output():
    adapter = Adapter(LoraSpec(("q_proj",), rank=2, alpha=6, dropout=0.3), 1, 50, name="q")
    variables = {"lora": {"a": jnp.ones((2, 50)), "b": jnp.ones((1, 2))}}
    x = jnp.ones((2000, 50))
    np.testing.assert_allclose(adapter.apply(variables, x, None), 3 * 2 * 50)
    noisy = adapter.apply(variables, x, Dropout(jnp.uint32(7), {"q": column_bits("q", 50)}))
    assert noisy.std() > 10
    np.testing.assert_allclose(noisy.mean(), 300, rtol=0.01)


@pytest.mark.parametrize("family", ["qwen2", "qwen3", "gemma3_text", "phi3"])
def test_flax_init_gives_the_variables_that_loading_gives(family):
    backbone = random_backbone(SETTINGS | {"model_type": family, "pad_token_id": 0}, num_layers=1)
    lora = lora_spec(backbone.spec, "all", 4, 8, 0.1)
    rows = backbone.tree([[3, 4]]).pack(np.array([0]), 8, 1)
    made = jax.eval_shape(backbone.network(lora).init, jax.random.key(0), rows)
    loaded = {"params": backbone.weights, "lora": initial_adapters(backbone.spec, lora, 0)}
    assert jax.tree.map(np.shape, made) == jax.tree.map(np.shape, loaded)


def test_targets_are_groups_or_the_checkpoints_own_names():
    phi = read_spec(SETTINGS | {"model_type": "phi3", "pad_token_id": 0})
    assert lora_spec(phi, "attention", 4, 8, 0).targets == ("qkv_proj", "o_proj")
    assert lora_spec(phi, ["down_proj", "o_proj"], 4, 8, 0).targets == ("o_proj", "down_proj")
    with pytest.raises(InputError, match=r"no LoRA target 'q_proj'.*qkv_proj"):
        lora_spec(phi, "q_proj", 4, 8, 0)
    with pytest.raises(InputError, match="dropout 1"):
        lora_spec(phi, "all", 4, 8, 1)
