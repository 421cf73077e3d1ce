import gzip

import pytest
from hypothesis import given
from hypothesis import strategies as st

from common_jax.data.reading.text_formats import text_blocks
from common_jax.errors import InputError

UNICODE = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"]


def decoded(folder, content):
    (folder / "t.csv").write_bytes(content)
    return "".join(text_blocks(folder / "t.csv"))


@given(st.text("aZ 1,\né°±µ≥€кш痛🙂", max_size=30), st.sampled_from(UNICODE))
def test_any_unicode_text_is_decoded_without_being_named(tmp_path_factory, text, encoding):
    text = f"id,note\n1,{text}"
    assert decoded(tmp_path_factory.mktemp("text"), text.encode(encoding)) == text


@pytest.mark.parametrize("cell", ["38°C", "5 µg ± 1", "Müller", "½ tab", "café €3", "ñ"])
def test_a_few_western_accents_are_windows_1252(tmp_path, caplog, cell):
    text = f"id,note\n1,{cell}\n"
    assert decoded(tmp_path, text.encode("cp1252")) == text
    assert "read as Windows-1252" in caplog.text


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "utf-16-be"])
@pytest.mark.parametrize("padding", range(3))
def test_characters_may_straddle_blocks(tmp_path, encoding, padding):
    text = "id,note\n" + "a" * padding + "痛🙂" * 20_000
    assert decoded(tmp_path, text.encode(encoding)) == text


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
@pytest.mark.parametrize("rows", [0, 50_000])
def test_a_gzipped_file_may_have_its_only_accents_at_the_end(tmp_path, encoding, rows):
    text = "#,note\r\n" + "1,ok\r\n" * rows + "7,café €3\r\n"
    assert decoded(tmp_path, gzip.compress(text.encode(encoding))) == text


def test_a_late_change_of_encoding_is_refused_at_its_line(tmp_path):
    content = ("id,note\n1,é\n" + "2,ok\n" * 20_000).encode() + "3,é\n".encode("cp1252")
    with pytest.raises(InputError, match=r"line 20003.*data\.encoding"):
        decoded(tmp_path, content)


def test_japanese_must_name_its_encoding(tmp_path):
    with pytest.raises(InputError, match=r"data\.encoding"):
        decoded(tmp_path, "id,note\n1,頭痛、発熱\n".encode("shift-jis"))
