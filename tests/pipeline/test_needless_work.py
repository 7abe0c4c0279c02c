"""Work that a run can leave out, and state that must not grow."""

import os

import pytest

from doit_cross.config.fetching import Downloads
from doit_cross.fetching.download_cache import DownloadCache
from doit_cross.system.files import sha256_of
from support.cli import Checkout, need

FILES = {
    "CMakeLists.txt": """
        cmake_minimum_required(VERSION 3.20)
        project(few C)
        enable_testing()
        add_library(base base.c)
        foreach(name one two)
          add_executable(${name} main.c)
          target_link_libraries(${name} base)
        endforeach()
        add_test(NAME one COMMAND one)
        if(ALWAYS)
          add_custom_target(tally ALL COMMAND sh -c "printf . >>${ALWAYS}" VERBATIM)
        endif()
    """,
    "base.c": "int base(void) { return 0; }",
    "main.c": """
        #include <stdio.h>
        #include <sys/stat.h>
        int base(void);
        int main(void) { mkdir("out", 0777); fclose(fopen("out/file", "w")); return base(); }
    """,
}


def few(tmp_path, toml):
    need("cmake", "ninja", "make", "gcc")
    return Checkout(tmp_path / "project", FILES | {"doit-cross.toml": f'{toml}\n[default]\narm_os = "host"'})


@pytest.mark.parametrize("generator", ["Ninja", "Unix Makefiles"])
def test_the_build_tool_starts_only_if_it_may_have_work(tmp_path, generator):
    project, tally = few(tmp_path, f'[cmake]\ngenerator = "{generator}"'), tmp_path / "tally"
    assert project.doit("build").steps["ninja:host"]["commands"]
    assert not project.doit("build").steps["ninja:host"]["commands"]
    for words in (["build"], ["build_single", "--test_name=one"], ["build"], ["build"]):
        project.doit(*words, f"--define=ALWAYS={tally}")
    assert tally.read_text() == "..."


def test_a_header_counts_though_ccache_remembers_its_hash(tmp_path):
    need("ccache")
    project = few(tmp_path, "[cmake.defines]\nCMAKE_C_COMPILER_LAUNCHER = 'ccache'")
    project.write({"base.c": '#include "value.h"\nint base(void) { return VALUE; }', "value.h": "#define VALUE 0"})
    (tmp_path / "ccache.conf").write_text("inode_cache = true\nsloppiness = include_file_mtime,include_file_ctime")
    project.env = {"CCACHE_DIR": str(tmp_path), "CCACHE_TEMPDIR": str(tmp_path / "temporary")}
    for _ in range(2):
        project.doit("test_server")
        project.doit("clean", with_summary=False)
    project.doit("test_server")
    project.write({"value.h": "#define VALUE 1"})
    project.doit("test_server", code=1)


def test_make_walks_its_graph_once_for_all_named_targets(tmp_path):
    project = few(tmp_path, '[cmake]\ngenerator = "Unix Makefiles"')
    step = project.doit("build_single", "--test_name=one,two").steps["ninja:host"]
    assert (project.root / step["log"]).read_text().count("Built target base") == 1
    assert all((project.root / "build/host" / name).exists() for name in ("one", "two"))
    project.write({"main.c": "broken"})
    project.doit("build_single", "--test_name=one,two", code=1)


def test_in_a_watched_tests_working_folder_only_what_it_names_counts(tmp_path):
    project = few(tmp_path, "")
    project.edit("CMakeLists.txt", "COMMAND one", "COMMAND one WORKING_DIRECTORY ${CMAKE_SOURCE_DIR}")
    checks = """!fopen("read", "r") || !access("absent", 0) || chmod("mode", 0600) || mkdir("new", 0700)
        || !fopen("there/file", "w") || rmdir("empty") || base()"""
    project.edit("main.c", 'mkdir("out", 0777); fclose(fopen("out/file", "w")); return base()', f"return {checks}")
    project.edit("main.c", "#include <stdio.h>", "#include <stdio.h>\n#include <unistd.h>")
    project.write({"read": "", "mode": "", "there/keep": ""})
    (project.root / "empty").mkdir()
    project.doit("test_server")
    project.write({"empty/file": ""})
    project.doit("test_server", code=1)

    project.edit("main.c", ' || rmdir("empty")', "")
    project.doit("test_server")
    project.write({"README": "more"})
    assert project.doit("test_server").tests_run == set()
    for name in ("read", "mode", "there", "absent", "new"):
        path, aside = project.root / name, tmp_path / name
        path.rename(aside) if (was_there := path.exists()) else path.touch()
        project.doit("test_server", code=1)
        aside.rename(path) if was_there else path.unlink()
        project.doit("test_server")


def test_no_digest_of_a_file_that_has_gone_is_kept(tmp_path):
    project = few(tmp_path, "")
    project.write({"old.txt": "", "doit-cross.local.toml": '[tests.one]\ndata = ["*.txt"]'})
    project.doit("test_server")
    digests = project.root / ".doit-cross/digests/files"
    assert b"/old.txt" in digests.read_bytes()
    (project.root / "old.txt").rename(project.root / "new.txt")
    project.doit("test_server")
    assert b"/old.txt" not in digests.read_bytes()


