"""HTTP and `file://`, the cache and the lock file."""

import base64
import json
import os
import random
import shutil
import ssl
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st

from doit_cross.config.settings import Settings
from doit_cross.fetching.pins import versions
from doit_cross.fetching.urls import base_name, public
from doit_cross.model.errors import Unavailable, UsageError
from doit_cross.state.c_programs import programs_folder
from support.cli import need
from support.http import Server
from support.sources import sha256, tarball, texts

MODEL = random.Random(1).randbytes(300_000)
ONE, TWO = tarball({"a": "1"}), tarball({"a": "2"})


def ranges(server):
    return [request.headers.get("Range") for request in server.requests]


@pytest.mark.parametrize("pinned", [True, False])
@pytest.mark.parametrize(
    ("faults", "asked"),
    [
        ([], [None]),
        ([503, 429], [None, None, None]),
        (["cut"], [None, "bytes=150000-"]),
        (["cut", 503, "cut"], [None, "bytes=150000-", "bytes=150000-", "bytes=225000-"]),
        (["cut", "no range"], [None, "bytes=150000-"]),
        (["cut", "wrong range"], [None, "bytes=150000-", None]),
        (["cut", 416], [None, "bytes=150000-", None]),
    ],
)
def test_passing_faults_are_overcome(bench, server, faults, asked, pinned):
    server.faults = list(faults)
    bench.fetch(url=server.offer("model.bin", MODEL), sha256=sha256(MODEL) if pinned else "")
    assert (bench.dest / "model.bin").read_bytes() == MODEL
    assert ranges(server) == asked
    assert bench.notes.furthest == (len(MODEL), len(MODEL))


def test_cuts_that_make_headway_use_up_no_retries(bench, server):
    server.faults = ["cut"] * 8
    result = bench.fetch(url=server.offer("model.bin", MODEL))
    assert result.figures["bytes_downloaded"] == len(MODEL)


def test_a_file_that_changes_between_two_parts_is_not_spliced(bench, server):
    server.faults = ["cut", "wrong bytes"]
    bench.fetch(url=server.offer("model.bin", MODEL))
    assert (bench.dest / "model.bin").read_bytes() == bytes(byte ^ 1 for byte in MODEL)


def test_the_wait_between_retries_doubles(bench, server, monkeypatch):
    waits = []
    monkeypatch.setattr("doit_cross.system.retries.pause", waits.append)
    bench.downloads, server.faults = {"backoff": 1, "retries": 4}, [503] * 4
    bench.fetch(url=server.offer("a.tar.gz", ONE))
    assert waits == [1, 2, 4, 8]


@pytest.mark.parametrize(("status", "tries"), [(503, 3), (404, 1), (403, 1)])
def test_only_faults_that_may_pass_are_retried(bench, server, status, tries):
    server.faults = [status] * 9
    with pytest.raises(Unavailable, match=f"HTTP {status}"):
        bench.fetch(url=server.offer("a.tar.gz", ONE))
    assert len(server.requests) == tries
    assert not bench.dest.exists() and not bench.lock.exists()


def test_a_silent_server_is_given_up_on(bench, server):
    bench.downloads, server.faults = {"timeout": 0.2, "retries": 0}, ["stall"] * 9
    with pytest.raises(Unavailable, match=r"no answer in 0\.2 s"):
        bench.fetch(url=server.offer("x", b"x"))


@pytest.mark.parametrize("spoilt", [False, True])
def test_the_next_run_resumes(bench, server, cache, spoilt):
    keys, server.faults = {"url": server.offer("model.bin", MODEL), "sha256": sha256(MODEL)}, ["cut", 404]
    with pytest.raises(Unavailable):
        bench.fetch(**keys)
    if spoilt:
        next(cache.glob("*/partial/*")).write_bytes(bytes(150_000))
    server.requests.clear()
    bench.fetch(**keys)
    assert ranges(server) == ["bytes=150000-", *[None] * spoilt]
    assert (bench.dest / "model.bin").read_bytes() == MODEL


