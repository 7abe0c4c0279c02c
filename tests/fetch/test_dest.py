"""We replace only what bears our mark."""

import contextlib
import os
import shutil
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from doit_cross.model.errors import Unavailable, UsageError
from doit_cross.state.step_context import StepContext
from support.sources import Bench, git, link, sha256, tarball, texts

V1 = {"same": "s", "changed": "1\n", "old/gone": "g"}
V2 = {"same": "s", "changed": "2\n", "new/file": "n"}
PATCH = "--- a/changed\n+++ b/changed\n@@ -1 +1,2 @@\n 1\n+{}\n"


def version(bench, files, **keys):
    content = tarball(files)
    (bench.root / f"{sha256(content)}.tgz").write_bytes(content)
    return bench.step(url=f"file://{sha256(content)}.tgz", sha256=sha256(content), **keys)


def test_a_new_version_touches_only_what_differs(bench):
    bench.run(version(bench, V1))
    assert bench.run(version(bench, V1)).status == "fresh"
    os.utime(bench.dest / "same", (1, 1))
    (bench.dest / "mine").write_text("m")
    bench.run(version(bench, V2))
    assert texts(bench.dest) == V2 | {"mine": "m"}
    assert (bench.dest / "same").stat().st_mtime == 1 and not (bench.dest / "old").exists()


def test_missing_files_come_back_and_edits_are_named_and_kept(bench):
    step = version(bench, V1)
    bench.run(step)
    shutil.rmtree(bench.dest / "old")
    (bench.dest / "same").write_text("edited")
    assert bench.reasons(step) == ["lib/old/gone is missing"]
    bench.run(step)
    assert texts(bench.dest) == V1 | {"same": "edited"}
    assert bench.run(step).status == "fresh"
    assert bench.notes == ["lib holds edits, which are left alone and used: same"]


@pytest.mark.parametrize("name", ["changed", "old/gone", "new/file", "new"])
def test_a_new_version_never_costs_a_users_file(bench, name):
    bench.run(version(bench, V1))
    (bench.dest / name).parent.mkdir(exist_ok=True)
    (bench.dest / name).write_text("mine")
    with pytest.raises(Unavailable, match=rf"lib .*\({name}\), so it is left alone"):
        bench.run(version(bench, V2))
    assert texts(bench.dest) == V1 | {name: "mine"}
    (bench.dest / name).unlink()
    bench.run(version(bench, V2))
    assert texts(bench.dest) == V2


def test_nothing_is_restored_through_a_users_link(bench, tmp_path):
    bench.run(version(bench, V1))
    shutil.rmtree(bench.dest / "old")
    (bench.dest / "old").symlink_to(tmp_path)
    with pytest.raises(Unavailable, match="left alone"):
        bench.run(version(bench, V1))
    assert not (tmp_path / "gone").exists()


def test_someone_elses_folder_is_refused_or_used(bench):
    bench.dest.mkdir()
    (bench.dest / "mine").write_text("m")
    with pytest.raises(Unavailable, match="lib exists and was not fetched"):
        bench.run(version(bench, V1))
    assert bench.run(version(bench, V1, existing="use")).status == "fresh"
    assert "lib was not fetched" in bench.notes[0]
    bench.clean(version(bench, V1))
    assert os.listdir(bench.dest) == ["mine"]


def test_an_empty_folder_or_a_link_to_one_is_filled(bench, tmp_path):
    (tmp_path / "disk").mkdir()
    bench.dest.symlink_to(tmp_path / "disk")
    bench.run(version(bench, V1))
    assert texts(tmp_path / "disk") == V1


@pytest.mark.parametrize("dests", [("lib", "lib"), ("lib/deep/er", "lib"), ("lib", "lib/deep/er")])
def test_sources_may_share_a_dest_or_nest(bench, dests):
    steps = [version(bench, {f"{key}/f": key}, key=key, dest=dest) for key, dest in zip("ab", dests, strict=True)]
    assert [bench.run(step).status for step in steps * 2] == ["ran", "ran", "fresh", "fresh"]
    bench.clean(steps[0])
    assert list(texts(bench.dest).values()) == ["b"]
    assert [bench.run(step).status for step in steps] == ["ran", "fresh"]
    for step in steps:
        bench.clean(step)
    assert not texts(bench.dest)


def test_two_sources_cannot_both_supply_a_file(bench):
    bench.run(version(bench, V1, key="a"))
    with pytest.raises(Unavailable, match=r"\(changed\)"):
        bench.run(version(bench, V2, key="b"))
    assert texts(bench.dest) == V1


