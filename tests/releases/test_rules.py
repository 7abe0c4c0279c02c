"""Each rule finds a really compiled defect, and passes its clean twin."""

import subprocess
import typing

import pytest
from elftools.elf.elffile import ELFFile

from doit_cross.audit import auditor
from doit_cross.audit.auditor import RULES
from doit_cross.audit.build_files import absolute_paths
from doit_cross.audit.policy import Policy
from doit_cross.config.release import Rule
from doit_cross.elf.linkage import read_linkage
from support.cli import need
from support.ndk import PREBUILT, describe_ndk
from support.releases import (
    ANDROID,
    CALLER,
    LINUX,
    PAGES,
    PLAIN,
    android_note,
    audit,
    compile_c,
    library,
    write_zip,
)

SOFT, HARD = "arm-linux-gnueabi-gcc", "arm-linux-gnueabihf-gcc"
ADDRESS_IN_CODE = '__asm__(".text\\n.globl here\\n.balign 8\\nhere: .quad here");'
ADDRESS_IN_DATA = ADDRESS_IN_CODE.replace(".text", ".data")
COUNTER = "int counter = 1;"
RANDOM = "long getrandom(void *, unsigned long, unsigned); long roll(void *p) { return getrandom(p, 1, 0); }"
LENGTH = "unsigned long strlen(const char *); long size(const char *p) { return strlen(p); }"

# rule, the audit's flags, the defect's source and flags, the twin's, and the flag that the message must name
ONE_FILE = [
    ("page-size", ANDROID, [PLAIN, "-Wl,-z,max-page-size=4096,-z,common-page-size=4096"], [PLAIN], "max-page-size"),
    ("textrel", ANDROID, [ADDRESS_IN_CODE, "-Wl,-z,notext"], [ADDRESS_IN_DATA], "-fPIC"),
    ("textrel", LINUX, [ADDRESS_IN_CODE, "-Wl,-z,notext"], [ADDRESS_IN_DATA], "-fPIC"),
    ("rpath", LINUX, [PLAIN, "-Wl,-rpath,/home/me/build"], [PLAIN, "-Wl,-rpath,$ORIGIN/../lib"], "$ORIGIN"),
    ("rpath", LINUX, [PLAIN, "-Wl,-rpath,$ORIGIN:"], [PLAIN, "-Wl,-rpath,${ORIGIN}"], "$ORIGIN"),
    ("rpath", ANDROID, [PLAIN, "-Wl,-rpath,$ORIGIN,--disable-new-dtags"], [PLAIN, "-Wl,-rpath,$ORIGIN"], "new-dtags"),
    ("exec-stack", LINUX, [PLAIN, "-Wl,-z,execstack"], [PLAIN], "noexecstack"),
    ("debug-info", ANDROID, [PLAIN, "-g"], [PLAIN, "-g", "-s"], "--strip-unneeded"),
    ("debug-info", LINUX, [PLAIN, "-g", "-gz"], [PLAIN], "--strip-unneeded"),
    ("unresolved", ANDROID, [CALLER], ["__attribute__((weak)) " + CALLER], "--no-undefined"),
    ("unresolved", LINUX, [CALLER, "-lc"], [LENGTH], "--no-undefined"),
    ("api-floor", (*ANDROID, "--min-api=23"), [android_note(24)], [android_note(23)], "android-23"),
    ("glibc-floor", (*LINUX, "--max-glibc=2.17"), [RANDOM, "-lc"], [LENGTH, "-lc"], "getrandom@GLIBC_2.25"),
    ("needed", ANDROID, [PLAIN, "-lc"], [PLAIN], "--arm_os=android"),
]


def configure(folder, text):
    (folder / "doit-cross.toml").write_text(text)


def test_every_rule_that_can_be_waived_exists():
    assert {*RULES, "duplicate"} == set(typing.get_args(Rule))  # that one looks across packages


@pytest.mark.parametrize(("rule", "flags", "defect", "twin", "mend"), ONE_FILE, ids=[each[0] for each in ONE_FILE])
def test_a_defect_and_its_twin(tmp_path, rule, flags, defect, twin, mend):
    library(tmp_path / "bad/libx.so", *defect)
    library(tmp_path / "good/libx.so", *twin)
    bad, good = audit(tmp_path, "bad/libx.so", *flags), audit(tmp_path, "good/libx.so", *flags)
    assert bad.code == 1
    assert bad.findings == {(rule, "bad/libx.so")}
    assert mend in bad.output
    assert (good.code, good.findings) == (0, set())


