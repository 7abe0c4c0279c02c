"""A test on a device gets what it asks for and nothing else, or is not run."""

import os
import shutil
import signal
import subprocess
import tempfile
import textwrap
from pathlib import Path

import pytest

from support.cli import Checkout, need
from support.devices import Phone, wait_until
from support.probes import PROJECTS

HEAD = """\
cmake_minimum_required(VERSION 3.22)
project(asking C)
enable_testing()
add_library(code OBJECT asks.c)
foreach(name asks sibling static_asks)
  add_executable(${name} $<TARGET_OBJECTS:code>)
endforeach()
target_link_options(static_asks PRIVATE -static)
set(SRC ${CMAKE_SOURCE_DIR})
function(asks name)
  add_test(NAME ${name} COMMAND asks ${ARGN} WORKING_DIRECTORY ${SRC})
endfunction()
function(script name)
  add_test(NAME ${name} COMMAND bash -eux ${SRC}/${name}.sh $<TARGET_FILE:asks>)
endfunction()
include(tests.cmake)
"""


def hidden(text):
    """The program turns it round again."""
    return f'"~{str(text)[::-1]}"'


@pytest.fixture(scope="module")
def shelf_phone(adb_server, tmp_path_factory):
    with Phone(adb_server, tmp_path_factory.mktemp("phone")) as phone:
        yield phone


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    need("cmake", "ninja", "aarch64-linux-gnu-gcc", "qemu-aarch64")
    checkout = Checkout(tmp_path_factory.mktemp("mirror") / "project", {"CMakeLists.txt": HEAD, "tests.cmake": ""})
    shutil.copy(PROJECTS / "asks.c", checkout.root)
    return checkout


@pytest.fixture
def project(built, shelf_phone):
    """Return a function that gives the project these tests and files, and then returns one that runs it."""

    def with_tests(tests, files=None, config=""):
        built.write({"tests.cmake": textwrap.dedent(tests), "doit-cross.toml": config} | (files or {}))
        return lambda *flags, **more: built.doit("test_arm", f"--device={shelf_phone.spec}", *flags, **more)

    return with_tests


@pytest.fixture
def outside():
    """A folder that is neither the project's nor below /tmp, which is the device's own."""
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
        os.chmod(folder, 0o755)
        yield Path(folder)


def holding(phone, text):
    files = (path for path in phone.data.rglob("*") if path.is_file() and not path.is_symlink())
    return [path for path in files if text.encode() in path.read_bytes()]


def test_files_come_however_a_test_asks_and_only_those_count(project, built, shelf_phone):
    cases = {f"cases/{group}/{number}.txt": "good" for group in "ab" for number in range(5)}
    files = cases | {"unrelated.log": "nobody-reads-this", "large.bin": "good" + "x" * 300_000, "listed/big": "y" * 99}
    tests = f"""
        asks(walks walk {hidden(built.root / "cases")} 10)
        asks(globs glob {hidden("cases/*/*.txt")} 10)
        asks(names_only walk {hidden("listed")} 1)
        asks(large read large.bin good mode large.bin 0100644)
        asks(sibling beside sibling)
        asks(shell system {hidden("cd cases/a && grep -q good 1.txt")})
        asks(temporary write {hidden("/tmp/note")} mine system {hidden("grep -q mine /tmp/note")})
        asks(death_test small_stack 3)
    """
    run = project(tests, files)
    assert set(run().verdicts.values()) == {"passed"}
    assert not holding(shelf_phone, "nobody-reads-this")
    assert not holding(shelf_phone, "y" * 99)
    built.write({"unrelated.log": "more"})
    assert run().tests_run == set()
    built.write({"cases/a/1.txt": "evil", "cases/b/new.txt": "good"})
    edited = run(code=1)
    assert edited.tests_run == {"walks", "globs", "shell"}
    assert {name for name, status in edited.verdicts.items() if status != "passed"} == {"walks", "shell"}


def test_the_c_librarys_own_searches_find_what_they_would_here(project, built, outside):
    root = built.root
    (outside / "model").write_text("good")
    tests = f"""
        add_library(plugin MODULE plugin.c)
        add_dependencies(asks plugin)
        asks(through_link nftw {hidden(root / "tree")} 6)
        asks(braces glob {hidden(f"{root}/real/{{1,2}}.txt")} 2)
        asks(words words {hidden(root / "real/*.txt")})
        asks(later glob {hidden(root / "later/*.txt")} 0)
        asks(unset system {hidden("test ! $STRICT")})
        asks(static_child exec $<TARGET_FILE:static_asks> lenient -)
        asks(computed system {hidden("cd real && grep -q good $(echo 1).txt")})
        asks(by_variable via {hidden("MODEL")})
        asks(socket socket {hidden(root / "s")})
        asks(origin load {hidden("$ORIGIN/libplugin.so")})
        add_test(NAME beside_build COMMAND asks glob {hidden("../real/*.txt")} 5)
    """
    files = {f"real/{number}.txt": "good" for number in range(5)} | {"tree/own": "good", "plugin.c": "int plugin;"}
    run, env = project(tests, files), {"MODEL": str(outside / "model")}
    (root / "tree/linked").symlink_to("../real")
    (root / "real/round").symlink_to("../tree")
    run(env=env)
    run("--rerun", "--test_name=by_variable", env=env)
    built.write({"later/new.txt": "good"})
    changed = run(env=env | {"STRICT": "1"}, code=1)
    assert {name for name, status in changed.verdicts.items() if status != "passed"} == {
        "later",
        "unset",
        "static_child",
    }
    for link in ("tree/linked", "real/round"):
        (root / link).unlink()


