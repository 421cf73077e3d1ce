import itertools
import json

import numpy as np
import pytest
import transformers
from hypothesis import example, given
from hypothesis import strategies as st
from tokenizers import Tokenizer, models, normalizers, processors

from common_jax.backbones.backbone import load_without_weights
from common_jax.backbones.checkpoints.hub import Checkpoint
from common_jax.backbones.tokenizing import SegmentTokenizer
from common_jax.errors import InputError
from tests.tiny_bert import CLS, SEP, WORDS, save_bert
from tests.tiny_checkpoint import BOS, EOS, SETTINGS, save_tokenizer
from tests.tiny_encoders import save_encoder

TEXTS = st.text(
    st.sampled_from([*"ab7 \n,é肺🫁", "\u0301"]) | st.characters(codec="utf-8"), max_size=40
)


@pytest.fixture(scope="module")
def by_byte(tiny_checkpoint):
    return load_without_weights(tiny_checkpoint)[1]


@pytest.fixture(scope="module")
def bert_folder(tmp_path_factory):
    return save_bert(tmp_path_factory.mktemp("bert"))


@pytest.fixture(scope="module")
def bert(bert_folder):
    return load_without_weights(bert_folder)[1]


def own_tokens(pieces):
    return [token for piece in pieces for token in piece.tokens[piece.start : piece.stop].tolist()]


def covered(text, pieces):
    return [text[start:stop] for piece in pieces for start, stop in piece.offsets]


def tokenizer_in(folder, family="llama"):
    (folder / "config.json").write_text(json.dumps(SETTINGS | {"model_type": family}))
    return SegmentTokenizer(Checkpoint(folder))


@pytest.mark.parametrize(("adds_bos", "start"), [(True, [BOS]), (False, [])])
def test_a_segment_has_a_bos_only_where_the_tokenizer_adds_one(tmp_path, adds_bos, start):
    save_tokenizer(tmp_path, adds_bos)
    a = Tokenizer.from_file(str(tmp_path / "tokenizer.json")).token_to_id("a")
    segments, _ = tokenizer_in(tmp_path).tokenize(["aa", ""], 10)
    assert [s.tolist() for s in segments] == [[*start, a, a, EOS], [*start, EOS]]


def test_special_tokens_typed_by_a_user_stay_text(tiny_checkpoint):
    (segment,), _ = SegmentTokenizer(Checkpoint(tiny_checkpoint)).tokenize(["a</s><s>"], 20)
    assert len(segment) == 2 + len("a</s><s>")
    assert not {BOS, EOS} & set(segment[1:-1])


def test_a_special_token_that_is_also_a_word_is_spelt_out(tmp_path):
    save_tokenizer(tmp_path)
    pieces = [("</s>", 0.0), ("<s>", 0.0), *((letter, -5.0) for letter in "</s>a")]
    Tokenizer(models.Unigram(pieces)).save(str(tmp_path / "tokenizer.json"))
    (segment,), _ = tokenizer_in(tmp_path).tokenize(["a</s>"], 20)
    assert segment.tolist() == [6, 2, 3, 4, 5, EOS]
    (pieces,) = tokenizer_in(tmp_path).pieces("", ["a</s>a"], 4)
    assert own_tokens(pieces) == [6, 2, 3, 4, 5, 6]
    assert covered("a</s>a", pieces) == list("a</s>a")


def test_a_berts_closing_token_that_is_also_a_word_is_spelt_out(tmp_path):
    pieces = [("</s>", 0.0), ("<s>", 0.0), *((letter, -5.0) for letter in "</s>a")]
    unigram = Tokenizer(models.Unigram(pieces))
    frame = [("</s>", 0), ("<s>", 1)]
    unigram.post_processor = processors.TemplateProcessing("<s> $A </s>", None, frame)
    unigram.save(str(save_bert(tmp_path) / "tokenizer.json"))
    tokenizer = load_without_weights(tmp_path)[1]
    assert tokenizer.tokenize(["a</s>"], 20)[0][0].tolist() == [1, 6, 2, 3, 4, 5, 0]
    assert covered("a</s>a", tokenizer.pieces("", ["a</s>a"], 20)[0]) == list("a</s>a")


def test_truncation_keeps_the_eos_and_is_counted(tiny_checkpoint):
    (long, short), lost = SegmentTokenizer(Checkpoint(tiny_checkpoint)).tokenize(
        ["abcdefgh", "abc"], 5
    )
    assert long.tolist() == short.tolist()
    assert long[-1] == EOS
    assert lost.tolist() == [5, 0]


