"""Shards, retries, quarantine, `--list` and `upload --packages`, as a team's jobs use them."""

import json
import shutil
import subprocess
from xml.etree import ElementTree

import pytest

from doit_cross.executor.discovery.shards import by_time
from support.cli import BIN, need

PROJECT = {
    "CMakeLists.txt": """
        cmake_minimum_required(VERSION 3.20)
        project(net VERSION 1.0 LANGUAGES C)
        enable_testing()
        add_executable(check main.c)
        install(TARGETS check)
        foreach(name slow quick broken)
          add_test(NAME ${name} COMMAND check ${name})
        endforeach()
        add_test(NAME racy COMMAND check racy ${CMAKE_SOURCE_DIR}/../tried)
    """,
    "main.c": """
        #include <stdio.h>
        int main(int argc, char **argv) {
          if (argv[1][0] == 'b') return puts("wrong answer");
          if (argc > 2 && fopen(argv[2], "wx")) return puts("lost the race");
          return 0;
        }
    """,
    "doit-cross.toml": """
        [default]
        arm_os = ["host"]
        [tests.racy]
        retries = 1
        [tests."bro*"]
        quarantine = "BUG-1"
        [upload]
        to = "../shelf"
    """,
}


def timings(path, **seconds):
    test = {"variant": "host", "device": "local", "status": "passed"}
    path.write_text(json.dumps({"format": 1, "tests": [{**test, "name": n, "seconds": s} for n, s in seconds.items()]}))
    return path