def test_a_file_that_the_device_never_had_is_not_replaced_from_there(project, built, shelf_phone, outside):
    (outside / "licence").write_text("good-in-a-closed-folder")
    outside.chmod(0o700)
    scripts = {
        "moves.sh": f'cd {built.root}/work; "$(dirname "$1")/static_asks" move keys moved',
        "appends.sh": f'cd {built.root}/work; "$1" append {hidden("notes")}',
        "own_folder.sh": 'd=$(mktemp -d); echo good-of-mktemp >$d/f; cd $d; "$(dirname "$1")/static_asks" read f good',
    }
    tests = f"script(moves)\nscript(appends)\nscript(own_folder)\nasks(closed read {outside}/licence good)"
    shutil.rmtree(built.root / "work", ignore_errors=True)
    run = project(tests, scripts | {"work/keys/key": "mine", "work/notes": "mine"}, 'devices.withhold = ["work/notes"]')
    (built.root / "work/keys/key").chmod(0o600)
    assert run(code=2).verdicts == {
        "moves": "not_run",
        "appends": "not_run",
        "own_folder": "passed",
        "closed": "passed",
    }
    assert [(built.root / "work" / name).read_text() for name in ("keys/key", "notes")] == ["mine", "mine"]
    assert not holding(shelf_phone, "good-in-a-closed") + holding(shelf_phone, "good-of-mktemp")


def test_links_modes_times_and_descriptors_mean_the_same_in_both_directions(project):
    script = """
        rm -rf work; mkdir work; cd work
        echo good >f; chmod 750 f; touch -d @1500000000 f; ln -s f near; ln -s "$PWD/f" far; mkdir d; touch d/x
        "$1" mode f 0100750 mtime f 1500000000 mode near 0120777 leads near f leads far "$PWD/f" read far good full d
        "$1" write key secret chmod f 0644 date f 1400000000 link new "$PWD/key" chmod d 0750
        test "$(stat -c '%a' key f d | xargs) $(stat -c %Y f) $(readlink new)" = "600 644 750 1400000000 $PWD/key"
        test "$(($(date +%s) - $(stat -c %Y key)))" -lt 600
        "$1" say_to 3 3>said
        "$1" hear_from 4 4<said
        test "$("$1" say_to 3 3>&1 >/dev/null)$("$1" say_to 5 5>&1)" = saidsaid
        "$1" read <(echo piped) piped
    """
    run = project(
        "script(attributes)\nscript(piped)", {"attributes.sh": script, "piped.sh": '"$1" hear_from 3 3< <(echo said)'}
    )
    outcome = run(code=2)
    assert outcome.verdicts == {"attributes": "passed", "piped": "not_run"}
    assert "descriptor 3" in outcome.tests["piped"]["message"]


def test_what_only_this_host_has_is_not_run_until_it_is_shared_or_withheld(project, built, outside):
    (outside / "firmware").write_text("good")
    tests = f"""
        asks(needs read {hidden(outside / "firmware")} good)
        asks(does_without absent {hidden(outside / "firmware")})
        asks(named read {outside}/firmware good)
        asks(nowhere absent {hidden(outside / "none")})
        asks(secret env {hidden("API_TOKEN")} unset)
        asks(secret_inside env {hidden("API_URL")} unset)
    """
    run, env = project(tests), {"API_TOKEN": "made-up-value", "API_URL": "db://me:made-up@db.invalid"}
    refused = run(code=2, env=env)
    passed = {name for name, status in refused.verdicts.items() if status != "not_run"}
    assert (passed, set(refused.verdicts.values())) == ({"named", "nowhere"}, {"passed", "not_run"})
    assert "devices.share" in refused.tests["needs"]["hint"]
    built.write({"doit-cross.toml": f'devices = {{share = ["{outside}"], withhold = ["API_*"]}}'})
    assert [name for name, status in run(code=1, env=env).verdicts.items() if status != "passed"] == ["does_without"]
    built.write({"doit-cross.toml": f'devices.withhold = ["{outside}", "API_TOKEN", "API_URL"]'})
    assert {name for name, status in run(code=1, env=env).verdicts.items() if status != "passed"} == {"needs", "named"}


