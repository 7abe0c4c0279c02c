"""The build type, version, stripping and relocation of what `doit publish` ships."""

import json
import os
import re
import subprocess
import tarfile

import pytest

from doit_cross.packaging.version import tagged_version
from support.cli import Checkout, need
from support.releases import PLAIN, audit, compile_c, library, read_tar, write_tar

V = "armlinux.armv8.gcc"
HEAD = "cmake_minimum_required(VERSION 3.16)\nproject(net VERSION 1.0 LANGUAGES C)\n"
LIBRARY = "add_library(net SHARED net.c)\ninstall(TARGETS net)\n"
NET = """
    #ifdef __OPTIMIZE__
    const char how[] = "built fast";
    #else
    const char how[] = "built slow";
    #endif
"""


@pytest.fixture(autouse=True, scope="module")
def tools():
    need("cmake", "ninja", "git", "aarch64-linux-gnu-gcc", "qemu-aarch64")


def archive(project):
    (path,) = (project.root / "dist").glob("*.tar.gz")
    return path


def manifest(project):
    return json.loads(read_tar(archive(project))["manifest.json"])


def unpacked(project, folder):
    with tarfile.open(archive(project)) as opened:
        opened.extractall(folder, filter="data")
    return next(folder.iterdir())


def git(folder, *words):
    subprocess.run(["git", *words], cwd=folder, check=True, capture_output=True)


def test_without_a_build_type_packages_are_optimised_and_tests_keep_their_asserts(tmp_path):
    rules = """
        add_executable(check check.c ${CMAKE_BINARY_DIR}/made.c)
        enable_testing()
        add_test(NAME check COMMAND check)
        add_custom_target(bundle COMMAND ${CMAKE_COMMAND} -E copy_if_different $<TARGET_FILE:net> copy.bin)
    """
    settings = f"""
        gen_code.made.stubs = {{ "{{build}}/made.c" = "int made;" }}
        publish = {{ targets = "bundle", files = {{ extra = "build/{V}/libnet.so" }} }}
    """
    check = "#include <assert.h>\nint main(void) { int fails = 1; assert(fails--); return fails; }"
    files = {"CMakeLists.txt": HEAD + LIBRARY + rules, "net.c": NET, "check.c": check, "doit-cross.toml": settings}
    project = Checkout(tmp_path / "net", files)
    release = {f"{stage}{V}-release" for stage in ("gen_code:made.", "cmake:", "ninja:")}
    planned = project.doit("publish", "--dry-run").steps
    assert all("if the project chooses no build type" in planned[name]["reason"] for name in release)
    assert "-DCMAKE_BUILD_TYPE=Release" in planned[f"cmake:{V}-release"]["commands"][0]

    first = project.doit("publish")
    assert first.ran == {f"gen_code:made.{V}", f"cmake:{V}", *release, f"publish:{V}"}
    assert "packed from an optimised Release build" in first.output
    assert all(b"built fast" in read_tar(archive(project))[f"{folder}/libnet.so"] for folder in ("lib", "extra"))
    assert manifest(project)["build_type"] == manifest(project)["variants"][0]["build_type"] == "Release"

    assert project.doit("test_arm", "publish").ran == {f"ninja:{V}", f"run:{V}"}
    assert not (project.root / f"build/{V}/copy.bin").exists()
    for verbs in (["publish", "test_arm", "-P", "process"], ["test_arm"], [f"ninja:{V}-release"]):
        assert project.doit(*verbs).ran == set()
    project.write({"net.c": NET + "int more;"})
    assert project.doit("why", "publish").ran == {f"ninja:{V}-release", f"publish:{V}"}

    project.edit("CMakeLists.txt", "add_library", "set(CMAKE_BUILD_TYPE Debug)\nadd_library")
    chosen = project.doit("publish")
    assert chosen.ran == {f"cmake:{V}", f"ninja:{V}", f"publish:{V}"}
    assert "not optimised: its build type is Debug" in chosen.output
    assert b"built slow" in read_tar(archive(project))["lib/libnet.so"]
    project.doit("clean")
    assert not list(project.root.glob("build/*/*.so"))