def test_the_download_cache_drops_what_was_used_longest_ago(tmp_path):
    cache, digests = DownloadCache(tmp_path, Downloads(cache="cache", cache_size_mb=0.0025)), []
    for number in range(3):
        (file := tmp_path / "file").write_bytes(bytes([number]) * 1000)
        digests.append(sha256_of(file))
        os.utime(cache.add(file, digests[-1]), (number, number))
        cache.find(digests[0])
    assert [bool(cache.find(each)) for each in digests] == [True, False, True]


def test_repositories_count_towards_the_download_cache_unless_they_are_locked(tmp_path):
    cache = DownloadCache(tmp_path, Downloads(cache="cache", cache_size_mb=0.001))
    folders = {name: cache.path_for("git", name).with_suffix(".git") for name in ("locked", "idle", "recent")}
    for name, folder in folders.items():
        (folder / "objects").mkdir(parents=True)
        (folder / "objects/pack").write_bytes(bytes(2000))
        os.utime(folder, None if name == "recent" else (1, 1))
    with cache.lock("locked"):
        cache.trim()
    assert [name for name, folder in folders.items() if folder.exists()] == ["locked", "recent"]


def test_a_cache_in_a_folder_of_the_users_drops_only_its_own_files(tmp_path):
    ours = [tmp_path / "cache/programs" / ("0" * 32) / "old", tmp_path / "cache/digests/_usr_bin_old-01234567"]
    users = [tmp_path / "cache/programs/mine/old", tmp_path / "cache/digests/mine"]
    for path in (*ours, *users):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
        os.truncate(path, 1 << 30)
        for each in (path, path.parent):
            os.utime(each, (1, 1))
    few(tmp_path, "").doit("cmake_arm", "--arm_os=host", env={"DOIT_CROSS_CACHE": str(tmp_path / "cache")})
    assert [path for path in (*ours, *users) if path.exists()] == users


def test_old_logs_go_once_they_outgrow_their_limit_and_the_passes_stay(tmp_path):
    project = few(tmp_path, "")
    log = project.root / project.doit("test_server").tests["one"]["log"]
    os.truncate(log, 2 << 30)
    for path in (log, project.root / ".doit-cross/.trimmed"):
        os.utime(path, (1, 1))
    project.doit("test_server")
    assert not log.exists()
    assert project.doit("test_server").tests["one"].items() >= {"cached": True, "log": ""}.items()


def test_a_misspelt_target_is_suggested_and_then_built_for_being_new(tmp_path):
    project = few(tmp_path, "")
    assert "did you mean base?" in project.doit("build_single", "--test_name=few_library_base", code=3).output
    assert "did you mean two?" in project.doit("build_single", "--test_name=twoo", code=3).output
    step = project.doit("build_single", "--test_name=base").steps["ninja:host"]
    assert step["reason"] == "the target base has not been built"


def test_a_hard_link_that_an_outside_file_gains_in_mid_build_is_no_edit(tmp_path):
    """The rule waits until another process has acted."""
    need("cmake", "ninja")
    outside, asked, done = tmp_path / "outside", tmp_path / "asked", tmp_path / "done"
    command = f"cat {outside} ${{CMAKE_SOURCE_DIR}}/own >out; echo >{asked}; cat {done}"
    lists = f"""cmake_minimum_required(VERSION 3.20)
        project(waits NONE)
        add_custom_command(OUTPUT out COMMAND sh -c "{command}" VERBATIM)
        add_custom_target(it ALL DEPENDS out)
    """
    project = Checkout(tmp_path / "project", {"CMakeLists.txt": lists, "doit-cross.toml": 'default.arm_os = "host"'})
    outside.write_text("1")
    os.mkfifo(asked)
    os.mkfifo(done)

    def is_fresh_after(act):
        project.write({"own": os.urandom(8).hex()})
        with project.start("build") as run:
            asked.read_text()
            act()
            done.write_text("")
            assert "result   ok" in run.communicate()[0]
        return "Nothing would rerun" in project.doit("why", "build", with_summary=False).output

    def edit_under_old_mtime():
        before = outside.stat()
        outside.write_text("2")
        os.utime(outside, ns=(before.st_atime_ns, before.st_mtime_ns))

    is_fresh_after(lambda: None)
    assert is_fresh_after(lambda: os.link(outside, tmp_path / "link"))
    assert not is_fresh_after(edit_under_old_mtime)


def test_a_test_that_failed_for_want_of_a_file_is_cached_once_it_is_there(tmp_path):
    project = few(tmp_path, "")
    project.write({"main.c": '#include <stdio.h>\nint main(void) { return !fopen("../../wanted", "r"); }'})
    project.doit("test_server", code=1)
    project.write({"wanted": ""})
    project.doit("test_server")
    assert not project.doit("test_server").tests_run
