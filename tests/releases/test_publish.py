"""`doit publish`, on real cross builds."""

import hashlib
import json
import re
import shutil
import subprocess
import tarfile

import pytest

from support.cli import Checkout, need
from support.ndk import make_ndk
from support.releases import CALLER, PROJECT, audit, library, read_tar, readelf

TASK = "publish:armlinux.armv8.gcc"
STEM = "net-1.2.3-armlinux.armv8.gcc"
HEAD = "cmake_minimum_required(VERSION 3.16)\nproject(net VERSION 1.2.3 LANGUAGES C)\n"


@pytest.fixture(autouse=True, scope="module")
def tools():
    need("cmake", "ninja", "git", "aarch64-linux-gnu-gcc", "qemu-aarch64")


def dist(project):
    folder = project.root / "dist"
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("[!.]*") if path.is_file()}


def packed(project, stem=STEM):
    return read_tar(project.root / f"dist/{stem}.tar.gz")


def git(folder, *words):
    return subprocess.run(["git", *words], cwd=folder, check=True, capture_output=True, text=True).stdout.strip()


def output_of(program, libraries):
    argv = ["qemu-aarch64", "-L", "/usr/aarch64-linux-gnu", "-E", f"LD_LIBRARY_PATH={libraries}", program]
    return subprocess.run(argv, check=True, capture_output=True, text=True).stdout


@pytest.fixture(scope="module")
def published(tmp_path_factory):
    """For looking only."""
    digest = hashlib.sha256(b"weights").hexdigest()
    settings = f'[fetch.model]\nurl = "file://model.bin"\nsha256 = "{digest}"\ndest = "build/model"'
    files = {**PROJECT, "model.bin": b"weights", "doit-cross.toml": settings}
    project = Checkout(tmp_path_factory.mktemp("published") / "net", files)
    for words in (["init"], ["add", "."], ["commit", "-m", "first"]):
        git(project.root, *words)
    return project, project.doit("publish")


def test_the_archive_is_stripped_and_runs(published, tmp_path):
    project, _ = published
    with tarfile.open(project.root / f"dist/{STEM}.tar.gz") as archive:
        archive.extractall(tmp_path, filter="data")
    top = tmp_path / STEM
    assert output_of(top / "bin/tool", top / "lib") == "first edition\n"
    assert (top / "lib/libnet.so.1").is_symlink()
    assert (top / "include/net.h").is_file()
    assert not re.search(r"\.debug_|\.symtab", readelf("-S", top / "bin/tool", top / "lib/libnet.so"))
    assert "greeting" in readelf("-s", top / "lib/libnet_static.a")
    assert ".debug_" not in readelf("-S", top / "lib/libnet_static.a")
    assert ".debug_" in readelf("-S", project.root / "build/armlinux.armv8.gcc-release/libnet.so")
    assert audit(project.root, "dist").code == 0


def test_symbols_are_kept_by_build_id(published, tmp_path):
    project, _ = published
    (tmp_path / "shipped").write_bytes(packed(project)["lib/libnet.so.1.2.3"])
    build_id = re.search(r"Build ID: (\w+)", readelf("-n", tmp_path / "shipped"))[1]
    symbols = read_tar(project.root / f"dist/symbols/{STEM}.symbols.tar.gz")
    (tmp_path / "debug").write_bytes(symbols[f"{build_id[:2]}/{build_id[2:]}.debug"])
    assert "net.c" in readelf("--debug-dump=line", tmp_path / "debug")


def test_the_manifest_and_checksums_are_true(published):
    project, outcome = published
    files, contents = dist(project), packed(project)
    manifest = json.loads(files[f"{STEM}.manifest.json"])
    assert (manifest["format"], manifest["name"], manifest["version"]) == (1, "net", "1.2.3")
    assert manifest["source"] == {"revision": git(project.root, "rev-parse", "HEAD"), "dirty": False}
    assert manifest["variants"][0]["toolchain"].startswith("GNU ")
    assert manifest["third_party"]["model"]["sha256"] == hashlib.sha256(b"weights").hexdigest()
    assert json.loads(contents.pop("manifest.json")) == manifest | {"packages": []}
    assert [each["file"] for each in manifest["files"]] == sorted(contents)
    for each in (*manifest["files"], *manifest["packages"]):
        content = (contents | files)[each["file"]]
        if "link" in each:
            assert each["link"] == content
        else:
            assert (each["size"], each["sha256"]) == (len(content), hashlib.sha256(content).hexdigest())
    subprocess.run(["sha256sum", "--check", "--strict", f"{STEM}.sha256"], cwd=project.root / "dist", check=True)
    assert outcome.summary["packages"][0]["file"] == f"dist/{STEM}.tar.gz"
    assert "dist" not in git(project.root, "status", "--short")


