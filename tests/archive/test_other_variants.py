"""Archives of Android builds, whose cases only a device can list, and of this host's."""

import os
import shutil
import subprocess
import tarfile

from doit_cross.devices.symbols import symbolise
from doit_cross.system.files import sha256_of
from support.cli import REPOSITORY, Checkout, need
from support.devices import adb_server, phone, start_phone  # noqa: F401
from support.ndk import make_ndk

CASES = r"""
    #include <dlfcn.h>
    #include <stdio.h>
    #include <stdlib.h>
    #include <string.h>
    int main(int argc, char **argv) {
      if (strcmp(argv[1], "--gtest_list_tests")) {
        if (dlopen("libQnnHtpV73Stub.so", RTLD_NOW) && !strstr(argv[1], "Kinds")) puts("on the NPU");
        return !getenv("WANTED") || strstr(argv[1], "=In/Sum.Adds/1");
      }
      puts("Running main() from gtest_main.cc\nPlain.\n  Works\n  DISABLED_Later\n"
           "Typed/0.  # TypeParam = int\n  Holds\nIn/Kinds/1.  # TypeParam = long\n  Holds\n"
           "In/Sum.\n  Adds/0  # GetParam() = 4\n  Adds/1  # GetParam() = \"a b\"");
    }
"""
ANDROID = """
    cmake_minimum_required(VERSION 3.20)
    project(cases C)
    enable_testing()
    include(GoogleTest)
    add_executable(cases cases.c)
    gtest_discover_tests(cases TEST_PREFIX a. PROPERTIES ENVIRONMENT WANTED=1)
    gtest_discover_tests(cases TEST_PREFIX b. NO_PRETTY_VALUES NO_PRETTY_TYPES)
"""
NPU = '[plugins.npu]\nlayout = "qnn"\nevidence = "on the NPU"\n'
HOST = """
    cmake_minimum_required(VERSION 3.20)
    project(here C)
    enable_testing()
    add_executable(reader reader.c)
    target_compile_definitions(reader PRIVATE TOP="${CMAKE_SOURCE_DIR}")
    add_test(NAME reads COMMAND reader)
"""
IN_SOURCE = """
    file(WRITE ${CMAKE_SOURCE_DIR}/version.txt new)
    add_test(NAME model COMMAND cat model/weights.txt)
    add_test(NAME version COMMAND cat version.txt)
"""
READER = '#include <stdio.h>\nint main(void) {\n  return fgetc(fopen(TOP "/data.txt", "r")) != 52;\n}\n'


def bare_machine(tmp_path, files, *programs):
    """Return a copy of a project, on a machine that has only these programs."""
    (tmp_path / "bin").mkdir()
    for program in programs:
        (tmp_path / "bin" / program).symlink_to(shutil.which(program))
    env = {"PATH": str(tmp_path / "bin"), "DOIT_CROSS_CACHE": str(tmp_path / "cache")}
    return Checkout(tmp_path / "lab", files, env)


def make_sdk(folder):
    names = ("include/QNN/QnnInterface.h", "lib/hexagon-v73/unsigned/libQnnHtpV73Skel.so")
    libraries = [f"lib/aarch64-android/libQnn{name}.so" for name in ("Htp", "System", "HtpV73Stub")]
    for name in (*names, *libraries):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()
    for name in libraries:
        subprocess.run(
            ["aarch64-linux-gnu-gcc", "-shared", "-nostdlib", "-xc", os.devnull, "-o", folder / name], check=True
        )
    return folder


