"""The table of wrappers, held against the C libraries, against strace, and in tight places."""

import re
import socket
import subprocess
import threading
from pathlib import Path

import pytest

from support.cli import need

MANY_CALLS = Path(__file__).with_name("many_calls.c").read_text()
ARM64, ARM32 = "aarch64-linux-gnu-gcc", "arm-linux-gnueabihf-gcc"
NOT_WRAPPED = {
    "only handle text": """
        __assert __assert_fail __assert_perror_fail __xpg_basename basename dirname error_at_line fnmatch
        glob_pattern_p re_compile_pattern regcomp
    """,
    "invent a name, whose use is seen": "mktemp tempnam",
    "read translations or the system's tables": "bindtextdomain getfsfile",
    "keep the records of logins": "updwtmp updwtmpx utmpname utmpxname",
    "are for root": "acct fanotify_mark fspick mount_setattr open_tree revoke swapoff swapon umount umount2",
    "take no file's path": "rexec rexec_af",
}
# Bionic's functions that take a path, from its headers, less those that glibc has too.
BIONIC = "__open_2 __openat_2 __readlink_chk __readlinkat_chk __getcwd_chk fts_open renameat2 scandirat64 mkostemps64"
PATH_PARAMETER = re.compile(r"char\s*\*[\w\s*]*?(path|file|dir|templ|pattern|command|root|target|words|__old|__from\b)")


def output_of(*command, text=None):
    return subprocess.run(command, input=text, capture_output=True, text=True, check=True).stdout


def symbols(path, which="--defined-only"):
    return {line.split()[-1].partition("@")[0] for line in output_of("nm", "-D", which, path).splitlines()}


def declared(compiler, *flags):
    """Return the parameters of each function in the C library's headers, by the name that a program would import."""
    headers = """
        dirent dlfcn fcntl fnmatch fstab fts ftw glob libgen libintl mntent mqueue nl_types semaphore spawn stdio stdlib
        unistd utime utmp utmpx wordexp sys/acct sys/fanotify sys/inotify sys/ipc sys/mman sys/mount sys/stat sys/statfs
        sys/statvfs sys/swap sys/time sys/xattr assert error netdb regex string time inttypes crypt
    """
    source = "".join(f"#if __has_include(<{name}.h>)\n#include <{name}.h>\n#endif\n" for name in headers.split())
    text = output_of(compiler, "-E", "-P", "-O2", "-D_GNU_SOURCE", *flags, "-", text=source)
    declaration = r'(\w+)\s*\(((?:[^()]|\([^()]*\))*)\)\s*(?:__asm__\s*\((?:""\s*)?"(\w+)"\))?'
    return {renamed or name: parameters for name, parameters, renamed in re.findall(declaration, text)}


@pytest.mark.parametrize("compiler", ["gcc", ARM64, ARM32])
def test_every_function_of_glibc_that_takes_a_path_is_wrapped(library, compiler):
    wrapped = symbols(library(compiler, "HOST" if compiler == "gcc" else "UNDER_QEMU"))
    functions = declared(compiler, "-D_FORTIFY_SOURCE=2")
    functions |= declared(compiler, "-D_FORTIFY_SOURCE=2", "-D_FILE_OFFSET_BITS=64", "-D_TIME_BITS=64")
    exported = symbols(output_of(compiler, "-print-file-name=libc.so.6").strip())
    with_path = {name for name in exported & functions.keys() if PATH_PARAMETER.search(functions[name])}
    assert len(with_path) > 100
    # Off a device, a walk is logged entry by entry.
    walks = {name for name in with_path if "fts" in name and name.replace("open", "read") in wrapped}
    assert with_path - wrapped - walks <= set(" ".join(NOT_WRAPPED.values()).split())
    # A function may have further names that no header of today declares, such as __xstat64.
    core = re.compile(r"^(__|_IO_)?(?:([lf]?)x(?=stat|mknod))?|(64)?(_time64|_2|_chk)?$")
    cores = {core.sub(r"\2", name) for name in with_path & wrapped}
    assert {name for name in exported if core.sub(r"\2", name) in cores} <= wrapped