def test_the_second_time_is_fresh_and_still_names_its_packages(published):
    project, first = published
    second = project.doit("publish")
    assert second.ran == set()
    assert [second.summary[key] for key in ("packages", "unchecked")] == [
        first.summary[key] for key in ("packages", "unchecked")
    ]


def test_another_folder_time_and_umask_give_the_same_bytes(published, tmp_path):
    git(tmp_path, "clone", published[0].root, "a much longer name/net")
    other = Checkout(tmp_path / "a much longer name/net")
    (other.root / "include/net.h").chmod(0o600)
    other.doit("publish", "-n", "2", "-P", "process", env={"TZ": "Asia/Tokyo"})
    assert dist(other) == dist(published[0])


def test_a_vendored_library_is_said_to_tie_the_bytes_and_the_remedy_frees_them(tmp_path):
    rules = """
        cmake_minimum_required(VERSION 3.16)
        project(app C)
        add_library(app SHARED app.c)
        target_link_libraries(app ${CMAKE_SOURCE_DIR}/vendor/libvendor.so)
        install(TARGETS app)
        install(FILES vendor/libvendor.so DESTINATION lib)
    """
    one, other = (Checkout(tmp_path / name, {"CMakeLists.txt": rules, "app.c": CALLER}) for name in ("a", "longer"))
    remedy = "--define=CMAKE_BUILD_WITH_INSTALL_RPATH=ON"
    for project in (one, other):
        library(project.root / "vendor/libvendor.so")
    assert remedy in one.doit("publish").output
    assert not any(remedy in project.doit("publish", remedy).output for project in (one, other))
    assert dist(one) == dist(other)


def test_no_change_leaves_stale_bytes(tmp_path):
    project = Checkout(tmp_path / "net", PROJECT | {"include/old.h": ""})
    project.doit("publish")

    project.edit("net.c", "first", "later", keep_mtime=True)
    (project.root / "include/old.h").unlink()
    project.doit("publish")
    assert b"later edition" in packed(project)["lib/libnet.so.1.2.3"]
    assert b"later edition" in packed(project)["lib/libnet_static.a"]
    assert "include/old.h" not in packed(project)

    project.edit("include/net.h", "void", "VOID", keep_mtime=True)
    assert "include/net.h changed" in project.doit("why", "publish").output
    assert project.doit("publish").ran == {TASK}
    assert b"VOID" in packed(project)["include/net.h"]

    whole = dist(project)
    (project.root / f"dist/{STEM}.tar.gz").write_bytes(b"cut")
    assert project.doit("publish").ran == {TASK}
    assert dist(project) == whole
    assert TASK in project.doit("-a", TASK).ran

    project.write(
        {"doit-cross.toml": '[publish]\nversion = "2.0"\nexclude = ["*.a", "lib/cmake"]', "dist/mine.txt": ""}
    )
    project.doit("publish")
    assert not [name for name in dist(project) if "1.2.3" in name]
    assert not [name for name in packed(project, "net-2.0-armlinux.armv8.gcc") if name.endswith((".a", ".cmake"))]
    project.doit("clean", TASK)
    assert list(dist(project)) == ["mine.txt"]


