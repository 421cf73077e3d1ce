import jax
import numpy as np
import peft
import pytest
import transformers

from common_jax.backbones import load_decoder
from common_jax.backbones.encoding import encode
from common_jax.backbones.lora import initial_adapters, lora_spec
from common_jax.backbones.peft_export import write_adapters
from common_jax.errors import InputError
from tests.tiny_models import last_states, save_tiny_model


@pytest.mark.parametrize("family", ["qwen3", "gemma3", "phi3"])
def test_peft_gives_our_hidden_states_from_the_exported_adapters(family, tmp_path):
    save_tiny_model(family, tmp_path)
    backbone, random = load_decoder(tmp_path, attention="reference"), np.random.default_rng(0)
    lora = lora_spec(backbone.spec, "all", 4, 12, 0.1)
    shapes = initial_adapters(backbone.spec, lora, 0)
    adapters = jax.tree.map(lambda x: np.float32(0.05 * random.normal(size=x.shape)), shapes)
    write_adapters(backbone, lora, adapters, tmp_path / "adapters")

    segments = [random.integers(2, 300, length).tolist() for length in (1, 9, 30)]
    variables = {"params": backbone.weights, "lora": adapters}
    ((order, ours),) = encode(backbone.network(lora), variables, backbone.tree(segments), 64)
    base = transformers.AutoModelForCausalLM.from_pretrained(tmp_path)
    adapted = peft.PeftModel.from_pretrained(base, tmp_path / "adapters").eval()
    theirs = last_states(adapted.get_decoder(), segments).detach().numpy()[order]
    with adapted.disable_adapter():
        without = last_states(adapted.get_decoder(), segments).detach().numpy()[order]
    assert np.abs(ours - theirs).max() < 1e-4 < 0.1 < np.abs(ours - without).max()
    assert not any("vision" in name and "lora" in name for name in adapted.state_dict())


def test_a_frozen_backbone_has_nothing_to_export(tiny_checkpoint, tmp_path):
    backbone = load_decoder(tiny_checkpoint)
    with pytest.raises(InputError, match="no adapters"):
        write_adapters(backbone, lora_spec(backbone.spec, "none", 4, 8, 0), {}, tmp_path)