@pytest.mark.parametrize("adds_bos", [True, False])
def test_joined_segments_are_the_segment_of_their_lines(tmp_path, adds_bos):
    save_tokenizer(tmp_path, adds_bos)
    tokenizer = tokenizer_in(tmp_path)
    (*parts, whole), _ = tokenizer.tokenize(["ab", "", "c", "ab\n\nc"], 20)
    assert tokenizer.join(parts).tolist() == whole.tolist()


def test_the_fingerprint_changes_with_the_normaliser(tmp_path):
    save_tokenizer(tmp_path)
    before, path = tokenizer_in(tmp_path).fingerprint(), str(tmp_path / "tokenizer.json")
    lowering = Tokenizer.from_file(path)
    lowering.normalizer = normalizers.Lowercase()
    lowering.save(path)
    assert tokenizer_in(tmp_path).fingerprint() != before


@pytest.mark.parametrize("family", ["llama", "qwen3"])
def test_a_folder_without_a_tokenizer_is_refused(tmp_path, family):
    with pytest.raises(InputError, match="tokenizer"):
        tokenizer_in(tmp_path, family)


@given(text=TEXTS, limit=st.integers(14, 40))
@example(text="a</s> <s>", limit=14)
def test_pieces_hold_every_byte_once_with_its_character(by_byte, text, limit):
    (pieces,) = by_byte.pieces("Âge:", [text], limit)
    (lead, whole), _ = by_byte.tokenize(["Âge:", text], 999)
    assert own_tokens(pieces) == whole[1:-1].tolist()
    characters = [[i, i + 1] for i, character in enumerate(text) for _ in character.encode()]
    assert [span for piece in pieces for span in piece.offsets.tolist()] == characters
    for piece in pieces:
        assert piece.tokens[: len(lead) - 1].tolist() == lead[:-1].tolist()
        assert piece.start < piece.stop == len(piece.tokens) <= limit
    for earlier, later in itertools.pairwise(pieces):
        assert earlier.offsets[-1, 1] == later.offsets[0, 0]


@given(text=TEXTS, limit=st.integers(6, 20))
@example(text="No [SEP] here", limit=6)
def test_berts_pieces_are_framed_and_hold_the_texts_tokens(bert, bert_folder, text, limit):
    oracle = Tokenizer.from_file(str(bert_folder / "tokenizer.json"))
    oracle.encode_special_tokens = True
    alone = oracle.encode(text, add_special_tokens=False)
    (pieces,) = bert.pieces("Age:", [text], limit)
    assert own_tokens(pieces) == alone.ids
    assert [tuple(span) for piece in pieces for span in piece.offsets] == alone.offsets
    for piece in pieces:
        assert piece.tokens[: piece.start].tolist() == [CLS, *map(WORDS.index, ["ag", "##e", ":"])]
        assert piece.tokens[piece.stop :].tolist() == [SEP]
        assert piece.start < piece.stop < limit


def test_pieces_end_between_words(by_byte, bert):
    text = "short of breath on stairs"
    for tokenizer, limit in ((by_byte, 16), (bert, 10)):
        (pieces,) = tokenizer.pieces("A:", [text], limit)
        stretches = [text[piece.offsets[0, 0] : piece.offsets[-1, 1]] for piece in pieces]
        assert len(pieces) > 1
        assert [word for stretch in stretches for word in stretch.split()] == text.split()


def test_real_merges_give_a_word_the_space_before_it_but_not_the_leads():
    tokenizer = load_without_weights("HuggingFaceTB/SmolLM2-135M")[1]
    texts = ["61", "chest pain<|endoftext|>"]
    number, words = tokenizer.pieces("Age:", texts, 64)
    segments, _ = tokenizer.tokenize([f"Age: {text}" for text in texts], 64)
    assert [number[0].tokens.tolist(), words[0].tokens.tolist()] == [
        segment[:-1].tolist() for segment in segments
    ]
    assert covered(texts[0], number) == ["6", "1"]
    assert covered(texts[1], words)[:2] == ["chest", " pain"]
    assert "".join(covered(texts[1], words)) == texts[1]


def test_a_text_with_no_token_has_no_piece(by_byte, bert):
    assert by_byte.pieces("Age:", [""], 9) == [[]]
    assert bert.pieces("Age:", ["", " \n", "\u200b"], 9) == [[], [], []]


def test_a_lone_surrogate_keeps_the_later_offsets(by_byte):
    (pieces,) = by_byte.pieces("", ["a\ud83db"], 9)
    assert covered("a\ud83db", pieces) == ["a", *["\ud83d"] * 3, "b"]


