import hashlib
from dataclasses import replace
from pathlib import Path

import pytest

from wandersplat.datasets.wanderland import download_ledger
from wandersplat.datasets.wanderland.download_ledger import DownloadLedger, FileStatus, RemoteFile

RELATIVE_PATH = Path("yard/episodes.json")


def describe_remote_file(content):
    return RemoteFile("data/yard/episodes.json", RELATIVE_PATH, len(content), hashlib.sha256(content).hexdigest())


def install_content(ledger, content, remote_file=None):
    staged_path = ledger.output_directory / "staged"
    staged_path.write_bytes(content)
    return ledger.install_file(remote_file or describe_remote_file(content), staged_path)


@pytest.fixture
def ledger(tmp_path):
    return DownloadLedger(tmp_path)


@pytest.fixture
def local_path(tmp_path):
    (tmp_path / RELATIVE_PATH).parent.mkdir()
    return tmp_path / RELATIVE_PATH


def test_status_follows_local_and_upstream_content(ledger, local_path):
    assert ledger.get_status(describe_remote_file(b"one")) is FileStatus.MISSING
    assert install_content(ledger, b"one")
    assert ledger.get_status(describe_remote_file(b"one")) is FileStatus.CURRENT
    assert ledger.get_status(describe_remote_file(b"two")) is FileStatus.OUTDATED

    local_path.write_bytes(b"edited")
    assert ledger.get_status(describe_remote_file(b"one")) is FileStatus.MODIFIED
    assert ledger.get_status(describe_remote_file(b"two")) is FileStatus.MODIFIED

    local_path.write_bytes(b"one")
    assert ledger.get_status(describe_remote_file(b"two")) is FileStatus.OUTDATED


def test_unrecorded_file_is_current_only_if_it_has_the_upstream_content(ledger, local_path):
    local_path.write_bytes(b"hello\n")
    assert ledger.get_status(describe_remote_file(b"other\n")) is FileStatus.MODIFIED
    git_blob_id = "ce013625030ba8dba906f756967f9e9ca394464a"  # from `git hash-object`
    assert ledger.get_status(replace(describe_remote_file(b"hello\n"), content_id=git_blob_id)) is FileStatus.CURRENT


@pytest.mark.parametrize("content", [b"one", b"edited"])
def test_untouched_file_is_not_hashed_again(ledger, local_path, monkeypatch, content):
    local_path.write_bytes(content)
    expected_status = ledger.get_status(describe_remote_file(b"one"))
    monkeypatch.setattr(download_ledger, "_hash_file", lambda *_: pytest.fail("the file was hashed again"))
    assert DownloadLedger(ledger.output_directory).get_status(describe_remote_file(b"one")) is expected_status


def test_file_edited_during_download_is_kept(ledger, local_path):
    install_content(ledger, b"one")
    local_path.write_bytes(b"own")
    assert not install_content(ledger, b"two")
    assert local_path.read_bytes() == b"own"


def test_symbolic_link_is_never_replaced(ledger, local_path, tmp_path):
    local_path.symlink_to(tmp_path / "target")
    assert ledger.get_status(describe_remote_file(b"one")) is FileStatus.MODIFIED
    (tmp_path / "target").write_bytes(b"one")
    assert ledger.get_status(describe_remote_file(b"one")) is FileStatus.CURRENT
    assert ledger.get_status(describe_remote_file(b"two")) is FileStatus.MODIFIED


def test_corrupt_entry_protects_the_file(ledger, local_path, tmp_path):
    install_content(ledger, b"one")
    (tmp_path / ".downloads/yard/episodes.json.json").write_text("{")
    assert ledger.get_status(describe_remote_file(b"two")) is FileStatus.MODIFIED


def test_content_id_that_is_not_a_hash_of_the_file_does_not_repeat_the_download(ledger):
    remote_file = replace(describe_remote_file(b"one"), content_id="opaque")
    install_content(ledger, b"one", remote_file)
    assert ledger.get_status(remote_file) is FileStatus.CURRENT


def test_read_only_ledger_writes_nothing(local_path, tmp_path):
    local_path.write_bytes(b"one")
    assert DownloadLedger(tmp_path, read_only=True).get_status(describe_remote_file(b"one")) is FileStatus.CURRENT
    assert [path.name for path in tmp_path.iterdir()] == ["yard"]
