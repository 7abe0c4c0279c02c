"""Building the agent and getting it to run, with each C library and on devices that have next to nothing."""

import os
import shutil
import subprocess

import pytest

from doit_cross.devices.base import Launch, Meter
from doit_cross.devices.registry import DeviceRegistry
from doit_cross.devices.remote.agent_source import AGENT_NAME
from doit_cross.elf.binary import read_binary
from doit_cross.model.device import Requirement
from doit_cross.model.errors import Unavailable
from support.bench import configured
from support.cli import need
from support.probes import probes
from support.qemu_board import QemuBoard

MB = 1 << 20


def agent_on(device):
    return device.ours / "format-1" / AGENT_NAME


def exercise(bench, tmp_path):
    """Send a file whole and as a patch, run programs that end in both ways, and pull an output. Needs only cat."""
    model = os.urandom(3 * MB)
    for content in (model, b"moved" + model):
        with bench.opened_device.sandbox(bench.sandbox_spec({"d/model": content}), Meter()) as sandbox:
            launch = Launch(argv=("sh", "-c", "cat d/model >copy; exit 130"), cwd=sandbox.path)
            ended = sandbox.run(launch, print)
            assert (ended.code, ended.signal, ended.peak_memory_kb > 0) == (130, "", True)
            assert sandbox.pull("copy", tmp_path / "copy")
            assert (tmp_path / "copy").read_bytes() == content
    assert bench.run("kill -s INT $$")[0].signal == "SIGINT"


@pytest.mark.parametrize("flags", [{}, {"shell_v1": True}], ids=["adbd", "adbd without exec"])
def test_it_needs_only_sh_and_chmod(start_phone, start_bench, tmp_path, flags):
    phone = start_phone(bare=True, **flags)
    assert sorted(os.listdir(phone.folder / "system/bin")) == ["cat", "chmod", "sh"]
    assert ("up" in phone.server.adb("-s", phone.serial, "exec-out", "echo up")) == (not flags)
    bench = start_bench(phone, folder="/data/local/tmp/not/there/yet")
    exercise(bench, tmp_path)
    assert bench.opened_device.info.machine == "aarch64"
    assert os.listdir(phone.data / "local/tmp") == ["not"]


def test_on_a_32_bit_device(start_phone, start_bench, tmp_path):
    folder = configured("CMAKE_C_COMPILER=arm-linux-gnueabihf-gcc")
    phone = start_phone(abi="armeabi-v7a")
    exercise(start_bench(phone, build_folder=folder, abi="armv7hf"), tmp_path)
    assert read_binary(agent_on(phone)).bits == 32


def test_with_musl_it_is_linked_statically_as_the_device_has_no_such_loader(shelf, start_bench, tmp_path):
    """Debian has musl for this host's CPU only, whose programs the test device can run too."""
    need("musl-gcc")
    board = shelf("ssh")
    exercise(start_bench(board, build_folder=configured("CMAKE_C_COMPILER=musl-gcc")), tmp_path)
    assert read_binary(agent_on(board)).interpreter == ""
    assert [path.name for path in board.ours.rglob("agent*")] == [AGENT_NAME]


def test_on_a_real_kernel_with_and_without_privileges(start_bench, tmp_path):
    with QemuBoard(tmp_path / "board") as board:
        bench = start_bench(board)
        exercise(bench, tmp_path)
        assert bench.says("id -u; mkdir -p locked/in; chmod 0 locked/in locked") == "1000\n"
        assert bench.says("find .") == ".\n"
        # Each of these is an ssh session. Dropbear drops about one in sixteen if they follow each other too closely.
        present = [Requirement(what="a shell", any_file=(f"/absent{number}", "/bin/sh")) for number in range(40)]
        assert bench.opened_device.unmet(present) == []
        assert start_bench(board.root_spec, "root", **board.settings).says("id -u") == "0\n"


def test_the_projects_flags_and_runtimes_do_not_reach_it(shelf, start_bench):
    need("clang++")
    folder = configured(
        "CMAKE_CXX_COMPILER=clang++",
        "CMAKE_CXX_COMPILER_TARGET=aarch64-linux-gnu",
        "CMAKE_TRY_COMPILE_TARGET_TYPE=STATIC_LIBRARY",
        "CMAKE_CXX_FLAGS=-Werror -Wpadded -fsanitize=address -Dmain=other -march=armv9-a",
        "CMAKE_EXE_LINKER_FLAGS=-labsent",
        languages="CXX",
    )
    phone = shelf("adb")
    assert start_bench(phone, build_folder=folder).says("echo fine") == "fine\n"
    assert set(read_binary(agent_on(phone)).needed) <= {"libc.so.6", "ld-linux-aarch64.so.1"}