def test_clean_takes_only_what_is_ours(bench):
    step = version(bench, V1)
    bench.run(step)
    bench.clean(step)
    assert not bench.dest.exists()
    bench.run(step)
    (bench.dest / "mine").write_text("m")
    bench.clean(step)
    assert texts(bench.dest) == {"mine": "m"}
    bench.run(step)
    (bench.dest / "same").write_text("edited")
    bench.clean(step)
    assert texts(bench.dest) == V1 | {"mine": "m", "same": "edited"}


def test_a_damaged_mark_and_forget_each_cost_one_fetch(bench):
    step = version(bench, V1)
    bench.run(step)
    next(bench.dest.glob(".doit-cross*")).write_text("{")
    assert bench.run(step).reason == "lib has a damaged marker file"
    with bench.session() as session:
        step.forget(StepContext(session, step.name))
    assert [bench.run(step).status for _ in range(2)] == ["ran", "fresh"]
    assert texts(bench.dest) == V1


def test_a_patch_is_applied_once_and_anew_when_it_changes(bench):
    step, patch = version(bench, V1, patches=["fix.patch"]), bench.root / "fix.patch"
    with pytest.raises(UsageError, match=r"fix\.patch"):
        bench.run(step)
    patch.write_text(PATCH.format("first"))
    assert [bench.run(step).status for _ in range(2)] == ["ran", "fresh"]
    (bench.dest / "changed").unlink()
    bench.run(step)
    assert texts(bench.dest)["changed"] == "1\nfirst\n"
    patch.write_text(PATCH.format("second"))
    assert bench.run(step).reason == "patch 1 (fix.patch) changed"
    with pytest.raises(Unavailable, match=r"fix\.patch does not apply"):
        bench.run(version(bench, {"same": "s"}, patches=["fix.patch"]))
    assert texts(bench.dest) == V1 | {"changed": "1\nsecond\n"}
    bench.run(version(bench, V2, patches=["fix.patch"]))  # with fuzz, as `patch -p1` does
    assert texts(bench.dest) == V2 | {"changed": "2\nsecond\n"}
    bench.run(version(bench, V1))
    assert texts(bench.dest) == V1


LEAVES = st.sampled_from(["1", "2", link(".")])
FOLDERS = st.dictionaries(st.sampled_from("ab"), LEAVES, min_size=1)
TREES = st.dictionaries(st.sampled_from("abc"), LEAVES.map(lambda leaf: {"": leaf}) | FOLDERS, min_size=1).map(
    lambda tree: {f"{top}/{name}".rstrip("/"): leaf for top, inside in tree.items() for name, leaf in inside.items()}
)


class Killed(BaseException):
    pass


@settings(max_examples=60)
@given(TREES, TREES, TREES, st.integers(0, 5))
def test_any_change_of_version_may_be_cut_short(first, second, third, moves):
    """Files turn into folders and links, and the run in the middle dies after some renames."""
    rename, left = Path.rename, iter(range(moves))

    def dying(path, target):
        if next(left, None) is None:
            raise Killed
        return rename(path, target)

    with tempfile.TemporaryDirectory() as top:
        bench = Bench(top)
        bench.run(version(bench, first))
        with pytest.MonkeyPatch.context() as patch, contextlib.suppress(Killed):
            patch.setattr(Path, "rename", dying)
            bench.run(version(bench, second))
        bench.run(version(bench, third))
        found = {
            str(path.relative_to(bench.dest)): link(os.readlink(path)) if path.is_symlink() else path.read_text()
            for path in bench.dest.rglob("[abc]")
            if path.is_symlink() or path.is_file()
        }
        assert found == third
        assert not bench.notes


def test_tracked_files_are_neither_replaced_nor_cleaned(bench):
    bench.run(version(bench, V1))
    git(bench.root, "init")
    git(bench.root, "add", bench.dest)
    with pytest.raises(Unavailable, match="version control tracks"):
        bench.run(version(bench, V2))
    bench.clean(version(bench, V1))
    assert texts(bench.dest) == V1


def test_a_users_copy_behind_a_link_is_not_replaced(bench):
    bench.run(version(bench, V1))
    mine = (bench.dest / "old").rename(bench.root / "mine")
    (bench.dest / "old").symlink_to(mine)
    with pytest.raises(Unavailable, match="old/gone"):
        bench.run(version(bench, V2))
    bench.clean(version(bench, V1))
    assert texts(mine) == {"gone": "g"}
