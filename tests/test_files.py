import os
import stat

import pytest

from app.files import MAX_SMALL_FILE, read_regular, read_text, replacing, write_atomically


def test_a_write_that_fails_leaves_the_old_file_and_no_draft(tmp_path):
    write_atomically(path := tmp_path / "file", "old")
    with pytest.raises(KeyError), replacing(path) as draft:
        draft.write(b"new")
        raise KeyError
    assert path.read_text() == "old" and list(tmp_path.iterdir()) == [path]


def test_a_link_is_replaced_and_its_target_is_left_alone(tmp_path):
    (target := tmp_path / "target").write_text("theirs")
    (link := tmp_path / "link").symlink_to(target)
    with pytest.raises(OSError):
        read_regular(link)
    write_atomically(link, "ours", mode=0o666, durable=True)
    assert (target.read_text(), read_regular(link)) == ("theirs", b"ours")
    assert stat.S_IMODE(link.lstat().st_mode) == 0o666


def test_text_saved_on_windows_is_read_like_any_other(tmp_path):
    (path := tmp_path / "file").write_bytes("a\r\nü".encode("utf-8-sig"))
    assert (read_text(path), read_text(path, newline="")) == ("a\nü", "a\r\nü")


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (os.mkfifo, "not a regular file"),
        (lambda path: path.write_text("a", "utf-16"), "not UTF-8"),
        (lambda path: path.write_bytes(bytes(MAX_SMALL_FILE + 1)), "1 MB at most"),
    ],
)
def test_what_is_not_a_small_text_file_is_refused_in_words(tmp_path, make, reason):
    make(path := tmp_path / "file")
    with pytest.raises(OSError, match=reason):
        read_text(path)
