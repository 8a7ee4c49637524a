import os

import pytest

from shared_models.preprocess.stamps import stamp


@pytest.fixture
def export(tmp_path):
    (tmp_path / "export" / "inner").mkdir(parents=True)
    (tmp_path / "export" / "inner" / "1").write_text("old")
    return tmp_path / "export"


def rewrite_keeping_size_and_time(file):
    before = file.stat()
    while file.stat().st_ctime_ns == before.st_ctime_ns:
        file.write_text("new")
        os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.mark.parametrize(
    "change",
    [
        rewrite_keeping_size_and_time,
        lambda file: file.unlink(),
        lambda file: file.with_name("2").touch(),
        lambda file: file.rename(file.with_name("2")),
    ],
)
def test_a_change_deep_in_a_folder_shows_and_reading_does_not(export, change):
    before = stamp(export)
    (export / "inner" / "1").read_text()
    assert stamp(export) == before
    change(export / "inner" / "1")
    assert stamp(export) != before


def test_links_are_followed_and_a_loop_of_them_ends(export, tmp_path):
    (tmp_path / "links").mkdir()
    (tmp_path / "links" / "to").symlink_to(export)
    (export / "back").symlink_to(tmp_path / "links")
    before = stamp(tmp_path / "links")
    (export / "inner" / "1").write_text("longer")
    assert stamp(tmp_path / "links") != before


def test_another_spelling_of_the_path_is_no_change(export):
    assert stamp(export / "inner" / "..") == stamp(export)