@pytest.mark.parametrize(
    ("line", "env", "build_type", "warning"),
    [
        (
            'if(NOT CMAKE_BUILD_TYPE)\nset(CMAKE_BUILD_TYPE MinSizeRel CACHE STRING "" FORCE)\nendif()',
            {},
            "MinSizeRel",
            "",
        ),
        ("", {"CMAKE_BUILD_TYPE": "RelWithDebInfo"}, "RelWithDebInfo", ""),
        ("set(CMAKE_C_FLAGS -Os)", {}, "", ""),
        ("set(LIBRARY_OUTPUT_PATH ${CMAKE_SOURCE_DIR}/bin)", {}, "", "a second build would overwrite bin/libnet.so"),
    ],
)
def test_one_build_is_enough(tmp_path, line, env, build_type, warning):
    project = Checkout(tmp_path / "net", {"CMakeLists.txt": f"{HEAD}{line}\n{LIBRARY}", "net.c": NET}, env)
    outcome = project.doit("publish")
    assert outcome.ran == {f"cmake:{V}", f"ninja:{V}", f"publish:{V}"}
    assert not (project.root / f"build/{V}-release").exists()
    assert manifest(project)["build_type"] == build_type
    assert warning in outcome.output if warning else "optimised" not in outcome.output


def test_the_version_is_never_a_subprojects(tmp_path):
    top = "cmake_minimum_required(VERSION 3.16)\nproject(mine NONE)\nadd_subdirectory(theirs)\n"
    files = {"theirs/CMakeLists.txt": "project(theirs VERSION 7.7.7 LANGUAGES NONE)", "notes": ""}
    project = Checkout(tmp_path / "mine", files | {"CMakeLists.txt": top + "install(FILES notes DESTINATION .)"})
    assert "set publish.version" in project.doit("publish").output
    assert manifest(project)["version"] == "0.0.0"
    for words in ("init", "add .", "commit -m first", "tag v2.1", "commit --allow-empty -m second", "tag nightly"):
        git(project.root, *words.split())
    assert "publish.version" not in project.doit("publish").output
    assert re.fullmatch(rf"mine-2\.1-1-g[0-9a-f]{{7}}-{V}\.tar\.gz", archive(project).name)
    project.edit("CMakeLists.txt", "mine NONE", "mine VERSION 3.0 LANGUAGES NONE")
    project.doit("publish")
    assert manifest(project)["version"] == "3.0"
    for tag, version in {"lz4-1.9": "1.9", "release/v1.2-rc1": "1.2-rc1", "2024-05": "2024-05", "r27": "r27"}.items():
        git(project.root, "commit", "--allow-empty", "-m", tag)
        git(project.root, "tag", tag)
        assert tagged_version(project.root) == version
    git(project.root, "commit", "--allow-empty", "-m", "later")
    assert tagged_version(project.root).startswith("r27-1-g")


THEIRS = "project(theirs VERSION 7.7 LANGUAGES NONE)\nset(CPACK_PACKAGE_NAME their-package)\ninclude(CPack)"


@pytest.mark.parametrize(
    ("version", "top", "below", "expected"),
    [
        (
            "1.0",
            'set(CPACK_PACKAGE_NAME "So Fast")\nset(CPACK_PACKAGE_VERSION 4.5)\ninclude(CPack)',
            THEIRS,
            "So-Fast-4.5",
        ),
        ("1.2.3", "", "set(CPACK_PACKAGE_NAME fast)\nset(CPACK_PACKAGE_VERSION_PATCH 0)\ninclude(CPack)", "fast-1.2.0"),
        ("1.2.3.4", "include(CPack)", "", "mine-1.2.3.4"),
        ("", "include(CPack)", THEIRS, "mine-0.0.0"),
    ],
)
def test_what_the_project_tells_cpack_comes_first(tmp_path, version, top, below, expected):
    head = f"cmake_minimum_required(VERSION 3.5)\nproject(mine {version and f'VERSION {version}'} LANGUAGES NONE)\n"
    rules = f"{head}add_subdirectory(below)\ninstall(FILES notes DESTINATION .)\n{top}"
    project = Checkout(tmp_path / "mine", {"CMakeLists.txt": rules, "below/CMakeLists.txt": below, "notes": ""})
    project.doit("publish")
    assert archive(project).name == f"{expected}-{V}.tar.gz"