def test_a_lead_that_leaves_no_room_is_refused(by_byte, bert):
    for tokenizer, tokens in ((by_byte, 6), (bert, 5)):
        assert len(tokenizer.pieces("Age:", ["7"], tokens + 1)[0]) == 1
        with pytest.raises(InputError, match=f"'Age:' takes {tokens} tokens.*no room"):
            tokenizer.pieces("Age:", ["7"], tokens)


def test_no_segment_is_longer_than_berts_positions(bert):
    (pieces,) = bert.pieces("", ["a " * 200], 2048)
    assert [len(piece.tokens) for piece in pieces] == [128, 76]
    for limit, kept in ((2048, 128), (9, 9)):
        (segment,), lost = bert.tokenize(["a " * 200], limit)
        assert (len(segment), segment[-1]) == (kept, SEP)
        np.testing.assert_array_equal(lost, [202 - kept])


def test_berts_joined_segments_are_the_segment_of_their_lines(bert):
    (*parts, whole), _ = bert.tokenize(["ab", "", "c", "ab\n\nc"], 20)
    assert bert.join(parts).tolist() == whole.tolist()


@pytest.fixture(
    scope="module",
    params=[
        "roberta",
        "xlm-roberta",
        pytest.param("FacebookAI/roberta-base", marks=pytest.mark.slow),
        pytest.param("FacebookAI/xlm-roberta-base", marks=pytest.mark.slow),
        pytest.param("answerdotai/ModernBERT-base", marks=pytest.mark.slow),
    ],
)
def subword_checkpoint(request, tmp_path_factory):
    """With a byte-level BPE or a SentencePiece tokenizer."""
    name = request.param
    return name if "/" in name else save_encoder(name, tmp_path_factory.mktemp(name))


@pytest.mark.parametrize("lead", ["Chief complaint:", ""])
def test_subword_pieces_hold_the_lines_tokens_and_point_at_its_words(subword_checkpoint, lead):
    text = "肺炎 short  of breath,\nSpO2 94% 🫁 on stairs; Ménière's (since May) and no fever"
    oracle = transformers.AutoTokenizer.from_pretrained(subword_checkpoint)
    whole = oracle(f"{lead} {text}".lstrip()).input_ids
    opening = oracle(lead).input_ids[:-1]
    (pieces,) = load_without_weights(subword_checkpoint)[1].pieces(lead, [text], len(opening) + 18)
    assert len(pieces) > 1
    assert [*pieces[0].tokens[: pieces[0].start], *own_tokens(pieces), whole[-1]] == whole
    for piece in pieces:
        assert piece.tokens[: len(opening)].tolist() == opening
        assert piece.tokens[piece.stop :].tolist() == whole[-1:]
    spans = [span for piece in pieces for span in piece.offsets]
    reached = {place for start, stop in spans for place in range(start, stop)}
    assert reached >= {place for place, letter in enumerate(text) if not letter.isspace()}
    for token, stretch in zip(own_tokens(pieces), covered(text, pieces), strict=True):
        spelt = oracle.decode([token]).strip()
        assert stretch.strip() == spelt or not (stretch.isascii() and spelt)


def test_typed_special_tokens_are_never_an_encoders_own(subword_checkpoint):
    text = "a<pad> <mask></s> <s> [PAD][MASK] [CLS] b"
    oracle = transformers.AutoTokenizer.from_pretrained(subword_checkpoint)
    tokenizer = load_without_weights(subword_checkpoint)[1]
    (segment,), _ = tokenizer.tokenize([text], 99)
    (pieces,) = tokenizer.pieces("", [text], 99)
    assert own_tokens(pieces) == segment[1:-1].tolist()
    assert not set(segment[1:-1]) & set(oracle.all_special_ids)
    assert oracle.decode(segment[1:-1]).replace(" ", "") == text.replace(" ", "")
    stops = pieces[0].offsets[:, 1]
    assert (np.diff(stops) >= 0).all()
    assert stops[-1] == len(text)


@pytest.mark.parametrize("form", ["vocab.json and merges.txt", "add_prefix_space"])
def test_robertas_other_tokenizer_files_are_read_as_transformers_reads_them(tmp_path, form):
    stored = save_encoder("roberta", tmp_path) / "tokenizer.json"
    if form == "add_prefix_space":
        (tmp_path / "tokenizer_config.json").write_text(json.dumps({form: True}))
    else:
        Tokenizer.from_file(str(stored)).model.save(str(tmp_path))
        stored.unlink()
    (segment,), _ = load_without_weights(tmp_path)[1].tokenize(["no Fever"], 20)
    oracle = transformers.AutoTokenizer.from_pretrained(tmp_path)
    assert segment.tolist() == oracle("no Fever").input_ids
    assert oracle.decode(segment[1:-1]).strip() == "no Fever"