def test_a_variable_goes_only_if_it_is_set_for_the_test_or_asked_for(project):
    tests = f"""
        asks(asked env {hidden("MAX_TOKENS")} 4096)
        asks(removed unset MAX_TOKENS env MAX_TOKENS unset)
        asks(by_shell system {hidden("test $MAX_TOKENS = 4096")})
        asks(unasked unseen made-up)
        script(exports)
    """
    run = project(tests, {"exports.sh": 'OWN=set "$1" unseen made-up env OWN set'})
    env = {"MAX_TOKENS": "4096", "DATABASE_URL": "made-up"}
    assert set(run(env=env).verdicts.values()) == {"passed"}
    assert run(env=env | {"DATABASE_URL": "made-up-too"}).tests_run <= {"exports"}
    changed = run(env=env | {"MAX_TOKENS": "1"}, code=1)
    assert {name for name, status in changed.verdicts.items() if status != "passed"} == {"asked", "by_shell"}


@pytest.mark.parametrize("ending", ["by itself", "killed"])
def test_a_private_file_is_private_there_and_gone_afterwards(project, built, shelf_phone, ending):
    started = shelf_phone.data / "local/tmp/has-key"
    waits = "write /data/local/tmp/has-key x await /data/local/tmp/never" if ending == "killed" else ""
    tests = f"""
        add_test(NAME blind COMMAND static_asks absent {hidden("keys/other")} WORKING_DIRECTORY ${{SRC}})
        asks(reads read {hidden("keys/key")} private mode keys/key 0100600 {waits})
    """
    run = project(tests, {"keys/key": "private-and-read", "keys/other": "private-and-unread"})
    for path in (built.root / "keys").iterdir():
        path.chmod(0o600)
    if ending == "killed":
        with built.start("test_arm", f"--device={shelf_phone.spec}") as process:
            wait_until(started.exists)
            assert {path.stat().st_mode & 0o077 for path in holding(shelf_phone, "private-and-read")} == {0}
            process.send_signal(signal.SIGKILL)
        wait_until(lambda: not shelf_phone.running("agent-"))
    else:
        run()
    assert not holding(shelf_phone, "private-and-")


def test_a_new_driver_on_the_device_reruns_the_tests_that_load_it(project, shelf_phone):
    def install(version):
        command = ["aarch64-linux-gnu-gcc", "-shared", "-fPIC", "-xc", "-", "-o", shelf_phone.data / "libnpu.so"]
        subprocess.run(command, input=f"int version(void) {{ return {version}; }}", text=True, check=True)

    run = project(f"asks(npu driver {hidden('/data/libnpu.so')} 1)\nasks(cpu exit 0)")
    install(1)
    run()
    install(1)
    assert run().tests_run == set()
    install(2)
    updated = run(code=1)
    assert (updated.tests_run, updated.verdicts["npu"]) == ({"npu"}, "failed")


def test_a_test_reads_an_earlier_tests_files_with_no_declared_order(project, built):
    tests = f"""
        asks(writes write {hidden("passed-on")} {{0}})
        asks(reads read {hidden("passed-on")} good)
        asks(writes_there write {hidden("/tmp/passed-on")} good)
        asks(reads_there read {hidden("/tmp/passed-on")} {{0}})
        asks(scribbles write {hidden("scribble")} x)
    """
    first = project(tests.format("good"))()
    assert "scribbles" not in first.output.partition("again, in CTest's order")[0].rpartition("\n")[2]
    assert not (built.root / "passed-on").exists()
    assert project(tests.format("good"))().tests_run == set()
    edited = project(tests.format("good").replace('passed-on" good', 'passed-on" go').replace("good)", "goo)", 2))(
        code=None
    )
    assert edited.tests_run <= {"writes", "reads", "writes_there", "reads_there"}
    assert set(edited.verdicts.values()) == {"passed"}
    assert project(tests.format("evil"))(code=1).verdicts["reads"] == "failed"


@pytest.mark.parametrize("device", ["phone", "qemu"])
def test_a_daemon_ends_with_its_test_and_a_fixtures_with_its_group(project, built, shelf_phone, device):
    tests = """
        asks(leaves daemon lonely-daemon)
        asks(server daemon fixtures-daemon)
        asks(client write fixtures-daemon ask await answered)
        set_tests_properties(server PROPERTIES FIXTURES_SETUP up)
        set_tests_properties(client PROPERTIES FIXTURES_REQUIRED up TIMEOUT 30)
    """
    project(tests)
    built.doit("test_arm", f"--device={shelf_phone.spec if device == 'phone' else device}")
    commands = [path.read_bytes() for path in Path("/proc").glob("[0-9]*/cmdline") if path.exists()]
    assert not [command for command in commands if os.fsencode(built.root) in command and b"-daemon" in command]


def test_an_emulator_of_another_name_does_not_stand_in_for_the_device(project, built):
    shutil.copy(shutil.which("qemu-aarch64"), built.root / "vendor-run")
    script = '"$(dirname "$0")/vendor-run" -L /usr/aarch64-linux-gnu "$1" mode /data/local/tmp/doit-cross 040755'
    assert project("script(emulated)", {"emulated.sh": script})().tests["emulated"]["device"].startswith("adb:")
