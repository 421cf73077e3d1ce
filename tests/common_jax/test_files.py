import os
import resource

import numpy as np
import pytest

from common_jax.errors import InputError
from common_jax.files import (
    atomic_file,
    close_if_empty,
    read_json,
    remove_drafts,
    write_json,
    write_text,
)


def test_text_is_written_as_utf8_with_its_line_ends_into_a_new_folder(tmp_path):
    path = tmp_path / "new" / "note.txt"
    write_text(path, "38.5 °C\r\nβ\n")
    assert path.read_bytes() == "38.5 °C\r\nβ\n".encode()
    assert list(path.parent.iterdir()) == [path]


def mode(path):
    return path.stat().st_mode & 0o7777


def test_what_is_new_is_private_from_its_first_byte_and_the_folder_above_stays(
    tmp_path, open_umask
):
    tmp_path.chmod(0o755)
    path = tmp_path / "a" / "b" / "ours"
    with atomic_file(path):
        assert [mode(draft) for draft in path.parent.iterdir()] == [0o600]
    assert [mode(each) for each in (path, *path.parents[:3])] == [0o600, 0o700, 0o700, 0o755]


@pytest.mark.parametrize(("before", "after"), [(0o644, 0o600), (0o664, 0o600), (0o640, 0o640)])
def test_a_replaced_file_stays_shared_only_with_a_chosen_group(tmp_path, before, after):
    (path := tmp_path / "report.html").touch()
    path.chmod(before)
    write_text(path, "new")
    assert mode(path) == after


@pytest.mark.parametrize(
    ("before", "holds", "after"), [(0o755, [], 0o700), (0o755, ["x"], 0o755), (0o1777, [], 0o1777)]
)
def test_only_an_empty_folder_that_is_not_for_everyone_is_closed(tmp_path, before, holds, after):
    tmp_path.chmod(before)
    for name in holds:
        (tmp_path / name).touch()
    close_if_empty(tmp_path)
    assert mode(tmp_path) == after


def test_a_private_file_stays_private_and_a_link_to_it_stays_a_link(tmp_path):
    private, link = tmp_path / "private", tmp_path / "link"
    private.touch(0o600)
    link.symlink_to(private)
    write_text(link, "new")
    assert link.is_symlink()
    assert (private.read_text(), private.stat().st_mode & 0o777) == ("new", 0o600)


def test_a_pipe_is_not_replaced_by_a_file(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(InputError, match="a device or a pipe"):
        write_text(tmp_path / "pipe", "text")
    assert (tmp_path / "pipe").is_fifo()


def test_a_tilde_is_the_home_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    write_json("~/a.json", 1)
    assert list(tmp_path.iterdir()) == [tmp_path / "a.json"]
    assert read_json("~/a.json") == 1


def test_a_failed_write_keeps_the_old_file_and_leaves_no_other(tmp_path):
    path = tmp_path / "note.txt"
    write_text(path, "old")
    with pytest.raises(UnicodeEncodeError):
        write_text(path, "\ud800")
    assert path.read_text() == "old"
    assert list(tmp_path.iterdir()) == [path]


def test_a_streamed_file_appears_only_when_whole_and_other_errors_keep_their_name(tmp_path):
    path = tmp_path / "out.csv"
    with pytest.raises(FileNotFoundError), atomic_file(path) as file:
        file.write(b"half")
        (tmp_path / "input.csv").read_text()
    assert not list(tmp_path.iterdir())
    with atomic_file(path) as file:
        file.write(b"x" * 100_000)
        assert not path.exists()
    assert path.stat().st_size == 100_000


@pytest.mark.parametrize("excess", [1, 100_000])
def test_a_file_that_outgrows_the_disk_is_named_and_the_old_one_stays(tmp_path, excess):
    path, room = tmp_path / "note.txt", 2**22
    write_text(path, "old")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
    try:
        with pytest.raises(InputError, match=r"Cannot write .*note\.txt.*Free some space"):
            write_text(path, "x" * (room + excess))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (list(tmp_path.iterdir()), path.read_text()) == ([path], "old")


def test_only_our_own_drafts_are_cleared_away(tmp_path):
    theirs = tmp_path / ".notes.tmp"
    theirs.touch()
    with atomic_file(tmp_path / "another run" / "a.txt"):
        with pytest.raises(InputError), atomic_file(tmp_path / "a.txt"):
            remove_drafts(tmp_path)
        assert [path for path in tmp_path.iterdir() if path.is_file()] == [theirs]
    assert (tmp_path / "another run" / "a.txt").exists()


@pytest.mark.parametrize("name", ["folder", "file/below"])
def test_an_unwritable_path_is_named(tmp_path, name):
    (tmp_path / "folder").mkdir()
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match=f"Cannot write .*{name}"):
        write_text(tmp_path / name, "text")


def test_json_comes_back_with_numpy_values_made_plain(tmp_path):
    write_json(tmp_path / "a.json", {"é": np.float32(0.5), "n": np.arange(2), "x": 0.1 + 0.2})
    assert read_json(tmp_path / "a.json") == {"é": 0.5, "n": [0, 1], "x": 0.1 + 0.2}


@pytest.mark.parametrize("value", [float("nan"), float("inf"), np.float32("nan")])
def test_numbers_that_json_lacks_are_refused(tmp_path, value):
    with pytest.raises(ValueError, match="JSON"):
        write_json(tmp_path / "a.json", [value])
    assert not list(tmp_path.iterdir())


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(InputError, match=r"a\.json does not exist"):
        read_json(tmp_path / "a.json")


@pytest.mark.parametrize("content", [b"", b'{"a": ', b"\xff\xfe"])
def test_a_damaged_file_is_named(tmp_path, content):
    (tmp_path / "a.json").write_bytes(content)
    with pytest.raises(InputError, match=r"a\.json is damaged"):
        read_json(tmp_path / "a.json")