@pytest.mark.parametrize(
    ("compiler", "right", "wrong"),
    [("aarch64-linux-gnu-gcc", "arm64-v8a", "armv7"), (SOFT, "armv7", "armv7hf"), (HARD, "armv7hf", "armv7")],
)
def test_abi(tmp_path, compiler, right, wrong):
    library(tmp_path / "libx.so", compiler=compiler)
    assert audit(tmp_path, "libx.so", "--arm_os=armlinux", f"--arm_abi={wrong}").rules == {"abi"}
    assert audit(tmp_path, "libx.so", "--arm_os=armlinux", f"--arm_abi={right}").code == 0
    assert "abi" in audit(tmp_path, "libx.so").unchecked


def test_abi_of_one_object_in_a_static_library(tmp_path):
    need("llvm-ar")
    objects = [compile_c(tmp_path / "a_long_name_for_an_object.o", PLAIN, "-c")]
    subprocess.run(["llvm-ar", "rc", tmp_path / "libgood.a", *objects], check=True)
    objects.append(compile_c(tmp_path / "b.o", CALLER, "-c", "-g", compiler=SOFT))
    subprocess.run(["llvm-ar", "rc", "--format=bsd", tmp_path / "libbad.a", *objects], check=True)
    subprocess.run(["llvm-ar", "rcT", tmp_path / "libthin.a", objects[0]], check=True)
    found = audit(tmp_path, "libgood.a", "libbad.a", "libthin.a", *LINUX).findings
    assert found == {("abi", "libbad.a"), ("debug-info", "libbad.a"), ("unreadable", "libthin.a")}


def test_page_size_holds_only_for_64_bits(tmp_path):
    small = "-Wl,-z,max-page-size=4096,-z,common-page-size=4096"
    library(tmp_path / "lib64.so", PLAIN, small)
    library(tmp_path / "lib32.so", PLAIN, small, compiler=SOFT)
    assert audit(tmp_path, "lib32.so", "--arm_os=armlinux").code == 0
    assert audit(tmp_path, "lib32.so", "--arm_os=android").code == 0
    unsaid = audit(tmp_path, "lib64.so")
    assert (unsaid.code, "page-size" in unsaid.unchecked) == (0, True)


def linked_by_lld(path, source, *flags):
    need("ld.lld")
    options = ("--target=aarch64-linux-android24", "-fuse-ld=lld", "-nostdlib", "-fPIC", *PAGES)
    return compile_c(path, source, *options, *flags, compiler="clang")


def move_relro_end(path, move):
    """Write the header as another version of the linker would, so that no test depends on the one at hand."""
    with path.open("r+b") as file:
        elf = ELFFile(file)
        index, relro = next(each for each in enumerate(elf.iter_segments()) if each[1]["p_type"] == "PT_GNU_RELRO")
        relro.header.p_memsz = move(relro["p_vaddr"] + relro["p_memsz"]) - relro["p_vaddr"]
        file.seek(elf["e_phoff"] + index * elf["e_phentsize"])
        file.write(elf.structs.Elf_Phdr.build(relro.header))


def test_relro_may_end_inside_a_page_unless_data_follows_in_its_segment(tmp_path):
    """lld gives RELRO a segment of its own, and GNU ld puts the data right behind it."""
    good = linked_by_lld(tmp_path / "libgood.so", COUNTER, "-shared", "-Wl,-soname,libgood.so")
    with good.open("rb") as file:
        assert read_linkage(file).relro.stop % 16384
    bad = library(tmp_path / "libbad.so", f"{COUNTER} char data[8192] = {{1}};", "-Wl,-z,relro")
    assert audit(tmp_path, "libbad.so", *ANDROID).findings == set()
    move_relro_end(bad, lambda end: end + 4096)  # before 2.39 it ended RELRO on any 4 KB boundary
    result = audit(tmp_path, "libbad.so", "libgood.so", *ANDROID)
    assert result.findings == {("page-size", "libbad.so")}
    assert "RELRO" in result.output and "common-page-size" not in result.output