def test_a_mirror_stands_in_for_a_missing_file_and_for_wrong_bytes(bench, server):
    mirrors = [server.url("gone.tar.gz"), server.offer("drifted.tar.gz", TWO), server.offer("a.tar.gz", ONE)]
    bench.fetch(url=mirrors, sha256=sha256(ONE).upper())
    assert texts(bench.dest) == {"a": "1"}
    assert "HTTP 404" in bench.notes[0] and sha256(TWO) in bench.notes[1]


def test_redirects_are_followed_and_an_encoding_is_not_undone(bench, server):
    server.redirects["latest"], server.headers = server.offer("a.tar.gz", ONE), {"Content-Encoding": "gzip"}
    bench.fetch(url=server.url("latest"), sha256=sha256(ONE))
    assert texts(bench.dest) == {"a": "1"}


def test_a_proxy_is_used_unless_the_host_is_exempt(bench, other, server, monkeypatch):
    with Server() as proxy:
        proxy.offer("a.tar.gz", TWO)
        monkeypatch.setenv("http_proxy", proxy.url(""))
        bench.fetch(url=server.offer("a.tar.gz", ONE))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        other.fetch(url=server.url("a.tar.gz"))
    assert [request.target for request in proxy.requests] == [server.url("a.tar.gz")]
    assert (texts(bench.dest), texts(other.dest)) == ({"a": "2"}, {"a": "1"})


def test_https_needs_a_certificate_that_is_trusted(bench, tmp_path, monkeypatch):
    need("openssl")
    pem, tls = tmp_path / "server.pem", ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    request = "openssl req -x509 -nodes -newkey ed25519 -subj /CN=tests -addext subjectAltName=IP:127.0.0.1 -keyout -"
    pem.write_bytes(subprocess.run(request.split(), capture_output=True, check=True).stdout)
    tls.load_cert_chain(pem)
    with Server(tls) as server:
        with pytest.raises(Unavailable, match="certificate verify failed"):
            bench.fetch(url=server.offer("a.tar.gz", ONE))
        monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(pem))
        bench.fetch(url=server.url("a.tar.gz"))
    assert texts(bench.dest) == {"a": "1"}


def test_a_download_over_the_limit_is_refused(bench, server):
    bench.downloads["max_size_mb"] = 0.1
    with pytest.raises(Unavailable, match="max_size_mb"):
        bench.fetch(url=server.offer("model.bin", MODEL))


def test_checkouts_share_one_download_whatever_its_url(bench, other, server):
    keys = {"url": server.offer("a.tar.gz", ONE), "sha256": sha256(ONE)}
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda each: each.fetch(**keys), [bench, other]))
    other.fetch(key="again", dest="again", url=server.url("elsewhere.tar.gz"), sha256=sha256(ONE))
    assert len(server.requests) == 1
    assert texts(bench.dest) == texts(other.dest) == texts(other.root / "again") == {"a": "1"}


def test_a_damaged_cache_is_not_trusted(bench, other, server, cache):
    keys = {"url": server.offer("a.tar.gz", ONE), "sha256": sha256(ONE)}
    bench.fetch(**keys)
    next(cache.rglob(sha256(ONE))).write_bytes(TWO)
    other.fetch(**keys)
    assert texts(other.dest) == {"a": "1"}


@pytest.mark.parametrize("local_mirror", [[], ["file://absent.tar.gz"]])
def test_offline_uses_the_cache_alone(bench, other, server, local_mirror):
    url = [*local_mirror, server.offer("a.tar.gz", ONE)]
    with pytest.raises(Unavailable, match="offline"):
        other.fetch(url=url, offline=True)
    bench.fetch(url=url)
    other.fetch(url=url, offline=True)
    assert texts(other.dest) == {"a": "1"}
    assert len(server.requests) == 1


