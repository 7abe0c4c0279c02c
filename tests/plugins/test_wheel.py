"""The wheel plugin. The example's tests cover the stable ABI, and an import."""

import sys
import zipfile
from pathlib import Path

import pytest
from installer.sources import WheelFile

from doit_cross.api import Target
from doit_cross_plugins.wheel.python import HostPython, TargetPython
from support.cli import Checkout, need
from support.releases import readelf

CROSS = "armlinux.armv8.gcc.wheel"
WHEEL = "dist/demo-1.0-cp312-cp312-linux_aarch64.whl"
MODULE = "demo/_core.cpython-312-aarch64-linux-gnu.so"
# As large projects do it: the build is in the tree, and setup.py packs whatever it finds there.
IN_TREE = {
    "cmake/CMakeLists.txt": """
        cmake_minimum_required(VERSION 3.18)
        project(demo C)
        add_library(core MODULE core.c)
        target_include_directories(core PRIVATE ${HEADERS})
        set_target_properties(core PROPERTIES PREFIX "" OUTPUT_NAME _core.cpython-311-x86_64-linux-gnu
                              LIBRARY_OUTPUT_DIRECTORY demo)
    """,
    "cmake/core.c": "#include <Python.h>\nint PyInit__core(void) { return ONLY_THE_TARGET_HAS_THIS; }",
    "prefix/include/python3.12/Python.h": "#define ONLY_THE_TARGET_HAS_THIS 0",
    "demo/__init__.py": "def main(): pass",
    "demo/old.py": "",
    "setup.py": """
        from setuptools import setup
        setup(name="demo", version="1.0", packages=["demo"], package_data={"demo": ["*.so"]},
              entry_points={"console_scripts": ["demo = demo:main"]})
    """,
    "doit-cross.toml": """
        [cmake]
        source = "cmake"
        build_dir = "."
        [plugins.wheel]
        inputs = ["setup.py", "demo"]
        target_prefix = "prefix"
        target_version = "3.12"
        defines = { HEADERS = "{include}" }
    """,
}


@pytest.fixture
def checkout(tmp_path):
    need("aarch64-linux-gnu-gcc")
    return Checkout(tmp_path / "project", IN_TREE)


def test_a_projects_own_setup_py_gives_a_true_wheel_that_is_installed_and_kept_so(checkout):
    words = ("build_wheel", "--install_prefix=prefix")
    site = checkout.root / "prefix/lib/python3.12/site-packages"
    checkout.doit(*words)
    with WheelFile.open(checkout.root / WHEEL) as wheel:
        wheel.validate_record()
        assert wheel.read_dist_info("WHEEL").endswith("Root-Is-Purelib: false\nTag: cp312-cp312-linux_aarch64\n")
    assert "[libc.so.6]" in readelf("-d", site / MODULE)  # it calls nothing there, but auditwheel needs the name
    assert (checkout.root / "prefix/bin/demo").read_text().startswith(f"#!{checkout.root}/prefix/bin/python3.12\n")
    assert checkout.doit(*words).ran == set()

    (site / MODULE).unlink()
    assert checkout.doit(*words).ran == {"install_wheel:prefix"}
    assert (site / MODULE).is_file()

    (checkout.root / "demo/old.py").unlink()
    checkout.doit(*words)
    assert "demo/old.py" not in zipfile.ZipFile(checkout.root / WHEEL).namelist()
    assert not (site / "demo/old.py").exists()

    (site / "demo/__init__.py").write_text("# by hand")
    assert "demo/__init__.py is in the way" in checkout.doit(*words, code=2).output
    checkout.doit("clean", *words)
    assert (site / "demo/__init__.py").read_text() == "# by hand" and not (site / MODULE).exists()
    assert "demo/__init__.py is in the way" in checkout.doit(*words, code=2).output


@pytest.mark.parametrize(("system", "generator"), [("android", "Ninja"), ("armlinux", "Unix Makefiles")])
def test_a_module_finds_the_runtimes_in_another_folder(tmp_path, ndk, system, generator):
    files = {
        "CMakeLists.txt": """
            cmake_minimum_required(VERSION 3.18)
            project(demo C)
            add_library(engine SHARED engine.c)
            add_library(core MODULE core.c)
            target_link_libraries(core engine)
        """,
        "engine.c": "int run(void) { return 0; }",
        "core.c": "int run(void); int PyInit__core(void) { return run(); }",
        "python/demo/__init__.py": "",
        "python/setup.py": IN_TREE["setup.py"],
        "doit-cross.toml": f"""
            android.ndk = "{ndk}"
            cmake.generator = "{generator}"
            [plugins.wheel]
            project = "python"
            stable_abi = "3.9"
            files = {{ "demo/_core.so" = "core" }}
            runtimes = "demo.libs"
        """,
    }
    checkout = Checkout(tmp_path / "project", files)
    checkout.doit("build_wheel", f"--arm_os={system}")
    with zipfile.ZipFile(*checkout.root.glob("dist/*.whl")) as wheel:
        assert "demo.libs/libengine.so" in wheel.namelist()
        assert "[$ORIGIN:$ORIGIN/../demo.libs" in readelf("-d", wheel.extract("demo/_core.so", tmp_path))


