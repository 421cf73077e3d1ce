"""A deep decoder in stages, and with an accelerator's folded products, against one program."""

import dataclasses

import jax
import numpy as np
import pytest

from common_jax.backbones import random_backbone
from common_jax.backbones.lora import initial_adapters, lora_spec
from common_jax.training.stages import Staged
from tests.packed_problem import largest_relative_error
from tests.tiny_checkpoint import SETTINGS

WINDOWS = {"use_sliding_window": True, "sliding_window": 3}


def objective(model, layers, targets, **execution):
    settings = SETTINGS | model | {"num_hidden_layers": layers, "pad_token_id": 0}
    backbone = random_backbone(settings, attention="reference")
    lora = lora_spec(backbone.spec, targets, 2, 4, 0.3)
    decoder = backbone.network(lora)
    decoder = decoder.clone(execution=dataclasses.replace(decoder.execution, **execution))
    rows = backbone.tree([[5, 6, 7, 8, 9, 10], [5, 6, 11]]).pack(np.arange(2), 8, 2)
    random = np.random.default_rng(0)
    adapters = jax.tree.map(
        lambda x: 0.2 * random.standard_normal(x.shape, np.float32),
        initial_adapters(backbone.spec, lora, 0),
    )

    @jax.value_and_grad
    def total(adapters, weights, seed):
        states = decoder.apply({"params": weights, "lora": adapters}, rows, seed)
        return (states * np.arange(32)).sum()

    return total, (adapters, backbone.weights, np.uint32(7)), decoder.execution.mesh


def test_stages_give_the_value_and_gradients_of_one_program():
    kinds = ["full_attention", "sliding_attention"] * 4
    model = {"model_type": "qwen3", "layer_types": kinds, **WINDOWS}
    total, arguments, mesh = objective(model, 8, "v_proj")
    staged = Staged(total, mesh)
    assert largest_relative_error(staged(*arguments), jax.jit(total)(*arguments)) < 1e-4
    assert len(staged.compile(*arguments).programs) > 16


def test_more_layers_take_no_more_programs():
    def programs(layers):
        total, arguments, mesh = objective({}, layers, "v_proj")
        texts = Staged(total, mesh).compile(*arguments).texts
        return len(texts), len(set(texts))

    (few_calls, few), (many_calls, many) = programs(5), programs(9)
    assert many_calls == few_calls + 8
    assert many == few


@pytest.mark.parametrize(
    ("family", "targets"), [("qwen2", "q_proj,v_proj,up_proj,o_proj"), ("phi3", "all")]
)
def test_folded_products_equal_separate_ones(family, targets):
    def run(**execution):
        total, arguments, _ = objective({"model_type": family}, 2, targets, **execution)
        return jax.jit(total)(*arguments)

    assert largest_relative_error(run(joins_products=True, remat=True), run()) < 1e-4
