"""A program ends the same way on every device."""

import contextlib
import os
import signal
import threading

import pytest

from doit_cross.devices.base import Launch, Meter
from doit_cross.model.errors import Cancelled
from doit_cross.system import processes
from support.bench import ignore
from support.devices import wait_until

AWKWARD = ["", "a b", "it's", '"q"', "$HOME", "`id`", "*", "a\nb", "back\\slash", "-n", "a=b", "é;&|<>", "\udcff", "~"]


def is_running(bench, word):
    if bench.device != "local":
        return bool(bench.device.running(word))
    return word in processes.capture(["sh", "-c", "cat /proc/[0-9]*/cmdline"]).out


def test_an_exit_status_is_never_taken_for_a_signal(any_bench):
    for code in (0, 1, 77, 127, 130, 134, 139, 141, 143, 255):
        ended, text = any_bench.run(f"echo out; echo err >&2; exit {code}")
        assert (ended.code, ended.signal, text) == (code, "", "out\nerr\n")


def test_a_signal_is_named(any_bench):
    for name in ("SEGV", "ABRT", "KILL", "TERM", "ILL", "HUP", "INT", "PIPE", "QUIT"):
        if any_bench.device == "local" and signal.getsignal(signal.Signals[f"SIG{name}"]) == signal.SIG_IGN:
            continue
        ended, text = any_bench.run(f"ulimit -c 0; exec env kill -s {name} $$")
        assert (ended.code, ended.signal, text) == (None, f"SIG{name}", "")


def test_a_test_that_kills_its_own_group_is_no_lost_device(any_bench):
    assert any_bench.run("kill -s KILL 0")[0].signal == "SIGKILL"


def test_a_program_that_is_not_there_fails(any_bench):
    ended, text = any_bench.run(["./absent"])
    assert (ended.code, ended.is_started) == (127, False)
    assert "absent" in text


def test_arguments_and_environment_stay_text(any_bench):
    sandbox_spec = any_bench.sandbox_spec({"a=b c": '#!/bin/sh\nprintf "[%s]" "$@"'}, programs=["a=b c"])
    words = [*AWKWARD, "x" * 100_000]
    assert any_bench.says(["./a=b c", *words], sandbox_spec) == "".join(f"[{word}]" for word in words)
    env = {f"V{index}": word for index, word in enumerate(AWKWARD)} | {"odd.name": "1", "RANDOM": "kept"}
    printed = any_bench.says(["env"], env={**env, "HOME": None, "TMPDIR": None})
    assert all(f"\n{name}={value}\n" in f"\n{printed}" for name, value in env.items())
    assert "\nHOME=" not in f"\n{printed}"
    assert "\nTMPDIR=" not in f"\n{printed}"


def test_output_keeps_every_byte_and_is_no_terminal(any_bench):
    content = bytes(range(256)) * 4000 + b"\r\n<"
    sandbox_spec = any_bench.sandbox_spec({"bytes": content})
    assert os.fsencode(any_bench.says("[ ! -t 1 ] && cat - bytes", sandbox_spec)) == content


def test_names_stay_text(any_bench):
    names = [f"{word}/{word}" for word in AWKWARD if word] + ["long" * 50 + "/" + "name" * 50]
    for chosen in (names[:2], names, names):
        sandbox_spec = any_bench.sandbox_spec({name: name for name in chosen}, folders=["empty/in side"])
        assert any_bench.says(["cat", *(f"./{name}" for name in chosen)], sandbox_spec) == "".join(chosen)
        any_bench.says("[ -d 'empty/in side' ]", sandbox_spec)


def test_no_test_sees_what_another_left(any_bench):
    big = "m" * (1 << 20)
    sandbox_spec = any_bench.sandbox_spec({"d/a": "same", "d/b": "same", "c": "c", "e/f": "f", "big": big, "twin": big})
    look = "find . | sort; cat d/a d/b c e/f; md5sum big twin; [ ! -x c ]"
    before = any_bench.says(look, sandbox_spec)
    spoil = "echo edit >d/a; echo more >>big; cat d/b; wc -c <twin; chmod +x c; rm -r e; ln -s d e; mkdir -p x/y"
    assert any_bench.says(f"{spoil}; touch 'x/y/n\nl'; chmod 0 x/y x", sandbox_spec).split() == [f"same{len(big)}"]
    assert any_bench.says(look, sandbox_spec) == before
    assert any_bench.says("find .") == ".\n"


