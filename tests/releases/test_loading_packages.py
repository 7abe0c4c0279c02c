"""`doit test_package` with the AAR and the wheel of the same run."""

import pytest

from support.cli import Checkout, need
from support.devices import adb_server, phone, start_phone  # noqa: F401
from support.ndk import make_ndk

PROJECT = {
    "CMakeLists.txt": """
        cmake_minimum_required(VERSION 3.18)
        project(demo VERSION 1.0 LANGUAGES C)
        add_library(engine SHARED engine.c)
        add_library(bridge SHARED bridge.c)
        target_link_libraries(bridge engine)
        if(HEADERS)
          add_library(core MODULE core.c)
          target_link_libraries(core engine)
        endif()
    """,
    "engine.c": "int run(void) { return 0; }\n",
    "bridge.c": "int run(void); int Java_demo_Demo_run(void) { return run(); }\n",
    "core.c": """
        extern int run(void), PyModule_Create2(void), PyGILState_Ensure(void), _Py_NoneStruct;
        int *PyInit__core(void) { return run() + PyModule_Create2() ? 0 : &_Py_NoneStruct; }
        __attribute__((constructor)) static void start(void) { PyGILState_Ensure(); }
    """,
    "java/demo/Demo.java": "package demo; public class Demo { static native int run(); }",
    "include/engine.h": "",
    "python/demo/__init__.py": "",
    "python/setup.py": """
        from setuptools import setup
        setup(name="demo", version="1.0", packages=["demo"], package_data={"demo": ["*.so"]})
    """,
    "doit-cross.toml": """
        cmake.defines.CMAKE_BUILD_TYPE = "Release"
        upload = { to = "uploaded", allow_dirty = true }
        audit.waive = [
            { rule = "needed", file = "*", package = "*.aar" }, { rule = "unresolved", file = "*", package = "*.aar" },
        ]
        [plugins.jni]
        sources = "java"
        libraries = "bridge"
        prefab = { engine = "include" }
        [plugins.wheel]
        project = "python"
        stable_abi = "3.9"
        defines = { HEADERS = "{include}" }
        files = { "demo/_core.so" = "core" }
        runtimes = "demo.libs"
    """,
}
VERBS = ("mobile_publish", "build_wheel", "test_package")


@pytest.fixture
def project(tmp_path):
    need("cmake", "ninja", "javac", "aarch64-linux-gnu-gcc", "qemu-aarch64")
    return Checkout(tmp_path / "demo", PROJECT)


def loads(outcome):
    steps = (step for name, step in outcome.steps.items() if name.startswith("load_packages:"))
    return {step["task"].rpartition(".")[2]: step["error"] or step["reason"] for step in steps}


def test_what_passes_the_audit_and_cannot_load_is_not_uploaded(project):
    assert loads(project.doit(*VERBS)) == {"jni": "3 files to load", "wheel": "1 file to load"}
    assert project.doit(*VERBS).ran == set()
    assert "nothing to publish" in project.doit("test_package", code=3).output

    # It is named as Python's symbols are, and no Python has it.
    project.edit("core.c", "PyModule_Create2", "PyDemo_Helper")
    # The library is then only in prefab/, where an app that calls it from Java does not get it.
    project.edit("doit-cross.toml", "audit.waive", 'audit.system_libraries = ["libengine.so"]\naudit.waive')
    project.write({"doit-cross.local.toml": "[when.wheel.audit]\nsystem_libraries = []"})
    failed = project.doit(*VERBS, "upload", "--continue", code=1)
    assert "undefined symbol: PyDemo_Helper" in loads(failed)["wheel"]
    assert "libbridge.so on qemu: libengine.so: cannot open" in loads(failed)["jni"]
    assert "repeat: doit test_package build_wheel --arm_os=armlinux" in failed.output
    assert not (project.root / "uploaded").exists()

    project.write({"doit-cross.local.toml": 'jobs.ship.steps = [{ verbs = ["mobile_publish"], arm_abi = "armv7hf" }]'})
    project.edit("doit-cross.toml", "audit.waive", 'audit.max_size = { "*.aar" = "1 B" }\naudit.waive')
    repeat = project.doit("ship", code=1).steps["java:packages"]["repeat"]
    assert "ninja:armlinux.armv7hf.gcc.jni" in project.doit(*repeat.split()[1:], code=1).steps
    project.doit("clean", with_summary=False)
    assert not list(project.root.glob("build/*.wheel"))


def test_an_android_module_gets_pythons_symbols_through_the_library_that_it_names(project, phone, tmp_path):  # noqa: F811
    project.env["ANDROID_NDK_ROOT"] = str(make_ndk(tmp_path / "ndk"))
    words = ("build_wheel", "test_package", "--arm_os=android", f"--device={phone.spec}")
    outcome = project.doit(*words)
    assert loads(outcome) == {"wheel": "1 file to load"}
    chatter = r'extern int write(); write(2, "Check failed: it\n", 17); for (int i = 40; i--;) write(2, ".\n", 2);'
    project.edit("core.c", "PyGILState_Ensure(); }", chatter + " *(volatile int *)8 = 0; }")
    crashed = project.doit(*words, code=1)
    assert "SIGSEGV" in loads(crashed)["wheel"] and "constructors" in crashed.output
    assert "Check failed: it" in crashed.output