def test_a_cmake_target_may_make_the_wheel_and_a_wrong_one_never_ships(checkout):
    checkout.write({"doit-cross.local.toml": '[plugins.wheel]\nmade = "made/*.whl"\ninputs = []'})
    assert "left no wheel" in checkout.doit("build_wheel", code=1).output

    pack = """
        add_custom_command(TARGET core POST_BUILD COMMAND ${CMAKE_COMMAND} -E make_directory made
          COMMAND ${CMAKE_COMMAND} -E tar cf made/demo-1.0-py3-none-any.whl --format=zip demo demo-1.0.dist-info)
    """
    info = {"demo-1.0.dist-info/WHEEL": "Wheel-Version: 1.0\nTag: py3-none-any\n"}
    checkout.write({"cmake/CMakeLists.txt": IN_TREE["cmake/CMakeLists.txt"] + pack, **info})
    checkout.doit("build_wheel")
    assert MODULE in zipfile.ZipFile(checkout.root / WHEEL).namelist()

    checkout.edit("doit-cross.local.toml", "inputs = []", 'inputs = []\ncontains = "demo/libengine.so"')
    assert "holds no demo/libengine.so" in checkout.doit("build_wheel", code=1).output
    checkout.edit("doit-cross.local.toml", 'contains = "demo/libengine.so"', "")
    made = checkout.root / "made/demo-1.0-py3-none-any.whl"
    checkout.edit("doit-cross.local.toml", "made/", "other/")
    (checkout.root / "other").mkdir()
    for extra, complaint in (({}, "holds no native code"), ({"demo/x.so": foreign(made)}, "is for EM_ARM")):
        with zipfile.ZipFile(checkout.root / "other" / made.name, "w") as wheel:
            for name, content in {**info, **extra}.items():
                wheel.writestr(name, content)
        assert complaint in checkout.doit("build_wheel", code=1).output


def foreign(wheel):
    with zipfile.ZipFile(wheel) as archive:
        binary = archive.read(next(name for name in archive.namelist() if name.endswith(".so")))
    return binary[:18] + b"\x28\0" + binary[20:]


def test_the_hosts_programs_are_kept_apart_from_the_targets_headers(checkout, tmp_path, defines):
    table = 'PYTHON = "{host_python}", PROTOC = "{protoc}", NUMPY = "{site_packages}/numpy"'
    checkout.write({"doit-cross.local.toml": f"[plugins.wheel]\ndefines = {{ {table} }}"})
    given = defines(checkout.doit("build_wheel", "--dry-run", env={"PATH": str(tmp_path)}), CROSS)
    assert (Path(given["PYTHON"]).parent, given["PROTOC"]) == (Path(sys.executable).parent, "<protoc>")
    assert given["HEADERS"] == f"{checkout.root}/prefix/include/python3.12"
    assert given["NUMPY"] == f"{checkout.root}/prefix/lib/python3.12/site-packages/numpy"


@pytest.mark.parametrize(
    ("section", "words", "complaint"),
    [
        ('target_version = "312"', (), "must be a version"),
        ('files = { "../x" = "core" }', (), "inside the project"),
        ("", ("--arm_abi=armv7,armv7hf",), "wheels of one name"),
        ("", ("--arm_abi=armv7,armv8", "--install_prefix=x"), "one prefix cannot hold"),
    ],
)
def test_what_cannot_work_is_refused(checkout, section, words, complaint):
    checkout.write({"doit-cross.local.toml": f'[cmake]\nbuild_dir = "{{variant}}"\n[plugins.wheel]\n{section}'})
    assert complaint in checkout.doit("build_wheel", *words, "--dry-run", code=3).output


def test_a_stable_abi_wheel_for_android_is_not_tagged_as_linux(checkout):
    section = '[cmake]\nbuild_dir = "{variant}"\n[plugins.wheel]\nstable_abi = "3.9"'
    checkout.write({"doit-cross.toml": section})
    outcome = checkout.doit("build_wheel", "--arm_os=android,armlinux", "--dry-run")  # equal tags would be refused
    assert {"wheel:android.armv8.clang.wheel", f"wheel:{CROSS}"} <= outcome.steps.keys()


@pytest.mark.parametrize(
    ("system", "abi", "version", "tag", "suffix"),
    [
        ("armlinux", "armv7hf", "3.11", "cp311-cp311-linux_armv7l", ".cpython-311-arm-linux-gnueabihf.so"),
        ("android", "armv8", "3.12", "cp312-cp312-linux_aarch64", ".so"),
        ("android", "armv8", "3.13", "cp313-cp313-android_24_arm64_v8a", ".cpython-313-aarch64-linux-android.so"),
        ("android", "armv7", "3.13", "cp313-cp313-android_24_armeabi_v7a", ".cpython-313-arm-linux-androideabi.so"),
        ("android", "x86", "3.14", "cp314-cp314-android_24_x86", ".cpython-314-i686-linux-android.so"),
    ],
)
def test_tags_and_suffixes(system, abi, version, tag, suffix):
    variant = Target(system, abi, api_level=24, **dict.fromkeys(("root", "source", "build", "dist"), Path()))
    host = HostPython(Path(), "3.11", "linux-x86_64", ".cpython-311-x86_64-linux-gnu.so", Path(), Path(), ())
    python = TargetPython(variant=variant, host=host, version=version, stable_abi="", platform="")
    assert (python.tag, python.extension_suffix) == (tag, suffix)