def test_nothing_that_failed_its_audit_is_in_dist(tmp_path):
    rules = HEAD + "add_library(net SHARED net.c)\ninstall(TARGETS net)\n"
    project = Checkout(tmp_path / "net", PROJECT | {"CMakeLists.txt": rules})
    project.doit("publish")
    project.write({"CMakeLists.txt": rules + "target_link_options(net PRIVATE -Wl,-z,execstack)"})
    shutil.rmtree(project.root / ".doit-cross/receipts")
    for _ in range(2):
        failed = project.doit("publish", code=1)
        assert [(each["rule"], each["file"]) for each in failed.summary["findings"]] == [
            ("exec-stack", f"{STEM}/lib/libnet.so")
        ]
        assert (dist(project), failed.summary["packages"]) == ({}, [])
    project.write(
        {"doit-cross.toml": '[audit]\nwaive = [{ rule = "exec-stack", file = "lib/libnet.so", reason = "JIT" }]'}
    )
    project.doit("publish")
    assert json.loads(dist(project)[f"{STEM}.manifest.json"])["waived"][0]["reason"] == "JIT"
    project.write({"doit-cross.toml": ""})
    project.doit("publish", code=1)
    assert dist(project) == {}


def test_install_rules_that_may_do_anything(tmp_path):
    outside = tmp_path / "outside"
    rules = f"""
        cmake_minimum_required(VERSION 3.16)
        project(net VERSION 1.2.3 LANGUAGES NONE)
        set(notes "\\$ENV{{DESTDIR}}${{CMAKE_INSTALL_PREFIX}}/notes")
        install(CODE "configure_file(${{CMAKE_SOURCE_DIR}}/notes.txt ${{notes}} COPYONLY)")
        install(DIRECTORY ./ DESTINATION headers FILES_MATCHING PATTERN *.h)
        install(FILES notes.txt DESTINATION {outside})
    """
    project = Checkout(tmp_path / "net", {"CMakeLists.txt": rules, "notes.txt": "old", "a.h": ""})
    project.doit("publish")
    assert project.doit("publish").ran == set()
    project.edit("notes.txt", "old", "new", keep_mtime=True)
    project.doit("publish")
    assert packed(project)["notes"] == b"new"
    assert set(packed(project)) == {"notes", "headers/a.h", "manifest.json", f"{str(outside)[1:]}/notes.txt"}
    assert not outside.exists()


def test_an_edit_in_mid_publish_is_packed_the_next_time(tmp_path):
    rules = HEAD.replace("LANGUAGES C", "LANGUAGES NONE") + "install(FILES libx.so notes DESTINATION .)"
    objcopy = f'#!/bin/sh\necho new > {tmp_path}/net/notes\nexec aarch64-linux-gnu-objcopy "$@"'
    files = {"CMakeLists.txt": rules, "notes": "old\n", "libx.so": library(tmp_path / "libx.so").read_bytes()}
    settings = '[cmake.defines]\nCMAKE_OBJCOPY = "{root}/editing-objcopy"'
    project = Checkout(tmp_path / "net", files | {"editing-objcopy": objcopy, "doit-cross.toml": settings})
    (project.root / "editing-objcopy").chmod(0o755)
    for notes in (b"old\n", b"new\n"):
        project.doit("publish")
        assert packed(project)["notes"] == notes


def test_a_target_that_fills_a_folder_and_never_deletes(tmp_path):
    rules = """
        add_library(net SHARED net.c)
        target_link_options(net PRIVATE -Wl,--build-id=none -Wl,-rpath,${CMAKE_BINARY_DIR}/deps)
        add_custom_target(bundle COMMAND mkdir -p out COMMAND cp -r $<TARGET_FILE:net> ${CMAKE_SOURCE_DIR}/include out)
    """
    settings = '[publish]\ntargets = "bundle"\nfolder = "{build}/out"\nrefill = true'
    files = {"CMakeLists.txt": HEAD + rules, "include/old.h": "", "doit-cross.toml": settings}
    project = Checkout(tmp_path / "net", PROJECT | files)
    assert "libnet.so has no build id" in project.doit("publish").output
    assert project.doit("publish").statuses[TASK] == "fresh"
    project.edit("net.c", "first", "later")
    (project.root / "include/old.h").unlink()
    project.doit("publish")
    assert set(packed(project)) == {"libnet.so", "include/net.h", "manifest.json"}
    assert b"later edition" in packed(project)["libnet.so"]
    assert bytes(project.root) not in packed(project)["libnet.so"]
    project.edit("doit-cross.toml", "{build}/out", "include")
    assert "may hold your files" in project.doit("publish", code=3).output
    assert (project.root / "include/net.h").exists()


