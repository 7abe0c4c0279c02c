"""Git sources, and the project's own submodules."""

import json
import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st

from doit_cross.config.fetching import Downloads
from doit_cross.fetching.repositories import submodule_url
from doit_cross.fetching.submodules import listed_paths
from doit_cross.model.errors import Unavailable
from doit_cross.steps.fetch import SubmodulesStep
from support.sources import commit, git, sha256, tarball, texts

SUBMODULES = SubmodulesStep(name="fetch:submodules", downloads=Downloads(retries=0))


@pytest.fixture
def upstream(tmp_path):
    commit(tmp_path / "upstream", {"a": "1\n", "old": "o"}, "v1.0")
    git(tmp_path / "upstream", "rm", "old")
    commit(tmp_path / "upstream", {"a": "2\n"})
    return tmp_path / "upstream"


@pytest.fixture
def nested(tmp_path, upstream):
    """A repository whose submodule has a submodule."""
    for name, inner in (("middle", "upstream"), ("top", "middle")):
        commit(tmp_path / name, {name: name})
        git(tmp_path / name, "submodule", "add", f"../{inner}", f"deps/{inner}")
        commit(tmp_path / name, {}, "v1.0")
    commit(upstream, {"a": "too new\n"})
    return tmp_path / "top"


NESTED = {"top": "top", "deps/middle/middle": "middle", "deps/middle/deps/upstream/a": "2\n"}


def serve(server, repository):
    """Offer a repository over git's plain HTTP protocol, which knows nothing of shallow fetches."""
    git(repository, "update-server-info")
    for path in (repository / ".git").rglob("*"):
        if path.is_file():
            server.offer(f"lib.git/{path.relative_to(repository / '.git')}", path.read_bytes())
    return server.url("lib.git")


def test_a_ref_is_a_tag_a_branch_or_a_commit(bench, upstream):
    first = git(upstream, "rev-parse", "v1.0^{}")
    for ref, expected in (("v1.0", "1\n"), ("main", "2\n"), (first, "1\n"), ("", "2\n"), (first[:10], "1\n")):
        bench.fetch(git=f"file://{upstream}", ref=ref)
        assert texts(bench.dest) == {"a": expected} | ({"old": "o"} if expected == "1\n" else {})
        assert git(bench.dest, "status", "--porcelain") == ""
    assert git(bench.dest, "rev-parse", "HEAD") == first
    with pytest.raises(Unavailable, match="v9"):
        bench.fetch(git=f"file://{upstream}", ref="v9")


def test_a_branch_stays_at_its_pin_until_update(bench, other, upstream, cache):
    keys, pinned = {"git": str(upstream), "ref": "main"}, git(upstream, "rev-parse", "HEAD")
    bench.fetch(**keys)
    assert list(json.loads(bench.lock.read_text())["commits"].values()) == [pinned]
    commit(upstream, {"a": "3\n"})
    assert bench.fetch(**keys).status == "fresh"
    shutil.copy(bench.lock, other.lock)
    shutil.rmtree(cache)
    other.fetch(**keys)
    bench.fetch(**keys, update=True)
    assert (texts(other.dest), texts(bench.dest)) == ({"a": "2\n"}, {"a": "3\n"})


def test_submodules_come_at_their_recorded_commits_and_take_patches(bench, nested):
    path = "deps/middle/deps/upstream/a"
    (bench.root / "p").write_text(f"--- a/{path}\n+++ b/{path}\n@@ -1 +1 @@\n-2\n+patched\n")
    bench.fetch(git=str(nested), ref="v1.0")
    assert texts(bench.dest) == {"top": "top"}
    keys = {"git": str(nested), "ref": "v1.0", "submodules": True, "patches": ["p"]}
    bench.fetch(**keys)
    assert texts(bench.dest) == NESTED | {path: "patched\n"}
    git(bench.dest, "status")
    assert bench.fetch(**keys).status == "fresh" and not bench.notes
    shutil.rmtree(bench.dest / "deps")
    bench.fetch(**keys)
    assert texts(bench.dest) == NESTED | {path: "patched\n"}


def test_a_patch_applies_inside_a_project_that_is_a_repository(bench):
    commit(bench.root, {"p": "--- a/a\n+++ b/a\n@@ -1 +1 @@\n-1\n+patched\n"})
    (bench.root / "a.tgz").write_bytes(tarball({"a": "1\n"}))
    bench.fetch(url="a.tgz", patches=["p"])
    assert texts(bench.dest) == {"a": "patched\n"}


def test_a_users_branch_is_an_edit(bench, upstream):
    bench.fetch(git=str(upstream), ref="v1.0")
    git(bench.dest, "branch", "my-work")
    with pytest.raises(Unavailable, match=r"\.git.*left alone"):
        bench.fetch(git=str(upstream), ref="main")
    bench.clean(bench.step(git=str(upstream)))
    assert "my-work" in git(bench.dest, "branch")