def test_static_libraries_link_after_stripping(tmp_path):
    need("clang", "ld.lld", "llvm-ar")
    gcc, clang = ["aarch64-linux-gnu-gcc"], ["clang", "--target=aarch64-linux-gnu", "-fuse-ld=lld"]
    kinds = {
        "slim": (gcc, "-flto"),
        "fat": (gcc, "-flto", "-ffat-lto-objects"),
        "full": (clang, "-flto"),
        "thin": (clang, "-flto=thin"),
        "plain": (gcc,),
    }
    rules = HEAD.replace("LANGUAGES C", "LANGUAGES NONE")
    project = Checkout(tmp_path / "net", {"CMakeLists.txt": rules, "doit-cross.toml": 'publish.folder = "out"'})
    (project.root / "out").mkdir()
    other = compile_c(tmp_path / "other.o", "int other;", "-c", "-g")
    for name, (compiler, *flags) in kinds.items():
        member = compile_c(
            tmp_path / f"{name}.o", PLAIN, *compiler[1:2], "-c", "-g", "-O2", *flags, compiler=compiler[0]
        )
        archiver = "llvm-ar" if compiler is clang else "aarch64-linux-gnu-gcc-ar"
        subprocess.run([archiver, "rcs", project.root / f"out/lib{name}.a", other, member], check=True)
    assert "libslim.a is not stripped" in project.doit("publish").output
    top = unpacked(project, tmp_path / "unpacked")
    assert b".debug_info" not in (top / "libplain.a").read_bytes()
    for name, (compiler, *flags) in kinds.items():
        user = "int answer(void); int main(void) { return answer(); }"
        compile_c(tmp_path / "user", user, *compiler[1:], "-g", *flags, top / f"lib{name}.a", compiler=compiler[0])


def test_a_library_that_objcopy_damages_is_shipped_whole(tmp_path):
    content = library(tmp_path / "libx.so", 'const char *text(void) { return "needed"; }', "-g").read_bytes()
    files = {
        "CMakeLists.txt": HEAD.replace("LANGUAGES C", "LANGUAGES NONE") + "install(FILES libx.so DESTINATION lib)",
        "libx.so": content,
        "bad-objcopy": '#!/bin/sh\nexec aarch64-linux-gnu-objcopy -R .rodata "$@"',
        "doit-cross.toml": 'cmake.defines.CMAKE_OBJCOPY = "{root}/bad-objcopy"',
    }
    project = Checkout(tmp_path / "net", files)
    (project.root / "bad-objcopy").chmod(0o755)
    assert "bad-objcopy would change how it loads" in project.doit("publish").output
    assert read_tar(archive(project))["lib/libx.so"] == content
    (beside,) = project.root.glob("dist/*.manifest.json")
    assert [each["rule"] for each in json.loads(beside.read_text())["waived"]] == ["debug-info"]


