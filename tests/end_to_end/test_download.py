"""`wandersplat download` with the real Hub client, against a loopback stand-in for the Hub."""

import hashlib
import json
import os
import shutil
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

import pytest

MANIFEST = """\ufeffScene_ID, quality_tier ,data_path,release_version,extra\r
alpha_scene,evaluation_ready,data/v1/02_evaluation_ready/alpha_scene,v1,x\r
\r
 beta_scene ,Evaluation_Ready,data/v1/02_evaluation_ready/beta_scene/,v1,x\r
gamma_scene,showcase,data/v2/01_showcase/gamma_scene,v2,x\r
old_scene,training_ready,,v1,x\r
"""
ALPHA_DIRECTORY = "data/v1/02_evaluation_ready/alpha_scene"
BETA_DIRECTORY = "data/v1/02_evaluation_ready/beta_scene"
V1_FILE_NAMES = ("scene.usdz", "episodes.json", "3dgs.ply", "images.tar.gz", "sparse/0/cameras.bin")
LFS_SUFFIXES = (".usdz", ".ply", ".gz", ".bin")


def compute_git_blob_id(content):
    return hashlib.sha1(b"blob %d\0" % len(content) + content).hexdigest()


class StandInHub(ThreadingHTTPServer):
    """Serves `files`. As on the Hub, large files are in LFS, and every change creates a new commit."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), HubRequestHandler)
        self.downloaded_paths = []
        self.forbidden_paths = set()
        self.gated_status = None
        self.files = {
            "wanderland_public_manifest.csv": MANIFEST.encode(),
            "data/v2/01_showcase/gamma_scene/3dgs.ply": b"ply",
        }
        for directory in (ALPHA_DIRECTORY, BETA_DIRECTORY, "data/old_scene"):
            for name in V1_FILE_NAMES:
                self.files[f"{directory}/{name}"] = f"{directory} {name}".encode() * 1000

    def compute_commit_hash(self):
        return hashlib.sha1(b"".join(self.files.values())).hexdigest()

    def describe_file(self, path):
        content = self.files[path]
        description = {"type": "file", "path": path, "size": len(content), "oid": compute_git_blob_id(content)}
        if path.endswith(LFS_SUFFIXES):
            sha256 = hashlib.sha256(content).hexdigest()
            description["oid"] = compute_git_blob_id(f"oid sha256:{sha256}".encode())
            description["lfs"] = {"oid": sha256, "size": len(content), "pointerSize": 134}
        return description

    def change_without_resizing(self, path):
        self.files[path] = self.files[path][::-1]


class HubRequestHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub = self.server
        commit_hash = hub.compute_commit_hash()
        url_path = unquote(urlsplit(self.path).path)
        directory = url_path.partition(f"/tree/{commit_hash}/")[2]
        file_path = url_path.partition(f"/resolve/{commit_hash}/")[2]
        if directory:
            self.send_json([hub.describe_file(path) for path in hub.files if path.startswith(f"{directory}/")])
        elif file_path and hub.gated_status:
            self.send_body(b"", {"X-Error-Code": "GatedRepo"}, hub.gated_status)
        elif file_path in hub.forbidden_paths:
            self.send_error(403)
        elif file_path:
            description = hub.describe_file(file_path)
            etag = description.get("lfs", description)["oid"]
            if self.command == "GET" and file_path.startswith("data"):
                hub.downloaded_paths.append(file_path)
            self.send_body(hub.files[file_path], {"ETag": f'"{etag}"', "X-Repo-Commit": commit_hash})
        else:
            self.send_json({"id": "ai4ce/wanderland", "sha": commit_hash})

    do_HEAD = do_GET

    def send_json(self, value):
        self.send_body(json.dumps(value).encode(), {})

    def send_body(self, body, headers, status=200):
        self.send_response(status)
        for name, value in {**headers, "Content-Length": len(body)}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """A running stand-in, which is the only endpoint of every subprocess."""
    with StandInHub() as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("HF_HOME", str(tmp_path / "hf"))
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        for name in ("WANDERLAND_DATA", "HF_HUB_OFFLINE", "HF_TOKEN"):
            monkeypatch.delenv(name, raising=False)
        yield server
        server.shutdown()


@pytest.fixture
def run_download(hub, tmp_path):
    """A function that runs the command in `tmp_path`, against the stand-in."""

    def run_command(*arguments, expected_exit_code=0):
        command = [sys.executable, "-P", "-m", "wandersplat", "download", *map(str, arguments)]
        process = subprocess.run(command, cwd=tmp_path, stdin=subprocess.DEVNULL, capture_output=True, text=True)
        assert process.returncode == expected_exit_code, process.stderr
        assert "Traceback" not in process.stderr
        return process

    return run_command


def list_scene_files(directory):
    return sorted(path.relative_to(directory).as_posix() for path in directory.glob("[!.]*/**/*") if path.is_file())


@pytest.mark.parametrize("status", [401, 403])
def test_gated_repository_advises_to_accept_the_terms_and_log_in(run_download, hub, status):
    hub.gated_status = status
    message = run_download("--quality-tier", "evaluation_ready", expected_exit_code=2).stderr
    assert all(text in message for text in (f"HTTP {status}", "accept its terms", "hf auth login"))
    assert "again to resume" not in message


def test_interrupted_download_resumes_and_leaves_no_partial_file(run_download, hub, tmp_path):
    hub.forbidden_paths.add(f"{BETA_DIRECTORY}/episodes.json")
    assert "again to resume" in run_download("--quality-tier", "evaluation_ready", expected_exit_code=2).stderr
    assert len(list_scene_files(tmp_path / "data/wanderland")) == 3

    hub.forbidden_paths.clear()
    assert "1 files to fetch" in run_download("--quality-tier", "evaluation_ready").stdout
    assert len(hub.downloaded_paths) == 4
    content = (tmp_path / "data/wanderland/beta_scene/episodes.json").read_bytes()
    assert content == hub.files[f"{BETA_DIRECTORY}/episodes.json"]


@pytest.mark.parametrize("has_ledger", [True, False], ids=["current directory", "directory of version 0.2.0"])
def test_second_download_fetches_upstream_changes_and_keeps_local_edits(run_download, hub, tmp_path, has_ledger):
    output_directory = tmp_path / "data/wanderland"
    run_download("--quality-tier", "evaluation_ready")
    if not has_ledger:
        shutil.rmtree(output_directory / ".downloads")

    edited_path = output_directory / "beta_scene/episodes.json"
    edited_path.write_bytes(b"[]")
    equal_size_path = output_directory / "beta_scene/scene.usdz"
    original_status = equal_size_path.stat()
    equal_size_path.write_bytes(bytes(original_status.st_size))
    os.utime(equal_size_path, ns=(original_status.st_atime_ns, original_status.st_mtime_ns))
    updated_paths = [f"{ALPHA_DIRECTORY}/scene.usdz", f"{ALPHA_DIRECTORY}/episodes.json"]
    for path in (*updated_paths, f"{BETA_DIRECTORY}/scene.usdz"):
        hub.change_without_resizing(path)
    hub.downloaded_paths.clear()

    process = run_download("--quality-tier", "evaluation_ready")

    assert hub.downloaded_paths == updated_paths
    for name in ("scene.usdz", "episodes.json"):
        assert (output_directory / "alpha_scene" / name).read_bytes() == hub.files[f"{ALPHA_DIRECTORY}/{name}"]
        assert f"kept data/wanderland/beta_scene/{name}" in process.stderr
    assert edited_path.read_bytes() == b"[]"
    assert equal_size_path.read_bytes() == bytes(original_status.st_size)


def test_modality_selects_files_and_output_selects_directory(run_download, tmp_path, monkeypatch):
    run_download("--scenes", "old_scene", "--modality", "3d", "--output", "é x")
    assert list_scene_files(tmp_path / "é x") == ["old_scene/images.tar.gz", "old_scene/sparse/0/cameras.bin"]

    monkeypatch.setenv("WANDERLAND_DATA", str(tmp_path / "external"))
    run_download("--release-version", "v2", "--modality", "full")
    assert list_scene_files(tmp_path / "external") == ["gamma_scene/3dgs.ply"]


def test_dry_run_writes_lists_that_omit_scenes_without_navigation_files(run_download, hub, tmp_path):
    process = run_download("--count", 3, "--dry-run", "--write-list", "l.txt", "--test-share", 0.34)
    assert "gamma_scene has no navigation files" in process.stdout
    assert hub.downloaded_paths == []
    assert not (tmp_path / "data").exists()
    all_ids = (tmp_path / "l.txt").read_text().split()
    train_ids = (tmp_path / "l.train.txt").read_text().split()
    test_ids = (tmp_path / "l.test.txt").read_text().split()
    assert all_ids == ["alpha_scene", "beta_scene", "old_scene"]
    assert sorted(train_ids + test_ids) == all_ids
    assert len(test_ids) == 1

    process = run_download("--count", 1, "--dry-run", "--write-list", "l.txt", expected_exit_code=2)
    assert "l.txt exists and has other content" in process.stderr
    assert "1 scenes" in run_download("--scene-list", "l.test.txt").stdout


def test_mistyped_scene_id_gets_suggestion(run_download):
    process = run_download("--scenes", "alpha_scene", "betta_scene", expected_exit_code=2)
    assert "Did you mean beta_scene?" in process.stderr


def test_seed_without_test_share_is_rejected(run_download):
    assert "--seed has no effect" in run_download("--all", "--seed", 1, expected_exit_code=2).stderr
