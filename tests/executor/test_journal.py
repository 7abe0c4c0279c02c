"""What a compiled test writes among the sources is undone, and what it leaves in the build folder reaches nothing."""

import os
import signal
import tarfile
import time

import pytest

from support.devices import wait_until
from support.probes import VARIANT, probes

CARELESS = r"""
#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>
static int put(const char *path, const char *mode) {
  FILE *file = fopen(path, mode);
  return !file || fputs("x", file) < 0 || fclose(file);
}
int main(void) {
  return put(NOTES, "w") || put("log", "a") || unlink("gone") || chmod("key", 0644) || rename("tree", "moved") ||
         put("moved/deep/leaf", "w") || mkdir("new", 0700) || put("new/file", "w") || chmod("new", 0500) ||
         put("soft", "w") || link("twin", "new-twin") || put("new-twin", "w") || symlink("../notes", "tree");
}
"""
FILES = ("notes/mine", "work/log", "work/gone", "work/key", "work/tree/deep/leaf", "work/target", "work/twin")


def state(root):
    paths = [path for top in ("work", "notes") for path in (root / top, *(root / top).rglob("*"))]
    return {
        path: (path.is_file() and path.read_bytes(), path.lstat().st_mode, path.lstat().st_mtime_ns) for path in paths
    }


@pytest.mark.parametrize("linking", ["", "-static"])
@pytest.mark.parametrize("verb", ["test_arm", "test_server"])
def test_every_kind_of_change_among_the_sources_is_undone(tmp_path, verb, linking):
    tests = f"""
        add_executable(careless careless.c)
        target_link_options(careless PRIVATE {linking})
        target_compile_definitions(careless PRIVATE NOTES="${{CMAKE_SOURCE_DIR}}/notes/mine")
        add_test(NAME careless COMMAND careless WORKING_DIRECTORY ${{CMAKE_SOURCE_DIR}}/work)
    """
    checkout = probes(tmp_path, tests, files={"careless.c": CARELESS} | {name: name for name in FILES})
    (tmp_path / "work/key").chmod(0o600)
    (tmp_path / "work/soft").symlink_to("target")
    before = state(tmp_path)
    assert "left" not in checkout.doit(verb).output
    assert state(tmp_path) == before
    assert checkout.doit(verb).tests_run == set()
    checkout.write({"work/tree/deep/more": ""})
    assert checkout.doit(verb).tests_run == {"careless"}


@pytest.mark.parametrize("is_edited_later", [False, True])
def test_a_killed_run_is_undone_by_the_next(tmp_path, is_edited_later):
    words = f"write @notes spoilt write @new x write left x write {tmp_path}/reached x await {tmp_path}/go"
    tests = f"probe(first absent left)\nprobe(slow {words})"
    checkout = probes(tmp_path / "p", tests, files={"private/notes": "mine"})
    with checkout.start("test_arm", env={"CTEST_PARALLEL_LEVEL": "1"}) as process:
        wait_until((tmp_path / "reached").exists)
        process.send_signal(signal.SIGKILL)
    notes = checkout.root / "private/notes"
    assert notes.read_text() == "spoilt"
    if is_edited_later:
        os.utime(checkout.root / ".doit-cross/journal/log", (time.time() - 60,) * 2)
        notes.write_text("edited")
    assert "undoing what they wrote" in checkout.doit("test_arm", "--test_name=first", "--rerun").output
    saved = {path.read_text() for path in checkout.root.glob(".doit-cross-saved/private*")}
    if is_edited_later:
        assert (notes.read_text(), saved) == ("edited", {"mine"})
    else:
        assert (notes.read_text(), saved) == ("mine", {"spoilt", "x"})
        assert not notes.with_name("new").exists()


def test_a_file_that_changes_after_its_test_has_ended_is_left(tmp_path):
    tests = f"probe(writes write @notes spoilt)\nprobe(slow write {tmp_path}/reached x await {tmp_path}/go)"
    checkout = probes(tmp_path / "p", tests, files={"private/notes": "mine"})
    with checkout.start("test_arm", env={"CTEST_PARALLEL_LEVEL": "1"}) as process:
        wait_until((tmp_path / "reached").exists)
        checkout.write({"private/notes": "edited", tmp_path / "go": ""})
        assert "left private/notes" in process.communicate()[0]
    assert (checkout.root / "private/notes").read_text() == "edited"
    assert [path.read_text() for path in checkout.root.glob(".doit-cross-saved/*.saved")] == ["mine"]


def test_a_leftover_stays_for_the_user_and_reaches_no_step_or_package(tmp_path):
    tests = """
        file(WRITE ${CMAKE_BINARY_DIR}/share/table "good")
        file(GLOB extra ${CMAKE_BINARY_DIR}/share/*.c)
        target_sources(probe PRIVATE ${extra})
        install(DIRECTORY ${CMAKE_BINARY_DIR}/share ${CMAKE_SOURCE_DIR}/private DESTINATION .)
        probe(litters write share/broken.c nonsense write share/table spoilt write @new x)
    """
    config = '[cmake.defines]\nCMAKE_BUILD_TYPE = "Release"\n'
    checkout = probes(tmp_path, tests, config, {"private/kept": ""})
    share = tmp_path / f"build/{VARIANT}/share"
    checkout.doit("test_arm", "publish")
    checkout.edit("CMakeLists.txt", "file(WRITE", "# configure again\nfile(WRITE")
    assert checkout.doit("test_arm", "publish").tests_run == set()
    assert ((share / "broken.c").read_text(), (share / "table").read_text()) == ("nonsense", "good")
    with tarfile.open(next(tmp_path.glob("dist/*.tar.gz"))) as archive:
        names = {os.path.basename(name) for name in archive.getnames()}
    assert names & {"table", "kept", "broken.c", "new"} == {"table", "kept"}


def test_an_edited_leftover_is_saved_before_its_test_runs_again(tmp_path):
    checkout = probes(tmp_path, "probe(litters absent note write note x)")
    checkout.doit("test_arm")
    checkout.write({f"build/{VARIANT}/note": "my analysis"})
    checkout.doit("test_arm", "--rerun")
    assert [path.read_text() for path in tmp_path.glob(".doit-cross-saved/*.saved")] == ["my analysis"]


def test_each_repeat_starts_clean(tmp_path):
    checkout = probes(
        tmp_path, "probe(litters absent note write note x absent @new write @new x)", files={"private/a": ""}
    )
    assert checkout.doit("test_arm", "--repeat=3").tests["litters"]["runs"] == 3