@pytest.mark.parametrize(
    ("source", "flags", "loads"),
    [
        (COUNTER, ("-pie", "-Wl,-e,0"), False),
        (PLAIN, ("-shared", "-Wl,-soname,file"), False),
        (COUNTER, ("-shared", "-Wl,-soname,file"), True),  # the loader has reserved the gap before its data
    ],
    ids=["program", "library", "library with data"],
)
def test_relro_that_runs_past_its_segment(tmp_path, source, flags, loads):
    path = linked_by_lld(tmp_path / "file", source, *flags)
    assert audit(tmp_path, "file", *ANDROID).findings == set()
    move_relro_end(path, lambda end: end + -end % 16384)  # as lld before 18 does for common-page-size=16384
    result = audit(tmp_path, "file", *ANDROID)
    assert result.findings == (set() if loads else {("page-size", "file")})
    assert loads or "without -Wl,-z,common-page-size" in result.output


@pytest.mark.parametrize(
    ("package", "libpython", "rules"),
    [
        ("m-1-cp313-cp313-android_24_arm64_v8a.whl", "libpython3.13.so", set()),
        ("m-1-cp313-abi3-android_24_arm64_v8a.whl", "libpython3.so", set()),
        ("m-1-cp313-abi3-android_24_arm64_v8a.whl", "libpython3.13.so", {"needed", "unresolved"}),
        ("m-1-cp314-cp314-android_24_arm64_v8a.whl", "libpython3.13.so", {"needed", "unresolved"}),
        ("m-1-cp313-cp313-android_24_arm64_v8a.whl", None, {"unresolved"}),
        ("m.apk", "libpython3.13.so", {"needed", "unresolved"}),
    ],
)
def test_an_android_module_needs_the_libpython_of_its_wheels_tag(tmp_path, package, libpython, rules):
    linked = [library(tmp_path / libpython, "void PyErr_Clear(void) {}")] if libpython else []
    module = library(tmp_path / "m.so", "void PyErr_Clear(void); void PyInit_m(void) { PyErr_Clear(); }", *linked)
    write_zip(tmp_path / package, {"m.so": module})
    result = audit(tmp_path, package)
    assert result.rules == rules
    assert "unresolved" not in result.unchecked


@pytest.mark.parametrize(
    ("flags", "is_androids"), [((), False), (("-Wl,--default-symver",), True)], ids=["musl", "bionic"]
)
def test_only_a_libc_with_symbol_versions_marks_a_file_as_androids(tmp_path, flags, is_androids):
    library(tmp_path / "libx.so", CALLER, library(tmp_path / "libc.so", PLAIN, *flags))
    assert ("api-floor" in audit(tmp_path, "libx.so").unchecked) == is_androids


def test_soname(tmp_path):
    library(tmp_path / "libnone.so", soname=False)
    library(tmp_path / "libpath.so", soname="/build/libpath.so")
    library(tmp_path / "libgood.so")
    compile_c(tmp_path / "program", "int main(void) { return 0; }", "-pie", "-fPIE")
    library(
        tmp_path / "ext.so",
        "int PyModule_Create2(void); int PyInit_ext(void) { return PyModule_Create2(); }",
        soname=False,
    )
    result = audit(tmp_path, ".", *LINUX)
    assert result.findings == {("soname", "libnone.so"), ("soname", "libpath.so")}
    assert "-Wl,-soname,libnone.so" in result.output


def test_a_module_needs_no_soname_unless_something_links_to_it(tmp_path):
    library(tmp_path / "libplugin.so", soname=False)
    policy = Policy(os="android", abis=("armv8",), modules=frozenset({"libplugin.so"}))
    assert auditor.audit([("lib", tmp_path)], policy).findings == []
    library(tmp_path / "libuser.so", CALLER, f"-L{tmp_path}", "-lplugin")
    assert [each.rule for each in auditor.audit([("lib", tmp_path)], policy).findings] == ["soname"]


def test_a_library_is_shipped_under_its_soname(tmp_path):
    library(tmp_path / "lib/libx.so", soname="libx.so.1")
    assert audit(tmp_path, "lib", *LINUX).findings == {("soname", "lib/libx.so")}
    assert audit(tmp_path, "lib/libx.so", *LINUX).code == 0
    (tmp_path / "lib/libx.so.1").symlink_to("libx.so")
    assert audit(tmp_path, "lib", *LINUX).code == 0