@pytest.mark.parametrize("body", ["sleep 98761", "yes 98761"])
def test_a_timeout_ends_a_group_that_ignores_signals(any_bench, body):
    ended, _ = any_bench.run(f"trap '' HUP TERM INT; sleep 98761 & {body}", timeout=0.2, output=ignore)
    assert (ended.timed_out, ended.code) == (True, None)
    assert not is_running(any_bench, "98761")
    assert any_bench.says("echo next") == "next\n"


def test_a_child_left_behind_neither_delays_nor_outlives_the_test(any_bench):
    assert any_bench.says("trap '' HUP TERM; sleep 98762 & echo done") == "done\n"
    assert not is_running(any_bench, "98762")


def test_a_child_is_heard_out_within_the_grace(any_bench):
    assert any_bench.says("(sleep 0.1; echo late) &", grace=30) == "late\n"


def test_a_fixtures_server_lives_until_its_chain_ends(any_bench):
    with contextlib.ExitStack() as background_processes:
        assert (
            any_bench.says(
                "trap '' HUP TERM; sleep 98764 >/dev/null 2>&1 & echo up", background_processes=background_processes
            )
            == "up\n"
        )
        assert any_bench.says("echo user") == "user\n"
        assert is_running(any_bench, "98764")
    wait_until(lambda: not is_running(any_bench, "98764"))


def test_an_interrupt_ends_the_test(any_bench):
    with pytest.raises(Cancelled):
        any_bench.run("trap '' HUP TERM INT; sleep 98763 & yes 98763", output=lambda _: processes.cancel())
    processes.cancelled.clear()
    assert not is_running(any_bench, "98763")


def test_outputs_are_pulled(any_bench, tmp_path):
    script = (
        "mkdir -p 'o ut/deep' 'o ut/empty'; echo 1 >'o ut/deep/$a'; cat big >-f; chmod +x ./-f; ln -s ../big 'o ut/l'"
    )
    content = os.urandom(1 << 20)
    (tmp_path / "folder/stale").mkdir(parents=True)
    with any_bench.opened_device.sandbox(any_bench.sandbox_spec({"big": content}), Meter()) as sandbox:
        assert sandbox.run(Launch(argv=("sh", "-c", script), cwd=sandbox.path), ignore).code == 0
        assert sandbox.pull("o ut", tmp_path / "folder")
        assert sandbox.pull("-f", tmp_path / "new/file")
        assert not sandbox.pull("absent", tmp_path / "absent")
    assert sorted(os.listdir(tmp_path / "folder")) == ["deep", "empty", "l"]
    assert (tmp_path / "folder/deep/$a").read_text() == "1\n"
    assert (tmp_path / "new/file").read_bytes() == (tmp_path / "folder/l").read_bytes() == content
    assert os.access(tmp_path / "new/file", os.X_OK)
    assert not (tmp_path / "absent").exists()


def test_tests_side_by_side_do_not_share_data(device, start_bench):
    bench = start_bench(device, parallel=2)
    sandbox_spec = bench.sandbox_spec({"model": "m" * (1 << 20)})
    with bench.opened_device.sandbox(sandbox_spec, Meter()) as reader:
        writer = threading.Thread(target=bench.says, args=["echo spoilt >model", sandbox_spec])
        writer.start()
        writer.join()
        assert reader.run(Launch(argv=("grep", "-q", "spoilt", "model"), cwd=reader.path), ignore).code == 1


def test_an_arm_program_runs(bench, arm_program):
    sandbox_spec = bench.sandbox_spec({"bin/kernel": arm_program.read_bytes()}, programs=["bin/kernel"])
    assert bench.says(["bin/kernel"], sandbox_spec) == "on arm\n"
    assert bench.run(["bin/kernel", "crash"], sandbox_spec)[0].signal == "SIGSEGV"


def test_qemu_names_the_signal(start_bench, arm_program):
    bench = start_bench("qemu")
    argv = ["qemu-aarch64", "-L", "/usr/aarch64-linux-gnu", "./kernel"]
    sandbox_spec = bench.sandbox_spec({"kernel": arm_program.read_bytes()}, programs=["kernel"])
    assert bench.says(argv, sandbox_spec) == "on arm\n"
    assert bench.run([*argv, "crash"], sandbox_spec)[0].signal == "SIGSEGV"


def test_android_7s_warning_about_a_newer_ndk_is_not_the_tests_output(shelf, start_bench):
    parts = ["WARNING: li", "nker: /data/local/tmp/test: ", "unsupported flags DT_FLAGS_1=0x8000001", "\n"]
    script = "".join(f"printf '{part}' >&2; sleep 0.05; " for part in parts)
    own = "WARNING: linker: other\nWARN"
    assert start_bench(shelf("adb")).says(f"{script} printf '{own}'") == own
