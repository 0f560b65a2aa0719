import gzip
import hashlib
import http.server
import io
import shutil
import tarfile
import threading
import zipfile
from pathlib import Path

import pytest
import torch

from pcgraph import datasets
from pcgraph.datasets import archives
from pcgraph.datasets.download import DOWNLOADS, Download
from pcgraph.errors import InputError
from samples import all_points


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("PCGRAPH_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def stored(cache):
    return [path for path in cache.rglob("*") if path.is_file() and path.suffix != ".lock"]


@pytest.mark.parametrize("kind", ["zip", "gztar"])
def test_an_archive_is_its_folder(tmp_path, scans, kind):
    archive = shutil.make_archive(tmp_path / "scans", kind, scans.parent, scans.name)
    assert torch.equal(*(all_points(datasets.load(data)) for data in (archive, scans)))


@pytest.mark.parametrize(
    "name", ["../out.xyz", "a/../../out.xyz", "/out.xyz", "..\\out.xyz", "C:/out.xyz"]
)
def test_members_may_not_leave_their_folder(tmp_path, cache, name):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("ball/1.xyz", "1 2 3")
        archive.writestr(zipfile.ZipInfo(name), "1 2 3")
    with tarfile.open(tmp_path / "a.tar", "w") as archive:
        archive.addfile(tarfile.TarInfo(name), io.BytesIO())
    for path in ("a.zip", "a.tar"):
        with pytest.raises(InputError, match="leaves its folder"):
            datasets.load(tmp_path / path)
    assert not stored(cache)


def test_links_limits_and_damage(tmp_path, cache, scans, monkeypatch):
    with tarfile.open(tmp_path / "link.tar", "w") as archive:
        link = tarfile.TarInfo("ball")
        link.type, link.linkname = tarfile.SYMTYPE, str(tmp_path)
        archive.addfile(link)
    with pytest.raises(InputError, match="is a link"):
        datasets.load(tmp_path / "link.tar")
    for kind, suffix in (("zip", "zip"), ("gztar", "tar.gz")):
        shutil.make_archive(tmp_path / "cut", kind, scans)
        path = tmp_path / f"cut.{suffix}"
        path.write_bytes(path.read_bytes()[:9000])
        with pytest.raises(InputError, match="cut off"):
            datasets.load(path)
    monkeypatch.setattr(archives, "MAX_UNPACKED_BYTES", 1000)
    with pytest.raises(InputError, match="limit"):
        datasets.load(shutil.make_archive(tmp_path / "large", "zip", scans))
    assert not stored(cache)


@pytest.fixture
def server(tmp_path, scans, monkeypatch):
    """Serves `modelnet10` from loopback. `server.send` decides what of the archive is sent."""
    shutil.make_archive(tmp_path / "served", "zip", scans)
    content = (tmp_path / "served.zip").read_bytes()

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            served.requests += 1
            body = served.send(content)
            self.send_response(200 if body else 404)
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as served:
        served.requests, served.send = 0, bytes
        url = f"http://127.0.0.1:{served.server_port}/ModelNet10.zip"
        monkeypatch.setenv("no_proxy", "*")
        monkeypatch.setitem(
            DOWNLOADS, "modelnet10", Download(url, "md5", hashlib.md5(content).hexdigest())
        )
        threading.Thread(target=served.serve_forever, args=(0.01,), daemon=True).start()
        yield served
        served.shutdown()


def test_a_named_set_is_downloaded_once(server):
    assert len(datasets.load("modelnet10")) == 24
    assert len(datasets.load("modelnet10", train=False)) == 6
    assert server.requests == 1


@pytest.mark.parametrize(
    "send", [lambda b: b"", lambda b: b[:999], lambda b: b[::-1]], ids=["404", "cut", "wrong"]
)
def test_a_failed_download_leaves_nothing_and_says_what_to_do(server, cache, send):
    server.send = send
    with pytest.raises(InputError, match=r"http://127.0.0.1.*--data path/to/ModelNet10.zip"):
        datasets.load("modelnet10")
    assert not stored(cache)
    server.send = bytes
    assert len(datasets.load("modelnet10")) == 24


def test_a_cache_that_cannot_be_written_is_named(tmp_path, scans, cache):
    cache.write_text("not a folder")
    with pytest.raises(InputError, match=r"Cannot write to .*cache.*PCGRAPH_CACHE"):
        datasets.load(shutil.make_archive(tmp_path / "scans", "zip", scans))


def test_a_tar_that_is_cut_or_has_a_flipped_bit_is_refused(tmp_path, scans):
    plain = Path(shutil.make_archive(tmp_path / "a", "tar", scans))
    with tarfile.open(plain) as archive:
        header = archive.getmembers()[-3].offset
    content = plain.read_bytes()
    stored = bytearray(gzip.compress(content, compresslevel=0))
    stored[stored.index(b"e-01") - 1] ^= 1  # a digit, so that only the checksum can tell
    for name, damaged in (
        ("a.tar", content[: header + 99]),
        ("b.tar", content[:header]),
        ("c.tar.gz", stored),
    ):
        (tmp_path / name).write_bytes(damaged)
        with pytest.raises(InputError, match="damaged or cut off"):
            datasets.load(tmp_path / name)