@pytest.mark.parametrize("prefix", ["/usr", "/opt/my net"])
def test_cmake_and_pkg_config_files_work_from_anywhere(tmp_path, prefix):
    need("pkg-config")
    rules = """
        add_library(net net.c)
        target_include_directories(net INTERFACE "$<INSTALL_INTERFACE:${CMAKE_INSTALL_PREFIX}/include>")
        install(TARGETS net EXPORT net-targets DESTINATION ${CMAKE_INSTALL_PREFIX}/lib)
        install(EXPORT net-targets DESTINATION ${CMAKE_INSTALL_PREFIX}/lib/cmake/net)
        configure_file(net.pc.in net.pc @ONLY)
        configure_file(config.in net-config.cmake @ONLY)
        install(FILES net.h DESTINATION include)
        install(FILES net.h DESTINATION /srv/net)
        install(FILES ${CMAKE_BINARY_DIR}/net.pc DESTINATION lib/pkgconfig)
        install(FILES ${CMAKE_BINARY_DIR}/net-config.cmake DESTINATION lib/cmake/net)
    """
    files = {
        "CMakeLists.txt": HEAD + rules,
        "net.c": PLAIN,
        "net.h": "",
        "net.pc.in": "prefix=@CMAKE_INSTALL_PREFIX@\nName: net\nDescription: see /a/b\nVersion: 1\n"
        "Cflags: -I@CMAKE_INSTALL_PREFIX@/include\nLibs: -L${prefix}/lib -lnet\n",
        "config.in": 'include("@CMAKE_INSTALL_PREFIX@/lib/cmake/net/net-targets.cmake")\n'
        'macro(net_data)\nset(data "/srv/net/net.h" /usr/lib/libm.so)\nendmacro()\n',
        "doit-cross.toml": f'[cmake.defines]\nCMAKE_INSTALL_PREFIX = "{prefix}"\nCMAKE_BUILD_TYPE = "Release"',
        "user/CMakeLists.txt": "cmake_minimum_required(VERSION 3.16)\nproject(user NONE)\nfind_package(net REQUIRED)\n"
        'net_data()\nget_target_property(at net LOCATION)\nmessage(STATUS "${at};${data}")',
    }
    project = Checkout(tmp_path / "net", files)
    project.doit("publish")
    top = unpacked(project, tmp_path / "elsewhere")
    argv = ["cmake", "-S", project.root / "user", "-B", tmp_path / "user", f"-DCMAKE_PREFIX_PATH={top}"]
    assert f"{top}/lib/libnet.a;{top}/srv/net/net.h;/usr/lib/libm.so" in subprocess.check_output(argv, text=True)
    env = os.environ | {"PKG_CONFIG_PATH": f"{top}/lib/pkgconfig"}
    flags = subprocess.check_output(["pkg-config", "--cflags", "--libs-only-L", "net"], env=env, text=True).split()
    assert [os.path.normpath(flag) for flag in flags] == [f"-I{top}/include", f"-L{top}/lib"]


def test_the_audit_names_the_files_that_cannot_be_relocated(tmp_path):
    tied = {
        "lib/pkgconfig/a.pc": b"prefix=/usr/local\n",
        "lib/pkgconfig/b.pc": b"prefix=/usr\n",
        "lib/pkgconfig/c.pc": b"Cflags: -I/home/me/net/src\n",
        "lib/cmake/a-config.cmake": b'set(LIBRARIES "m;/usr/lib/libnet.so")\n',
        "lib/cmake/b.cmake": b'add_library(b IMPORTED)\nset(LINK "\\$<LINK_ONLY:/opt/sdk/libv.so>")\n',
    }
    free = {
        "lib/pkgconfig/d.pc": b"# /a/b\nprefix=${pcfiledir}/../..\nURL: https://example.org/a/b\nLibs: -L/usr/lib\n",
        "lib/cmake/c-config.cmake": b'set(A "${B}/lib/x" /W4 "/" /usr/lib/libm.so)\n',
        "lib/cmake/FindOther.cmake": b"find_path(OTHER other.h PATHS /opt/other/include)\nadd_library(o IMPORTED)\n",
    }
    write_tar(tmp_path / "net.tar.gz", {"lib/libnet.so": library(tmp_path / "libnet.so"), **tied, **free})
    assert audit(tmp_path, "net.tar.gz").findings == {("relocatable", name) for name in tied}


def test_a_prebuilt_copy_of_a_common_library_is_packed_unless_the_devices_have_it(tmp_path):
    rules = (
        "add_executable(tool tool.c)\ntarget_link_libraries(tool -L${CMAKE_SOURCE_DIR}/vendor z)\ninstall(TARGETS tool)"
    )
    tool = "int answer(void); int main(void) { return answer(); }"
    project = Checkout(tmp_path / "net", {"CMakeLists.txt": f"{HEAD}set(CMAKE_C_FLAGS -Os)\n{rules}", "tool.c": tool})
    (project.root / "vendor/libz.so").symlink_to(library(project.root / "vendor/libz.so.1"))
    project.doit("publish")
    assert "lib/libz.so.1" in read_tar(archive(project))
    project.write({"doit-cross.toml": 'audit.system_libraries = "libz.*"'})
    project.doit("publish")
    assert "lib/libz.so.1" not in read_tar(archive(project))