@pytest.mark.parametrize(
    ("package", "user", "place", "rules"),
    [
        ("x.aar", "jni/arm64-v8a", "jni/arm64-v8a/libdep.so", set()),
        ("x.aab", "base/lib/arm64-v8a", "base/lib/arm64-v8a/libdep.so", set()),
        ("x.aar", "jni/arm64-v8a", "jni/arm64-v8a/libdep.so.1", {"soname", "needed"}),
        ("x.apk", "lib/arm64-v8a", "lib/arm64-v8a/dep.so", {"soname", "needed"}),
        ("x.aar", "jni/arm64-v8a", "jni/arm64-v8a/more/libdep.so", {"soname", "needed"}),
        ("x.aar", "jni/arm64-v8a", "assets/lib/arm64-v8a/libdep.so", {"needed"}),
    ],
)
def test_an_app_has_only_what_android_installs(tmp_path, package, user, place, rules):
    dependency = library(tmp_path / place.rpartition("/")[2])
    write_zip(
        tmp_path / package, {f"{user}/libx.so": library(tmp_path / "libx.so", CALLER, dependency), place: dependency}
    )
    assert audit(tmp_path, package).rules == rules


@pytest.mark.parametrize(
    ("name", "text", "paths"),
    [
        ("x-config.cmake", "set(A b)  # in /opt/a/b\n#[=[\n/opt/c/d ]]\n]=] set(B /opt/e/f)", ["/opt/e/f"]),
        ("x-config.cmake", 'set(A "#" [[#]] \\# /opt/a/b) # it\'s "\nset(B /opt/c/d)', ["/opt/a/b", "/opt/c/d"]),
        ("x-config.cmake", 'message(FATAL_ERROR "try (as root) /opt/a/b")\ninclude(/opt/c/d)', ["/opt/c/d"]),
        ("x.pc", "URL: /opt/a/b\nLibs: -L/opt/c/d # or /opt/e/f\nCflags: -DX=\\# -I/opt/g/h", ["/opt/c/d", "/opt/g/h"]),
    ],
)
def test_a_path_in_a_comment_or_a_message_ties_nothing(name, text, paths):
    assert absolute_paths(name, text) == paths


def test_needed(tmp_path):
    dependency = library(tmp_path / "libdep.so")
    library(tmp_path / "libx.so", PLAIN, dependency)
    library(tmp_path / "other/libdep.so", compiler=SOFT)
    assert audit(tmp_path, "libx.so", *ANDROID).findings == {("needed", "libx.so")}
    assert audit(tmp_path, "libx.so", "other", "--arm_os=android").findings == {("needed", "libx.so")}
    assert audit(tmp_path, "libx.so", "libdep.so", *ANDROID).code == 0
    configure(tmp_path, '[audit]\nsystem_libraries = "libdep.*"')
    assert audit(tmp_path, "libx.so", *ANDROID).code == 0


def test_needed_goes_by_file_name_and_takes_no_path(tmp_path):
    dependency = library(tmp_path / "lib/libdep.so.1.2", soname="libdep.so.1")
    library(tmp_path / "lib/libx.so", CALLER, dependency, "-Wl,-rpath,$ORIGIN")
    assert "ship lib/libdep.so.1.2 under that name" in audit(tmp_path, "lib", *LINUX).output
    (tmp_path / "lib/libdep.so.1").symlink_to("libdep.so.1.2")
    assert audit(tmp_path, "lib", *LINUX).code == 0
    library(tmp_path / "lib/liby.so", CALLER, library(tmp_path / "libnameless.so", soname=False))
    assert audit(tmp_path, "lib", *LINUX).findings == {("needed", "lib/liby.so")}


def test_androids_libraries_are_known_without_an_ndk(tmp_path):
    stubs = [library(tmp_path / "stubs" / name) for name in ("liblog.so", "libneuralnetworks.so")]
    library(tmp_path / "libx.so", CALLER, *stubs)
    result = audit(tmp_path, "libx.so", *ANDROID, "--min-api=27")
    assert (result.code, "unresolved" in result.unchecked) == (0, True)
    assert audit(tmp_path, "libx.so", *ANDROID, "--min-api=26").rules == {"api-floor"}
    assert "needed" in audit(tmp_path, "libx.so", *LINUX).rules
    library(tmp_path / "libcxx.so", "int _ZN3net3runEv(void); int go(void) { return _ZN3net3runEv(); }", *stubs)
    assert audit(tmp_path, "libcxx.so", *ANDROID).rules == {"unresolved"}


