"""The warning about a component that the backbone's vocabulary lacks."""

import pytest

from common_jax.backbones import load_backbone
from common_jax.backbones.backbone import load_without_weights
from common_jax.backbones.encoder import Encoder
from tests.tiny_bert import save_bert
from tests.tiny_encoders import save_encoder

CHINESE = ["咽痛 呕吐 胸痛", "头晕 胃胀", "腹泻 ok"]
ENGLISH = ["no chest pain since the morning ✓", "short of breath"]


def warnings(caplog):
    return [record.getMessage() for record in caplog.records if "unknown" in record.getMessage()]


@pytest.mark.parametrize("pooling", ["mean", "token"])
def test_one_warning_names_the_component_and_quotes_no_text(tmp_path_factory, pooling, caplog):
    encoder = Encoder(load_backbone(save_bert(tmp_path_factory.mktemp("bert")), 1))
    for _ in range(2):
        encoder.states([("History:", ENGLISH), ("Note:", CHINESE)], 64, pooling)
    (warning,) = warnings(caplog)
    assert "3 distinct text(s) of 'Note'" in warning
    assert "multilingual" in warning
    assert warning.isascii()


def test_the_share_leaves_out_the_lead_and_the_frame(tmp_path, caplog):
    tokenizer = load_without_weights(save_bert(tmp_path))[1]
    tokenizer.pieces("What does the triage nurse's note say?", CHINESE, 64)
    # Twelve characters, and "ok".
    assert f"reads {12 / 13:.0%} of" in warnings(caplog)[0]


@pytest.mark.parametrize(("family", "warns"), [("xlm-roberta", True), ("roberta", False)])
def test_sentencepiece_can_lack_a_script_and_bytes_cannot(tmp_path, family, warns, caplog):
    tokenizer = load_without_weights(save_encoder(family, tmp_path))[1]
    tokenizer.pieces("Note:", CHINESE, 64)
    assert len(warnings(caplog)) == warns