def test_first_use_pins_and_only_update_moves_the_pin(bench, other, server, cache):
    url = server.offer("a.tar.gz", ONE)
    bench.fetch(url=url)
    assert json.loads(bench.lock.read_text()) == {"format": 1, "sha256": {url: sha256(ONE)}, "commits": {}}
    shutil.copy(bench.lock, other.lock)
    shutil.rmtree(cache)
    server.offer("a.tar.gz", TWO)
    assert bench.fetch(url=url).status == "fresh"
    with pytest.raises(Unavailable, match=f"(?s){sha256(ONE)}.*{sha256(TWO)}.*--update"):
        other.fetch(url=url)
    other.fetch(url=url, update=True)
    shutil.copy(other.lock, bench.lock)
    assert bench.fetch(url=url).reason == "the sha256 changed"
    assert texts(bench.dest) == {"a": "2"}
    settings = Settings(fetch={"lib": bench.step(url=url).source})
    assert versions(bench.root, settings) == {"lib": {"url": url, "sha256": sha256(TWO)}}


@pytest.mark.parametrize("text", ["<<<<<<< HEAD", '{"format": 2}', '{"format": 1, "sha256": {"x": "../y"}}'])
def test_a_lock_file_that_cannot_be_read_is_never_overwritten(bench, server, text):
    bench.lock.write_text(text)
    with pytest.raises(UsageError, match=r"doit-cross\.lock"):
        bench.fetch(url=server.offer("a.tar.gz", ONE))
    assert bench.lock.read_text() == text


@pytest.mark.parametrize("url", ["file://a b.tar.gz", "file://a%20b.tar.gz", "file://{}/a b.tar.gz", "a b.tar.gz"])
def test_a_local_file_is_pinned_by_its_relative_path_and_watched(bench, url):
    url = url.format(bench.root)
    (bench.root / "a b.tar.gz").write_bytes(ONE)
    bench.fetch(url=url)
    assert json.loads(bench.lock.read_text())["sha256"] == {"file://a b.tar.gz": sha256(ONE)}
    (bench.root / "a b.tar.gz").write_bytes(TWO)
    with pytest.raises(Unavailable, match="wrong content"):
        bench.fetch(url=url)
    bench.fetch(url=url, update=True)
    assert texts(bench.dest) == {"a": "2"}


def test_another_scheme_is_bad_configuration(bench, server):
    with pytest.raises(UsageError, match="http://"):
        bench.fetch(url=f"ftp://{server.address}/a.tar.gz")


def test_credentials_are_sent_but_kept_nowhere(bench, server, tmp_path):
    server.offer("a.tar.gz", ONE)
    result = bench.fetch(url=f"http://me:hunter2@{server.address}/a.tar.gz?token=hunter2")
    assert server.requests[0].headers["Authorization"] == f"Basic {base64.b64encode(b'me:hunter2').decode()}"
    kept = b"".join(path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
    assert b"hunter2" not in kept and "hunter2" not in f"{result}{bench.notes}"


@given(st.text("ab1/:#?%@", max_size=8).map("hunter2{}".format))
def test_no_password_shows_however_it_is_spelt(tmp_path_factory, password):
    url = f"https://me:{password}@example.invalid:8443/a@1/b.zip"
    assert "hunter2" not in public(url, tmp_path_factory.getbasetemp())


@given(st.text())
def test_any_url_ends_in_a_name_that_stays_in_dest(tmp_path_factory, rest):
    name = base_name(f"https://example.invalid/{rest}", tmp_path_factory.getbasetemp())
    assert name not in ("", ".", "..") and not {"/", "\0"} & set(name)


def test_a_second_user_of_a_cache_reads_the_first_ones_files_and_writes_only_its_own(
    bench, other, server, cache, monkeypatch
):
    url = server.offer("lib.tar.gz", ONE)
    bench.fetch(url=url)
    first = sorted((cache / "fetch-1").rglob("*"))
    monkeypatch.setattr(os, "geteuid", lambda: 54321)
    other.fetch(url=url, offline=True)
    assert texts(other.dest) == {"a": "1"}
    other.fetch(url=server.offer("new.tar.gz", TWO))
    assert sorted((cache / "fetch-1").rglob("*")) == first
    assert programs_folder() == cache / "user-54321/programs"
