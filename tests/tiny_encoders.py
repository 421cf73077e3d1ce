"""Tiny random encoders, saved by transformers with a head, each with its kind of tokenizer."""

import json
import string

import torch
import transformers
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors

from tests.tiny_bert import WORDS, save_bert

torch.set_num_threads(1)

SPECIAL = ["<s>", "<pad>", "</s>", "<unk>", "<mask>"]
REACH = 4
SHAPES = dict(
    vocab_size=len(WORDS),
    hidden_size=32,
    intermediate_size=48,
    num_hidden_layers=3,
    num_attention_heads=4,
    max_position_embeddings=130,
)
MODERN = dict(
    SHAPES,
    max_position_embeddings=4096,
    local_attention=2 * REACH,
    global_attn_every_n_layers=3,
    global_rope_theta=900.0,
    local_rope_theta=30.0,
    pad_token_id=1,
    bos_token_id=0,
    cls_token_id=0,
    eos_token_id=2,
    sep_token_id=2,
)


def save_bytes_tokenizer(folder):
    """Byte-level BPE, in which a space merges with the letter after it."""
    merges = [("Ġ", letter) for letter in string.ascii_lowercase]
    words = [*SPECIAL, *sorted(pre_tokenizers.ByteLevel.alphabet()), *map("".join, merges)]
    tokenizer = Tokenizer(models.BPE({word: index for index, word in enumerate(words)}, merges))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.post_processor = processors.RobertaProcessing(("</s>", 2), ("<s>", 0), True, False)
    tokenizer.add_special_tokens(SPECIAL)
    tokenizer.save(str(folder / "tokenizer.json"))


def save_sentencepiece_tokenizer(folder):
    """As XLM-R's, whose special tokens are also words of its vocabulary."""
    letters = [*string.printable.strip(), "▁", *(f"▁{a}" for a in string.ascii_lowercase)]
    pieces = [(word, 0.0) for word in SPECIAL] + [(letter, -5.0) for letter in letters]
    tokenizer = Tokenizer(models.Unigram(pieces, unk_id=3))
    tokenizer.normalizer = normalizers.NFKC()
    steps = [pre_tokenizers.WhitespaceSplit(), pre_tokenizers.Metaspace()]
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(steps)
    frame = [("<s>", 0), ("</s>", 2)]
    tokenizer.post_processor = processors.TemplateProcessing("<s> $A </s>", None, frame)
    tokenizer.add_special_tokens(SPECIAL)
    tokenizer.save(str(folder / "tokenizer.json"))


ENCODERS = {
    "modernbert": (MODERN, save_bytes_tokenizer),
    "roberta": (SHAPES | dict(type_vocab_size=1, layer_norm_eps=1e-2), save_bytes_tokenizer),
    "xlm-roberta": (SHAPES | dict(type_vocab_size=1), save_sentencepiece_tokenizer),
    "distilbert": (
        dict(vocab_size=len(WORDS), dim=32, hidden_dim=48, n_layers=3, n_heads=4),
        save_bert,
    ),
}


def save_encoder(family, folder, **changes):
    settings, save_tokenizer = ENCODERS[family]
    folder.mkdir(exist_ok=True)
    save_tokenizer(folder)
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(family, **settings | changes)
    model = transformers.AutoModelForMaskedLM.from_config(config)
    with torch.no_grad():
        for weight in model.parameters():
            weight.add_(0.2 * torch.randn_like(weight))
    model.save_pretrained(folder)
    return folder


def change_config(folder, without=(), **changes):
    path = folder / "config.json"
    kept = {key: value for key, value in json.loads(path.read_text()).items() if key not in without}
    path.write_text(json.dumps(kept | changes))


@torch.no_grad()
def states_alone(model, segments):
    """Each segment's final states, by transformers."""
    batches = (torch.tensor([list(ids)]).long() for ids in segments)
    return [model(input_ids=ids).last_hidden_state[0].numpy() for ids in batches]