def test_a_project_with_no_install_rule(tmp_path):
    rules = "add_library(net SHARED net.c)\nadd_executable(tool tool.c)\ntarget_link_libraries(tool net)"
    project = Checkout(tmp_path / "net", PROJECT | {"CMakeLists.txt": HEAD + rules})
    assert "publish.files" in project.doit("publish", code=3).output
    project.write({"doit-cross.toml": '[publish.files]\nbin = "{build}/tool"'})
    assert project.doit("publish", code=1).summary["findings"][0]["rule"] == "needed"
    project.write({"doit-cross.toml": '[publish.files]\nbin = ["{build}/tool", "{build}/*.so"]\n"." = "include"'})
    project.doit("publish")
    assert set(packed(project)) == {"bin/tool", "bin/libnet.so", "include/net.h", "manifest.json"}
    shutil.rmtree(project.root / "include")
    assert "nothing matches include" in project.doit("publish", code=3).output


def test_what_stripping_would_harm_is_shipped_as_it_is(tmp_path):
    names = ("libsigned.so", "libmodel.so", "libplain.so")
    files = {f"prebuilt/{name}": library(tmp_path / name).read_bytes() for name in names}
    files["prebuilt/libmodel.so"] += b"weights"
    settings = '[publish]\nfolder = "prebuilt"\nunstripped = "libsigned.so"'
    rules = HEAD.replace("LANGUAGES C", "LANGUAGES NONE")
    project = Checkout(tmp_path / "net", files | {"CMakeLists.txt": rules, "doit-cross.toml": settings})
    assert "libmodel.so is not stripped" in project.doit("publish").output
    assert [packed(project)[name] == files[f"prebuilt/{name}"] for name in names] == [True, True, False]


def test_android_gets_its_cxx_runtime(tmp_path):
    rules = HEAD.replace("LANGUAGES C", "LANGUAGES CXX") + "add_library(net SHARED net.cc)\ninstall(TARGETS net)"
    files = {
        "CMakeLists.txt": rules,
        "net.cc": "int f() { return 1; }",
        "doit-cross.toml": '[android]\nstl = "c++_shared"',
    }
    project = Checkout(tmp_path / "net", files, env={"ANDROID_NDK_HOME": str(make_ndk(tmp_path / "ndk"))})
    project.doit("publish", "--arm_os=android", "--arm_lang=clang")
    contents = packed(project, "net-1.2.3-android.armv8.clang")
    assert set(contents) == {"lib/libnet.so", "lib/libc++_shared.so", "manifest.json"}
    assert b".debug_info" not in contents["lib/libc++_shared.so"]
    variant = json.loads(contents["manifest.json"])["variants"][0]
    assert (variant["toolchain"], variant["api_level"], variant["stl"]) == ("NDK 27.1.12297006", 24, "c++_shared")


def test_a_dry_run_writes_nothing(tmp_path):
    project = Checkout(tmp_path / "net")
    step = project.doit("publish", "upload", "--dry-run").steps[TASK]
    assert step["commands"] == [["cmake", "--install", "build/armlinux.armv8.gcc"]]
    assert not any((project.root / name).exists() for name in ("dist", "build", ".doit-cross"))


def test_a_program_that_looks_only_beside_itself_gets_its_runtime_there(tmp_path):
    lists = HEAD + "add_executable(tool tool.c)\ntarget_link_options(tool PRIVATE -fopenmp)\n"
    source = "int omp_get_max_threads(void);\nint main(void) { return !omp_get_max_threads(); }\n"
    toml = '[cmake]\nlink_flags = ["-Wl,-rpath,$ORIGIN"]\n[publish.files]\nbin = ["{build}/tool"]\n'
    project = Checkout(tmp_path / "p", {"CMakeLists.txt": lists, "tool.c": source, "doit-cross.toml": toml})
    project.doit("publish")
    assert [name for name in packed(project) if name.endswith("bin/libgomp.so.1")]