def test_a_phone_lists_the_cases_as_ctest_would_and_gets_a_plugins_libraries(tmp_path, phone):  # noqa: F811
    # The test devices have no /vendor to put a driver in, so the same layout looks in /data.
    (phone.data / "local/tmp/libcdsprpc.so").write_text("")
    bundled = (REPOSITORY / "plugins/doit_cross_plugins/npu/layouts.toml").read_text()
    table = bundled.partition("[qnn]")[2].partition("\n\n")[0].replace("/vendor/lib64/", "/data/local/tmp/")
    files = {"CMakeLists.txt": ANDROID, "cases.c": CASES, "doit-cross.toml": f"{NPU}[plugins.npu.layouts.qnn]{table}"}
    tools = tmp_path / "tools"
    env = {"ANDROID_NDK_ROOT": str(make_ndk(tools / "ndk")), "QNN_SDK_ROOT": str(make_sdk(tools / "sdk"))}
    builder, variant = Checkout(tmp_path / "builder", files, env), ("--arm_os=android", "--with=npu")
    flags, archive = (*variant, f"--device={phone.spec}"), f"--archive={tmp_path}/tests.zip"
    builder.doit("pack_tests", *variant, "--device=adb:none-such", archive)
    outside = tools / "model.bin"
    outside.write_text("made-up-licence")
    builder.write({"doit-cross.local.toml": f'plugins.npu.models = ["{outside}"]'})
    refused = builder.doit("pack_tests", *variant, archive, code=3, env={"QNN_TOKEN": "made-up-licence"})
    assert f"{outside} holds the value of a secret" in refused.output
    (builder.root / "doit-cross.local.toml").unlink()
    by_ctest = builder.doit("test_arm", *flags, code=1).verdicts
    assert sorted(by_ctest.values()) == ["failed"] * 7 + ["passed"] * 3 + ["skipped"] * 2
    shutil.rmtree(tools)
    assert bare_machine(tmp_path, files, "adb").doit("test_arm", *flags, archive, code=1).verdicts == by_ctest


def test_a_host_test_never_reads_the_builders_folder(tmp_path):
    files = {"CMakeLists.txt": HOST, "reader.c": READER, "data.txt": "4"}
    builder, archive = Checkout(tmp_path / "builder", files), f"--archive={tmp_path}/tests.zip"
    builder.doit("pack_tests", "--arm_os=host", "--with=asan", archive)
    lab = bare_machine(tmp_path, files)
    assert lab.doit("test_server", "--with=asan", archive).verdicts == {"reads": "passed"}
    lab.write({"data.txt": "5"})
    assert lab.doit("test_server", "--with=asan", archive, code=1).verdicts == {"reads": "failed"}
    lab.edit("reader.c", "52", "53")
    assert "in reader.c" in lab.doit("test_server", "--with=asan", archive, code=3).output


def test_an_in_source_build_brings_what_was_fetched_and_replaces_no_tracked_file(tmp_path):
    with tarfile.open(model := tmp_path / "model.tar", "w") as file:
        file.add(__file__, "weights.txt")
    fetch = f'url = "{model.as_uri()}"\nsha256 = "{sha256_of(model)}"\ndest = "model"\n'
    config = f'[default]\narm_os = "host"\n[cmake]\nbuild_dir = "."\n[fetch.model]\n{fetch}'
    files = {"CMakeLists.txt": HOST + IN_SOURCE, "reader.c": READER, "data.txt": "4", "version.txt": "old"}
    builder, archive = Checkout(tmp_path / "builder", files | {"doit-cross.toml": config}), "--archive=../tests.zip"
    for arguments in (["init"], ["add", "."], ["commit", "-m", "first"], ["clone", ".", "../lab"]):
        subprocess.run(["git", *arguments], cwd=builder.root, check=True, capture_output=True)
    builder.doit("pack_tests", archive)
    model.unlink()
    lab = bare_machine(tmp_path, {}, "cat")
    assert lab.doit("test_arm", archive, code=2).verdicts == {
        "reads": "passed",
        "model": "passed",
        "version": "not_run",
    }
    assert (lab.root / "version.txt").read_text() == "old"

    subprocess.run(["git", "update-index", "--skip-worktree", "data.txt"], cwd=builder.root, check=True)
    builder.write({"data.txt": "5"})
    builder.doit("pack_tests", archive)
    assert "in data.txt. That one had uncommitted changes" in lab.doit("test_arm", archive, code=3).output


def test_a_stack_gets_its_lines_without_binutils(tmp_path, monkeypatch):
    need("gcc", "nm")
    (tmp_path / "reader.c").write_text(READER)
    subprocess.run(["gcc", "-g", f"-fdebug-prefix-map={tmp_path}=.", '-DTOP=""', "reader.c"], cwd=tmp_path, check=True)
    symbols = subprocess.run(["nm", "a.out"], cwd=tmp_path, check=True, capture_output=True, text=True).stdout
    (address,) = (line.split()[0] for line in symbols.splitlines() if line.endswith(" main"))
    monkeypatch.setenv("PATH", str(tmp_path))
    assert symbolise(f"#00 pc {address}  /there/a.out", lambda _: f"{tmp_path}/a.out").endswith("main at reader.c:2")
