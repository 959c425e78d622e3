import gzip
import os
import tempfile
import zipfile

import pytest

from mixtura import files
from mixtura.tables import reading
from mixtura.tables.table import ReadOptions

requires_posix = pytest.mark.skipif(os.name != "posix", reason="requires /dev/fd")


@requires_posix
@pytest.mark.parametrize("through_link", [False, True])
def test_descriptor_path_is_appended_to(through_link, tmp_path):
    (log_path := tmp_path / "log").write_bytes(b"earlier line\n")
    with log_path.open("ab") as log:
        (link_path := tmp_path / "link").symlink_to(descriptor_path := f"/dev/fd/{log.fileno()}")
        with (
            files.written(link_path if through_link else descriptor_path) as stream,
            zipfile.ZipFile(stream, "w") as archive,
        ):
            archive.writestr("member", "content")
    assert log_path.read_bytes().startswith(b"earlier line\nPK")
    assert zipfile.ZipFile(log_path).read("member") == b"content"


def test_failed_write_keeps_the_target(tmp_path):
    (path := tmp_path / ("表" * 80)).write_text("old")
    with pytest.raises(ZeroDivisionError), files.written(path) as stream:
        stream.write(b"new" * (1 // 0))
    assert list(tmp_path.iterdir()) == [path]
    assert path.read_text() == "old"


def test_decompressed_copy_is_closed_and_then_removed(tmp_path, monkeypatch):
    """Windows can neither reopen an open temporary file nor remove an open file."""
    monkeypatch.setattr(reading, "PARTITION_BYTES", 10)
    (temporary_directory := tmp_path / "temporary").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(temporary_directory))
    (path := tmp_path / "rows.gz").write_bytes(gzip.compress(b"a,b\n1,2\n3,4\n"))
    (loader,) = reading.partition_file(str(path), ReadOptions())
    (copy_path,) = temporary_directory.iterdir()
    assert files._temporary_files[copy_path].closed
    assert loader().frame.height == 2
    del loader
    assert not copy_path.exists()


def test_signal_cleanup_closes_a_file_before_removing_it(tmp_path, monkeypatch):
    calls = []
    monkeypatch.setattr(files, "_temporary_files", {})
    with files.written(tmp_path / "output") as stream, monkeypatch.context() as patch:
        patch.setattr(os, "close", calls.append)
        patch.setattr(files.Path, "unlink", lambda path: calls.append(path.suffix))
        files.remove_temporary_files()
        assert calls == [stream.fileno(), ".part"]