def test_unresolved_after_a_library_lost_a_symbol_or_a_version(tmp_path):
    def dependency(source, version):
        (tmp_path / "versions").write_text(f"{version} {{ global: *; }};")
        return library(tmp_path / "lib/libdep.so", source, f"-Wl,--version-script={tmp_path}/versions")

    library(tmp_path / "lib/libx.so", CALLER, dependency(PLAIN, "DEP_2"))
    assert audit(tmp_path, "lib", *ANDROID).code == 0
    for source, version in ((PLAIN, "DEP_1"), ("int other;", "DEP_2")):
        dependency(source, version)
        assert audit(tmp_path, "lib", *ANDROID).findings == {("unresolved", "lib/libx.so")}


def test_api_floor_of_a_prebuilt_with_no_note(tmp_path):
    (tmp_path / "versions").write_text("LIBC { global: strlen; getrandom; }; LIBC_Q { global: answer; };")
    source = PLAIN + "void strlen(void) {} void getrandom(void) {}"
    libc = library(tmp_path / "stubs/libc.so", source, f"-Wl,--version-script={tmp_path}/versions")
    for name, source in {"libknown.so": RANDOM, "libversioned.so": CALLER, "libold.so": LENGTH}.items():
        library(tmp_path / "lib" / name, source, libc)
    result = audit(tmp_path, "lib", *ANDROID, "--min-api=24")
    assert result.findings == {("api-floor", "lib/libknown.so"), ("api-floor", "lib/libversioned.so")}
    assert "api-floor" in result.unchecked
    assert audit(tmp_path, "lib", *ANDROID, "--min-api=29").code == 0


def test_an_ndks_stubs_decide_what_could_not_be(tmp_path, monkeypatch):
    ndk = describe_ndk(tmp_path / "ndk")
    stubs = ndk / PREBUILT / "sysroot/usr/lib/aarch64-linux-android"
    library(stubs / "21/liblog.so", "int other;")
    newer = library(stubs / "30/liblog.so")
    library(tmp_path / "libx.so", CALLER, newer)
    library(tmp_path / "liby.so", CALLER.replace("answer", "never"), newer)
    monkeypatch.setenv("ANDROID_NDK_HOME", str(ndk))
    result = audit(tmp_path, "libx.so", "liby.so", *ANDROID, "--min-api=25")
    assert (result.findings, result.unchecked) == ({("api-floor", "libx.so"), ("unresolved", "liby.so")}, set())
    assert audit(tmp_path, "libx.so", *ANDROID, "--min-api=30").code == 0


def test_glibc_versions_compare_as_numbers(tmp_path):
    library(tmp_path / "libx.so", RANDOM, "-lc")
    codes = [audit(tmp_path, "libx.so", f"--max-glibc={limit}").code for limit in ("2.9", "2.24", "2.25", "2.100")]
    assert codes == [1, 1, 0, 0]
    assert "glibc-floor" in audit(tmp_path, "libx.so").unchecked


def test_a_missing_stack_header_on_32_bit_linux(tmp_path):
    need(HARD)
    argv = [HARD, "-xassembler", "-", "-shared", "-nostdlib", "-Wl,-soname,libx.so", "-o", tmp_path / "libx.so"]
    subprocess.run(argv, input=b"nop\n", check=True)
    assert audit(tmp_path, "libx.so", "--arm_os=armlinux").rules == {"exec-stack"}


def test_stl_that_is_needed_and_not_shipped(tmp_path):
    library(tmp_path / "libx.so", PLAIN, library(tmp_path / "libc++_shared.so", "void __cxa_throw(void) {}"))
    assert audit(tmp_path, "libx.so", *ANDROID).rules == {"stl", "needed"}
    assert audit(tmp_path, "libx.so", "libc++_shared.so", *ANDROID).code == 0