def test_every_function_of_musl_that_takes_a_path_is_wrapped(library):
    """Its headers do not name their parameters, so glibc's say which text is a path."""
    wrapped, glibc = symbols(library("musl-gcc", "UNDER_QEMU")), declared("gcc")
    with_text = {name for name, parameters in declared("musl-gcc").items() if re.search(r"char\s*\*", parameters)}
    with_path = {name for name in with_text if name not in glibc or PATH_PARAMETER.search(glibc[name])}
    assert len(with_path) > 70
    only_text = {"strlcat", "strlcpy", "cuserid", "gets", "encrypt", "setkey"}
    assert with_path - wrapped - only_text - set(" ".join(NOT_WRAPPED.values()).split()) == set()


def test_a_device_has_the_same_table(library):
    wrapped = symbols(library("gcc", "ON_DEVICE"))
    assert set(BIONIC.split()) <= wrapped
    only_logged = symbols(library()) - wrapped
    with_path = {name for name, parameters in declared("gcc").items() if PATH_PARAMETER.search(parameters)}
    assert only_logged & with_path <= {"chroot", "mount", "move_mount", "wordexp"}


def test_the_library_calls_nothing_that_allocates_or_that_a_sanitizer_watches(library):
    imported = symbols(library(), "--undefined-only")
    assert not {name for name in imported if re.match(r"str|stp|mem(?!mem)|.*alloc|.*printf", name)}


def test_an_old_version_of_a_function_is_never_chosen(watch):
    """The loader would give both to a program. Before glibc 2.36, dlsym gave the older."""
    (watch.programs / "versions").write_text("OLD { global: realpath; }; NEW { global: realpath; } OLD;")
    source = """
        char *older(void) { return "older"; } __asm__(".symver older, realpath@OLD");
        char *newer(void) { return "newer"; } __asm__(".symver newer, realpath@@NEW");
    """
    versions = watch.compile(source, "-shared", "-fPIC", f"-Wl,--version-script={watch.programs}/versions", name="v.so")
    program = watch.main('printf("%s", realpath(".", NULL))')
    assert watch.run(program, LD_PRELOAD=f"{watch.library()}:{versions}").stdout == "newer"
    assert "dlsym" not in watch.run(program, LD_DEBUG="bindings").stderr


def make_files(folder):
    for kind, name in re.findall(r"\b(old|dir)\((\w+)\)", MANY_CALLS):
        path = folder / f"{kind}-{name}"
        if kind == "dir":
            path.mkdir(exist_ok=True)
            path /= "inner"
        path.touch()


def many_calls(watch, *flags, compiler="gcc", prefix=""):
    return watch.compile(MANY_CALLS, f'-DPREFIX="{prefix}"', *flags, compiler=compiler)


@pytest.mark.parametrize(
    "flags", [[], ["-O2", "-D_FORTIFY_SOURCE=2", "-D_FILE_OFFSET_BITS=64"]], ids=["plain", "fortified"]
)
def test_every_path_that_the_kernel_saw_is_in_the_log(watch, flags):
    need("strace")
    make_files(watch.folder)
    trace = watch.programs / "trace"
    preload = f"LD_PRELOAD={watch.library()}"
    command = ["strace", "-f", "-e", "trace=%file,bind", "-o", trace, "-E", preload, many_calls(watch, *flags), "plain"]
    watch.start(command, watch.env)
    seen = set(re.findall(r'["/]((?:old|new|dir)-[\w/]*\w)', trace.read_text()))
    assert len(seen) > 35
    assert seen <= {event[3:].rstrip("/") for event in watch.log()}


def assert_all_were_seen(watch):
    events = watch.in_project().split()
    assert {"Ropen", "Qstat", "Psyscall", "Hfchmod", "Hutimensat", "Dunlink", "Wbind", "Nrename"} <= {
        re.sub("old-|new-", "", event) for event in events
    }
    assert "mold-rename>new-rename" in watch.asked()
    assert watch.is_complete