def wrapped_compiler(folder, words):
    """Return a build folder whose compiler logs each link of the agent, and adds these words to it."""
    path = folder / "compiler"
    path.write_text(f"""#!/bin/sh
        case "$*" in */md5.o\\ *-ldl) echo built >>{folder}/log; set -- "$@" {words} ;; esac
        exec aarch64-linux-gnu-gcc "$@"
    """)
    path.chmod(0o755)
    return configured(f"CMAKE_C_COMPILER={path}")


def test_it_is_built_once_for_a_compiler_and_copied_once(shelf, start_bench, tmp_path):
    folder, phone = wrapped_compiler(tmp_path, "-O0"), shelf("adb")

    def use(checkout):
        bench = start_bench(phone, checkout, build_folder=folder)
        bench.says("true")
        bench.close()
        return agent_on(phone).stat().st_ctime_ns, len((tmp_path / "log").read_text().split())

    assert use("first") == use("second")
    shutil.rmtree(phone.ours)
    assert use("third")[1] == 1
    shutil.rmtree(phone.ours)
    wrapped_compiler(tmp_path, "-O0 -DANOTHER_VERSION")
    assert use("fourth")[1] == 2


@pytest.mark.parametrize(
    ("status", "named"), [("0", "exit code 42 came back as exit code 0"), ("42 << 8", "SIGTERM came")]
)
def test_a_device_that_reports_a_wrong_status_gives_no_verdict(shelf, start_bench, tmp_path, status, named):
    (tmp_path / "wrong.c").write_text(f"""
        int __real_wait4(int, int *, int, void *);
        int __wrap_wait4(int pid, int *status, int options, void *usage) {{
            int ended = __real_wait4(pid, status, options, usage);
            *status = {status};
            return ended;
        }}
    """)
    folder = wrapped_compiler(tmp_path, f"-O0 {tmp_path}/wrong.c -Wl,--wrap=wait4")
    with pytest.raises(Unavailable, match=f"cannot be trusted with verdicts: {named}"):
        start_bench(shelf("adb"), build_folder=folder).run("exit 1")


def test_an_agent_that_cannot_be_built_is_exit_2_and_queries_write_nothing(shelf, tmp_path):
    wrapped_compiler(tmp_path, "-O0 -lnot-installed")
    compilers = f'CMAKE_C_COMPILER = "{tmp_path}/compiler"\nCMAKE_CXX_COMPILER = "aarch64-linux-gnu-g++"\n'
    project, phone = probes(tmp_path / "project", "probe(plain)", f"[cmake.defines]\n{compilers}"), shelf("adb")
    device = f"--device={phone.spec}"
    run = project.doit("test_arm", device, code=2)
    assert run.verdicts == {"plain": "not_run"}
    assert "cannot build the device agent" in run.output
    assert "not-installed" in run.output
    (tmp_path / "log").unlink()
    for words in (["devices"], ["doctor"], ["why", "test_arm"], ["test_arm", "--dry-run"]):
        assert phone.spec in project.doit(*words, device, code=None).output
    assert not (tmp_path / "log").exists()
    assert os.listdir(phone.data / "local/tmp") == []


def test_a_wiped_folder_is_no_new_identity_but_a_new_loader_is(shelf, start_bench):
    phone = shelf("adb")
    bench, linker = start_bench(phone), phone.folder / "system/bin/linker64"

    def identity(*, with_agent):
        bench.close()
        if with_agent:
            bench.session.service(DeviceRegistry).start_agent(bench.opened_device, bench.build)
        return bench.opened_device.info.identity

    try:
        linker.write_text("old")
        first = identity(with_agent=True)
        shutil.rmtree(phone.ours)
        assert identity(with_agent=False) == first
        linker.write_text("newer")
        assert identity(with_agent=True) != first
    finally:
        linker.unlink()


def test_what_the_last_release_left_is_counted_and_its_lease_respected(shelf, start_bench):
    phone = shelf("adb")
    old = phone.ours / "format-1"
    for path in ("contents/0123", "sandboxes/7/file", "sandboxes/7.pid", "scratch/spool1", "lease"):
        (old / path).parent.mkdir(parents=True, exist_ok=True)
        (old / path).write_bytes(bytes(MB if "/" in path else 0))
    (old / "holder").write_text("99 30.0 5 process 42 on elsewhere\n")
    bench = start_bench(phone, max_size_mb=1.5)
    with subprocess.Popen(
        ["flock", old / "lease", "sh", "-c", "echo; cat"], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as holder:
        holder.stdout.readline()
        bench.session.console.note = lambda note: (bench.notes.append(note), holder.stdin.close())
        bench.says("true", bench.sandbox_spec({"model": os.urandom(MB)}))
    assert bench.notes == [f"waiting for {phone.spec}, which is in use by process 42 on elsewhere"]
    bench.close()
    assert sum(path.stat().st_size for path in old.rglob("*") if path.is_file()) < 1.5 * MB