def test_stl_in_two_copies(tmp_path):
    """Debian's static runtime stands in for the NDK's: the same ABI gives both the same type names."""
    (tmp_path / "throw.cc").write_text("struct E {}; void fail() { throw E(); }")
    flags = (tmp_path / "throw.cc", "-lsupc++", "-lgcc_eh", "-lgcc", "-s")
    hidden = library(
        tmp_path / "libhidden.so", PLAIN, *flags, "-Wl,--exclude-libs,ALL", compiler="aarch64-linux-gnu-g++"
    )
    exported = library(tmp_path / "libexported.so", PLAIN, *flags, compiler="aarch64-linux-gnu-g++")
    shared = library(tmp_path / "libc++_shared.so")
    user = library(tmp_path / "libuser.so", PLAIN, shared)

    def culprits(*libraries):
        write_zip(tmp_path / "x.aar", {f"jni/arm64-v8a/{each.name}": each for each in libraries})
        return {file.rpartition("/")[2] for rule, file in audit(tmp_path, "x.aar").findings if rule == "stl"}

    assert culprits(hidden) == set()
    assert culprits(exported) == {"libexported.so"}
    assert culprits(hidden, exported) == {"libhidden.so", "libexported.so"}
    assert culprits(hidden, user, shared) == {"libhidden.so"}
    assert "stl" not in audit(tmp_path, "libhidden.so", "libexported.so", *LINUX).rules


def test_size(tmp_path):
    library(tmp_path / "lib/libbig.so", "const char table[300000] = {1};")
    library(tmp_path / "lib/libsmall.so")
    write_zip(tmp_path / "x.zip", {"lib/libsmall.so": tmp_path / "lib/libsmall.so"})
    configure(tmp_path, '[audit.max_size]\n"lib*.so" = "200 kB"\n"*.zip" = 100')
    assert audit(tmp_path, "lib", "x.zip", *LINUX).findings == {("size", "lib/libbig.so"), ("size", "x.zip")}


def test_unreadable(tmp_path):
    whole = library(tmp_path / "lib/libgood.so").read_bytes()
    for name, content in {"libcut.so": whole[:300], "libempty.so": b"", "libpage.so": b"<html>404"}.items():
        (tmp_path / "lib" / name).write_bytes(content)
    (tmp_path / "lib/libscript.so").write_text("INPUT(libgood.so)")
    (tmp_path / "lib/notes.txt").write_text("no binary, and not meant as one")
    (tmp_path / "lib/libgone.so").symlink_to("nowhere")
    names = ("libcut.so", "libempty.so", "libpage.so", "libgone.so")
    assert audit(tmp_path, "lib", *LINUX).findings == {("unreadable", f"lib/{name}") for name in names}
    assert audit(tmp_path, "lib/notes.txt").rules == {"unreadable"}


def test_a_file_without_section_headers_is_still_read(tmp_path):
    need("llvm-objcopy")
    subprocess.run(["llvm-objcopy", "--strip-sections", library(tmp_path / "libx.so", CALLER)], check=True)
    assert audit(tmp_path, "libx.so", *LINUX).rules == {"unresolved"}
    assert audit(tmp_path, "libx.so", *ANDROID).rules == {"unresolved", "unreadable"}


def test_a_waiver_takes_one_rule_for_one_file(tmp_path):
    for name in ("liba.so", "libb.so"):
        library(tmp_path / "lib" / name, PLAIN, "-g", "-Wl,-z,execstack")
    configure(tmp_path, '[[audit.waive]]\nrule = "exec-stack"\nfile = "liba.so"\nreason = "a prebuilt"')
    result = audit(tmp_path, "lib", *LINUX)
    assert result.findings == {
        ("debug-info", "lib/liba.so"),
        ("debug-info", "lib/libb.so"),
        ("exec-stack", "lib/libb.so"),
    }
    assert "waived: a prebuilt" in result.output
    configure(tmp_path, '[[audit.waive]]\nrule = "execstack"\nfile = "*"')
    misspelt = audit(tmp_path, "lib")
    assert (misspelt.code, "did you mean exec-stack" in misspelt.output) == (3, True)


def test_a_level_that_was_asked_for_is_judged_or_said_to_be_unchecked(tmp_path):
    library(tmp_path / "libnoted.so", LENGTH + android_note(29), "-lc")
    library(tmp_path / "libplain.so", LENGTH, "-lc")
    result = audit(tmp_path, "libnoted.so", "libplain.so", "--min-api=24")
    assert (result.findings, "api-floor" in result.unchecked) == ({("api-floor", "libnoted.so")}, True)
    assert audit(tmp_path, "libnoted.so", "--min-api=24", *LINUX).code == 0