def test_over_http_with_faults_a_mirror_credentials_and_then_offline(bench, other, server, upstream, tmp_path):
    mirrors = [url.replace("//", "//me:hunter2@") for url in (server.url("gone.git"), serve(server, upstream))]
    server.faults = [404, 503]
    result = bench.fetch(git=mirrors, ref="v1.0")
    server.requests.clear()
    other.fetch(git=mirrors, ref="v1.0", offline=True)
    assert texts(bench.dest) == texts(other.dest) == {"a": "1\n", "old": "o"}
    with pytest.raises(Unavailable, match="offline") as refusal:
        other.fetch(git=mirrors, ref="main", offline=True)
    assert not server.requests
    kept = b"".join(path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
    assert b"hunter2" not in kept and "hunter2" not in f"{result}{refusal.value}"


def test_a_remote_repository_cannot_name_a_local_submodule(bench, server, upstream, tmp_path):
    commit(tmp_path / "top", {})
    git(tmp_path / "top", "submodule", "add", str(upstream), "dep")
    commit(tmp_path / "top", {})
    with pytest.raises(Unavailable, match="on this machine"):
        bench.fetch(git=serve(server, tmp_path / "top"), submodules=True)


@pytest.mark.parametrize("damage", ["objects", "empty folders"])
def test_a_cache_that_was_damaged_or_restored_without_empty_folders(bench, other, upstream, cache, damage):
    bench.fetch(git=str(upstream))
    shutil.copy(bench.lock, other.lock)
    for path in sorted(cache.glob("*/git/*/objects/**/*"), reverse=True):
        if damage == "objects" and path.is_file():
            path.unlink()
            path.write_text("junk")
        elif damage != "objects" and path.is_dir() and not any(path.iterdir()):
            path.rmdir()
    other.fetch(git=str(upstream))
    assert texts(other.dest) == {"a": "2\n"}


@pytest.fixture
def clone(bench, nested, monkeypatch):
    monkeypatch.setenv("GIT_ALLOW_PROTOCOL", "file")
    git(bench.root, "clone", str(nested), ".")
    return bench


def test_own_submodules_are_fetched_once_and_never_moved(clone):
    assert clone.reasons(SUBMODULES) == ["the submodule deps/middle is missing"]
    assert [clone.run(SUBMODULES).status for _ in range(2)] == ["ran", "fresh"]
    assert texts(clone.root) == NESTED
    commit(clone.root / "deps/middle", {"middle": "mine"})
    shutil.rmtree(clone.root / "deps/middle/deps/upstream")
    clone.run(SUBMODULES)
    assert texts(clone.root) == NESTED | {"deps/middle/middle": "mine"}
    assert "another commit" in clone.notes[0] and "deps/middle" in clone.notes[0]


def test_a_submodule_that_cannot_be_had_is_named(clone, tmp_path):
    shutil.rmtree(tmp_path / "middle")
    with pytest.raises(Unavailable, match=r"deps/middle: fatal: .*does not exist"):
        clone.run(SUBMODULES)


def test_an_archive_may_supply_a_submodule(clone):
    content = tarball({"middle": "packed"})
    (clone.root / "a.tgz").write_bytes(content)
    clone.fetch(url="a.tgz", sha256=sha256(content), dest="deps/middle")
    assert clone.run(SUBMODULES).status == "fresh"


@pytest.mark.parametrize(
    ("parent", "written", "expected"),
    [
        ("https://example.invalid/a/b.git", "../c.git", "https://example.invalid/a/c.git"),
        ("https://example.invalid/a/b/", "../../x/c", "https://example.invalid/x/c"),
        ("git@example.invalid:a/b", "../../x/c", "git@example.invalid:x/c"),
        ("/a/b", "./c", "/a/b/c"),
    ],
)
def test_relative_submodule_urls(parent, written, expected):
    assert submodule_url(parent, written) == expected


@given(
    st.lists(st.from_regex(r"[a-zé][a-z #;]{0,4}[a-z](/[a-z]{1,3})?", fullmatch=True)), st.sampled_from(["\n", "\r\n"])
)
def test_gitmodules_gives_its_paths(paths, newline):
    spelt = (f'"{path}"' if {"#", ";"} & set(path) else f"{path} # why" for path in [*paths, "../outside", "/etc"])
    lines = (line for path in spelt for line in ('[submodule "x"]', f"\tpath = {path}", "\turl = ../path=x"))
    assert listed_paths(newline.join(lines)) == paths


def test_git_need_not_read_a_large_checkout_again(bench, tmp_path):
    """It reads each file that is not older than the index by the second."""
    commit(tmp_path / "large", {f"{number:0100}": "" for number in range(700)})
    bench.run(bench.step(git=str(tmp_path / "large")))
    newest = max(path.stat().st_mtime for path in bench.dest.glob("0*"))
    assert int(newest) < int((bench.dest / ".git/index").stat().st_mtime)