@pytest.mark.parametrize("way", ["small stack", "vfork", "threads"])
def test_the_wrappers_work_in_tight_places(watch, way):
    make_files(watch.folder)
    watch.run(many_calls(watch), way)
    assert_all_were_seen(watch)


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
@pytest.mark.parametrize("sanitizer", ["address,undefined", "thread"])
def test_the_wrappers_give_a_sanitizer_nothing_to_report(watch, compiler, sanitizer):
    make_files(watch.folder)
    program = many_calls(watch, f"-fsanitize={sanitizer}", compiler=compiler)
    assert not watch.run("setarch", "--addr-no-randomize", program, "threads").stderr
    assert not watch.events("ZOU")
    assert_all_were_seen(watch)


@pytest.mark.parametrize("way", ["plain", "small stack"])
@pytest.mark.parametrize(
    ("compiler", "flags"), [(ARM64, []), (ARM32, ["-D_FILE_OFFSET_BITS=64", "-D_TIME_BITS=64"])], ids=["64", "32"]
)
def test_the_wrappers_work_in_a_guest(watch, compiler, flags, way):
    make_files(watch.folder)
    launcher = "\n".join(["0", watch.library(), "client", "socket", "/"])
    watch.run_guest(compiler, many_calls(watch, *flags, compiler=compiler), way, DOIT_CROSS_LAUNCHER=launcher)
    assert_all_were_seen(watch)


def test_the_wrappers_work_with_musl(watch):
    make_files(watch.folder)
    program = many_calls(watch, "-idirafter", "/usr/include", compiler="musl-gcc")
    watch.start([program, "plain"], watch.env | {"LD_PRELOAD": watch.library("musl-gcc", "UNDER_QEMU")})
    assert_all_were_seen(watch)


@pytest.fixture
def agent():
    """Yield the name of a stand-in for the agent that sends nothing, and the questions that it got."""
    questions = []
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as channel:
        channel.bind("")

        def serve():
            while (received := channel.recvfrom(1 << 16))[0]:
                questions.append(received[0].decode())
                channel.sendto(b"\0", received[1])

        thread = threading.Thread(target=serve)
        thread.start()
        yield channel.getsockname()[1:].decode(), questions
        channel.sendto(b"", channel.getsockname())
        thread.join()


def on_device(watch, agent_name):
    """No program has the loader that is named here, so every child is one that cannot load the library."""
    library = watch.library("gcc", "ON_DEVICE")
    lines = [watch.folder.parent, 0, "/blobs", *["/loader", library] * 2, "/only/on/the/host", "host/p"]
    paths = "\n".join(map(str, lines))
    return {
        "PATH": watch.env["PATH"],
        "LD_PRELOAD": library,
        "DOIT_CROSS_PATHS": paths,
        "DOIT_CROSS_AGENT": f"{agent_name} 7",
    }


@pytest.mark.parametrize("way", ["plain", "small stack", "vfork", "threads"])
def test_a_device_maps_every_path_and_asks_the_host(watch, agent, way):
    name, questions = agent
    make_files(watch.folder)
    (watch.folder.parent / "host").mkdir()
    (watch.folder.parent / "host/p").symlink_to(watch.folder.rename(watch.folder.parent / "host/real"))
    watch.folder.symlink_to("host/real")
    watch.start([many_calls(watch, prefix="/only/on/the/host/"), way], on_device(watch, name))
    assert " 7\0P/real/new-creat\0" in questions
    assert any(question.endswith("/real/new-missing\0") for question in questions)
    assert way == "vfork" or {" 7\0T/real/dir-fts\0", " 7\0L/real/dir-opendir\0"} <= set(questions)


def test_a_device_leaves_no_empty_preload_behind(watch, agent):
    watch.start([watch.main('CHECK(!getenv("LD_PRELOAD"))')], on_device(watch, agent[0]))


@pytest.mark.parametrize("flags", [[], ["-fsanitize=address"]])
def test_the_leak_probe_ends_before_the_program_starts(watch, agent, flags):
    hook = 'int __lsan_is_turned_off(void) { return write(1, "checked", 7) < 0; } int main() { return 9; }'
    env = on_device(watch, agent[0]) | {"DOIT_CROSS_LEAK_PROBE": "1", "ASAN_OPTIONS": "verify_asan_link_order=0"}
    assert watch.start([watch.compile(hook, *flags)], env).stdout == ("checked" if flags else "")