def listed(repository, *flags):
    done = subprocess.run(
        [BIN / "doit", "--list", *flags], cwd=repository.root, capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()


def test_from_shards_to_an_upload(repository, tmp_path):
    need("cmake", "ninja", "cc")
    repository.commit(PROJECT)
    balanced = f"--timings={timings(tmp_path / 'times.json', slow=9, quick=1, broken=1, racy=1)}"
    assert listed(repository) == ["slow", "quick", "broken", "racy"]
    assert listed(repository, "test_arm", "--shard=1/2", balanced) == ["slow"]
    assert "shard 5/5 of host is empty" in repository.doit("test_arm", "--shard=5/5", balanced).output
    assert not list(repository.root.glob("build/*/check"))

    first = repository.doit("test_arm", "--shard=1/2", balanced)
    second = repository.doit("test_arm", "--shard=2/2", balanced, "--maxfail=1", "--junit=../junit.xml")
    assert second.verdicts == {"quick": "passed", "broken": "failed", "racy": "flaky"}
    assert (second.summary["commit"], second.summary["shard"]) == (repository.git("rev-parse", "HEAD"), "2/2")
    assert [second.tests["broken"][key] for key in ("quarantined", "attempts", "model")] == ["BUG-1", 1, "this host"]
    junit = ElementTree.parse(tmp_path / "junit.xml")
    assert junit.getroot().get("failures") == "0"
    assert junit.findtext(".//testcase[@name='racy']/flakyFailure/system-out") == "lost the race"

    for name, run in (("1", first), ("2", second)):
        (tmp_path / f"{name}.json").write_text(json.dumps(run.summary))
    assert "| wrong answer" in repository.doit("merge", "../1.json", "../2.json", program="doit-cross").output
    lacking = repository.doit("merge", "../2.json", program="doit-cross", code=2).output
    assert "shard 1/2 of host is missing" in lacking
    assert "no shard reports 1 test: slow" in lacking

    repository.doit("publish")
    shutil.copytree(repository.root / "dist", tmp_path / "packages")
    repository.git("clone", ".", "../release")
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/git").symlink_to(shutil.which("git"))
    release = type(repository)(tmp_path / "release")
    assert release.doit("upload", "--packages=../packages", env={"PATH": str(tmp_path / "bin")}).ran == {"upload:dist"}
    (package,) = (tmp_path / "packages").glob("*.tar.gz")
    assert (tmp_path / "shelf" / package.name).read_bytes() == package.read_bytes()
    assert "the run that packs" in release.doit("upload", "--packages=../packages", "--baseline=HEAD", code=3).output
    assert "no audited package" in release.doit("upload", "--packages=../nothing", code=3).output
    release.commit()
    assert "was packed from" in release.doit("upload", "--packages=../packages", code=3).output
    package.write_bytes(b"swapped")
    assert "not the file that passed the audit" in release.doit("upload", "--packages=../packages", code=1).output


def test_a_list_of_tests_that_the_build_writes_is_never_taken_for_empty(repository):
    need("cmake", "ninja")
    lists = """
        cmake_minimum_required(VERSION 3.20)
        project(net NONE)
        enable_testing()
        add_test(NAME early COMMAND true)
        file(WRITE ${CMAKE_BINARY_DIR}/more.cmake "include(${CMAKE_BINARY_DIR}/late.cmake OPTIONAL)")
        set_property(DIRECTORY PROPERTY TEST_INCLUDE_FILES ${CMAKE_BINARY_DIR}/more.cmake)
        add_custom_target(find ALL ${CMAKE_COMMAND} -E copy ${CMAKE_SOURCE_DIR}/late.cmake .)
    """
    repository.write({"CMakeLists.txt": lists, "late.cmake": "add_test(late true)"})
    assert sorted(listed(repository, "test_server")) == ["early", "late"]


def test_a_shard_builds_what_generates_code_on_the_device(repository):
    need("cmake", "ninja", "cc")
    configuration = 'gen_code.table = { on_device = [["check", "racy", "table"]], pull = { "table.txt" = "table" } }'
    main = '#include <stdio.h>\nint main(int argc, char **argv) { return argc > 2 && !fopen(argv[2], "w"); }'
    repository.write({**PROJECT, "main.c": main, "doit-cross.toml": configuration})
    assert repository.doit("test_server", "--shard=1/1", "--test_name=slow").verdicts == {"slow": "passed"}
    assert (repository.root / "table.txt").exists()


def test_times_balance_the_shards_and_a_new_test_counts_as_a_usual_one(tmp_path):
    times = timings(tmp_path / "times.json", a=8, b=3, c=3, d=2, e=1)
    assert by_time([["e", "d"], ["a"], ["b"], ["new"], ["c"]], 2, times, "other") == [2, 1, 2, 1, 2]
    assert by_time([["a"], ["b"], ["c"]], 3, timings(tmp_path / "none.json"), "host") == [1, 2, 3]


@pytest.mark.parametrize(
    ("words", "code", "said"),
    [
        ("test_arm --since=v1 --packages=x --timings=x --rerun", 0, ["--since has", "--packages has", "--timings has"]),
        ("graph test_arm --format=dot --rerun --stage=1/1", 0, ["--stage has no effect"]),
        ("devices --retries=1", 0, ["planned  run:"]),
        ("check_need_ci 2nd-try", 0, ["planned  cmake:host", "planned  ninja:armlinux"]),
        ("test_arm --shard=1/2 --timings=nothing.json", 3, ["cannot read"]),
        ("upload --list", 3, ["--list needs a verb that tests"]),
        ("publish upload --packages=x", 3, ["publish would make new ones"]),
    ],
)
def test_flags_and_names(repository, words, code, said):
    jobs = {"devices": "test_arm", "check_need_ci": "cmake_x86", "2nd-try": "build"}
    repository.write({"doit-cross.toml": "".join(f'jobs.{n}.steps = [{{ verbs = "{v}" }}]\n' for n, v in jobs.items())})
    output = repository.doit(*words.split(), "--dry-run", code=code).output
    assert all(text in output for text in said), output
    assert output.count("has no effect") == sum(" has" in text for text in said)


def test_the_summarys_command_holds_no_secret_even_if_the_run_ends_early(repository):
    summary = repository.doit("tset_arm", "--define=API_TOKEN:STRING=hunter2x", "--define=SIZE=large", code=3).summary
    assert summary["command"].startswith("doit tset_arm '--define=API_TOKEN:STRING=***' --define=SIZE=large ")
