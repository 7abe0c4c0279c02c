"""The JNI plugin. The example's tests cover the stand-in AAR, and a JVM's call."""

import hashlib
import json
import zipfile
from pathlib import Path
from xml.etree import ElementTree

import pytest

from doit_cross.api import Target
from doit_cross_plugins.jni import Jni
from doit_cross_plugins.jni.aar import valid_namespace
from support.cli import Checkout, need
from support.releases import CALLER, library

PROJECT = {
    "CMakeLists.txt": """
        cmake_minimum_required(VERSION 3.18)
        project(adder VERSION 2.1 LANGUAGES CXX)
        add_library(adder SHARED adder.cc)
    """,
    "adder.cc": 'extern "C" int Java_org_demo_Adder_add(void*, void*, int a, int b) { return a + b; }',
    "include/adder.h": "",
    "java/org/demo/Adder.java": """
        package org.demo;
        public class Adder {
          static native int add(int a, int b);
          public static void main(String[] args) {
            System.loadLibrary("adder");
            System.exit(add(2, 3) == 5 ? 0 : 1);
          }
        }
    """,
    "doit-cross.toml": """
        [plugins.jni]
        sources = "java"
        libraries = "adder"
        group = "org.demo"
        prefab = { adder = "include" }
        check = "org.demo.Adder"
    """,
}


@pytest.fixture
def checkout(tmp_path):
    need("javac", "java")
    return Checkout(tmp_path / "a földer", PROJECT)


def test_an_android_aar_has_each_abi_its_runtime_prefab_and_a_maven_layout(checkout, ndk):
    checkout.write({"doit-cross.local.toml": f'[android]\nndk = "{ndk}"\nstl = "c++_shared"\napi_level = 26'})
    outcome = checkout.doit("mobile_publish", "--arm_os=android", "--arm_abi=armv8,armv7", "--with=opencl")
    assert "stand-in" not in outcome.output and "[jni] not checked" not in outcome.output
    with zipfile.ZipFile(checkout.root / "dist/adder-2.1.aar") as aar:
        abis, libraries = ("arm64-v8a", "armeabi-v7a"), ("libadder.so", "libc++_shared.so")
        packed = {name for name in aar.namelist() if name.startswith("jni/") and not name.endswith("/")}
        assert packed == {f"jni/{abi}/{library}" for abi in abis for library in libraries}
        facts = json.loads(aar.read("prefab/modules/adder/libs/android.arm64-v8a/abi.json"))
        assert facts == {"abi": "arm64-v8a", "api": 26, "ndk": 27, "stl": "c++_shared", "static": False}
        manifest = ElementTree.fromstring(aar.read("AndroidManifest.xml"))
    assert manifest.get("package") == "org.demo.adder"
    assert list(manifest.find("uses-sdk").attrib.values()) == ["26"]
    assert "libOpenCL.so" in manifest.find("application/uses-native-library").attrib.values()
    release = checkout.root / "dist/maven/org/demo/adder/2.1"
    assert [node.text for node in ElementTree.parse(release / "adder-2.1.pom").getroot()][1:] == [
        "org.demo", "adder", "2.1", "aar",
    ]  # fmt: skip
    digest = hashlib.sha1((release / "adder-2.1.aar").read_bytes()).hexdigest()
    assert (release / "adder-2.1.aar.sha1").read_text() == digest


def test_an_aar_gets_the_projects_own_libz_and_needs_a_waiver_for_it(checkout, ndk):
    checkout.edit(
        "CMakeLists.txt", "adder.cc)", "adder.cc)\nadd_library(z SHARED z.cc)\ntarget_link_libraries(adder z)"
    )
    config = f'[android]\nndk = "{ndk}"\n'
    checkout.write({"z.cc": "int deflate;", "doit-cross.local.toml": config})
    words = ("mobile_publish", "--arm_os=android", "--arm_abi=armv8", "--define=CMAKE_BUILD_TYPE=Release")
    assert "libz.so: [soname] Android has a libz.so too" in checkout.doit(*words, code=1).output
    waiver = '[[audit.waive]]\nrule = "soname"\nfile = "libz.so"\nreason = "known"'
    checkout.write({"doit-cross.local.toml": config + waiver})
    checkout.doit(*words)
    with zipfile.ZipFile(checkout.root / "dist/adder-2.1.aar") as aar:
        assert "jni/arm64-v8a/libz.so" in aar.namelist()


def test_an_aar_with_qnn_declares_the_vendors_library_and_leaves_it_out(checkout, ndk):
    sdk = checkout.root / "sdk/lib/aarch64-android"
    driver = library(sdk / "libcdsprpc.so")
    for name in ("libQnnHtp.so", "libQnnSystem.so", "libQnnHtpV73Stub.so"):
        library(sdk / name, CALLER, driver)
    local = f'[android]\nndk = "{ndk}"\n[plugins.jni]\ngroup = "io.my-org"\n[plugins.npu]\nlayout = "qnn"\nsdk = "sdk"'
    files = ("sdk/include/QNN/QnnInterface.h", "sdk/lib/hexagon-v73/unsigned/libQnnHtpV73Skel.so")
    checkout.write({"doit-cross.local.toml": local, **dict.fromkeys(files, "")})
    checkout.doit("mobile_publish", "--arm_os=android", "--with=npu")
    with zipfile.ZipFile(checkout.root / "dist/adder-2.1.aar") as aar:
        assert "jni/arm64-v8a/libQnnHtpV73Stub.so" in aar.namelist()
        assert "jni/arm64-v8a/libcdsprpc.so" not in aar.namelist()
        manifest = ElementTree.fromstring(aar.read("AndroidManifest.xml"))
    assert manifest.get("package") == "io.my_org.adder"
    assert [list(each.attrib.values()) for each in manifest.find("application")] == [["libcdsprpc.so", "false"]]


@pytest.mark.parametrize(
    ("name", "valid"), [("a.b-c", "a.b_c"), ("com.3m._x", "com.x3m.x_x"), ("io.native.größe", "io.native_.gr__e")]
)
def test_a_default_namespace_is_made_valid_and_a_chosen_one_must_be(name, valid):
    assert Jni(namespace=valid).namespace == valid_namespace(name)
    with pytest.raises(ValueError, match="namespace must be a Java package"):
        Jni(namespace=name)


def test_the_hosts_system_is_not_taken_to_be_linux(monkeypatch):
    monkeypatch.setattr("platform.system", lambda: "Darwin")
    host = Target("host", **dict.fromkeys(("root", "source", "build", "dist"), Path()))
    assert Jni().plan(host, Path("/jdk")).defines["JAVA_INCLUDE_PATH2"] == "/jdk/include/darwin"


def test_nothing_ships_with_a_native_method_that_is_missing_or_wrong(checkout):
    words = ("mobile_publish", "--arm_os=host")
    checkout.edit("java/org/demo/Adder.java", "static native", "static native void later(); static native")
    findings = checkout.doit(*words, code=1).summary["findings"]
    assert [(finding["rule"], "org.demo.Adder.later" in finding["message"]) for finding in findings] == [("jni", True)]

    checkout.write({"doit-cross.local.toml": '[audit]\nregistered = "org.demo.Adder.later"'})
    checkout.edit("adder.cc", "a + b", "a - b")
    assert "java exited with 1" in checkout.doit(*words, code=1).output
    assert not list(checkout.root.glob("dist/**/*.jar"))

    checkout.edit("adder.cc", "a - b", "a + b")
    checkout.doit(*words)
    assert (checkout.root / "dist/maven/org/demo/adder/2.1/adder-2.1.jar").is_file()


def test_a_project_may_make_its_own_jar_with_cmakes_modules(checkout):
    cmake = """
        cmake_minimum_required(VERSION 3.24)
        project(adder VERSION 2.1 LANGUAGES CXX)
        find_package(Java REQUIRED COMPONENTS Development)
        find_package(JNI REQUIRED OPTIONAL_COMPONENTS JVM)
        include(UseJava)
        add_jar(own java/org/demo/Adder.java OUTPUT_DIR "${CMAKE_BINARY_DIR}/out")
        add_library(adder SHARED adder.cc)
        target_link_libraries(adder JNI::JNI)
    """
    section = '[plugins.jni]\njar = "out/own.jar"\nlibraries = "./libadder.so"\ncheck = "org.demo.Adder"'
    checkout.write({"CMakeLists.txt": cmake, "doit-cross.toml": section})
    checkout.doit("mobile_publish", "--arm_os=host")
    assert "org/demo/Adder.class" in zipfile.ZipFile(checkout.root / "dist/adder-2.1.jar").namelist()


def test_what_cannot_be_packed_is_refused(checkout, tmp_path):
    assert "both be packed for armeabi-v7a" in checkout.doit("mobile_publish", "--arm_abi=armv7,armv7hf", code=3).output
    no_jdk = {"JAVA_HOME": str(tmp_path)}
    assert "is not a JDK" in checkout.doit("mobile_publish", env=no_jdk, code=2).output
    checkout.doit("mobile_publish", "--dry-run", env=no_jdk)


def test_an_apps_shrinker_keeps_what_native_code_looks_up(checkout, ndk):
    def kept():
        checkout.doit("mobile_publish", "--arm_os=android")
        with zipfile.ZipFile(checkout.root / "dist/adder-2.1.aar") as aar:
            return aar.read("proguard.txt").decode()

    local = f'android.ndk = "{ndk}"\n'
    checkout.edit("adder.cc", "extern", 'const char* thrown = "org/demo/Overflow"; extern')
    checkout.write(
        {"java/org/demo/Overflow.java": "package org.demo; class Overflow {}", "doit-cross.local.toml": local}
    )
    assert "-keep class org.demo.Overflow { *; }" in kept()
    checkout.write(
        {"doit-cross.local.toml": local + 'plugins.jni.proguard = "own.pro"', "own.pro": "-keep class org.*"}
    )
    assert "looks up org.demo.Overflow" in checkout.doit("mobile_publish", "--arm_os=android", code=1).output
    checkout.write({"own.pro": "-keep class org.demo.O*"})
    assert kept().strip().splitlines()[1:] == ["-keep class org.demo.O*"]


def test_each_abi_gets_what_it_generated_among_the_sources(checkout, ndk):
    lines = """
        set(LIBRARY_OUTPUT_PATH ${CMAKE_SOURCE_DIR}/out)
        file(WRITE ${CMAKE_SOURCE_DIR}/include/abi.h ${ANDROID_ABI})
        add_library"""
    checkout.edit("CMakeLists.txt", "add_library", lines)
    checkout.write({"doit-cross.local.toml": f'android.ndk = "{ndk}"'})
    words = ("mobile_publish", "--arm_os=android", "--arm_abi=armv8,armv7")
    checkout.doit(*words)  # the audit would refuse a library in another ABI's folder
    with zipfile.ZipFile(checkout.root / "dist/adder-2.1.aar") as aar:
        assert aar.read("prefab/modules/adder/include/abi.h") == b"arm64-v8a"
        assert aar.read("prefab/modules/adder/libs/android.armeabi-v7a/include/abi.h") == b"armeabi-v7a"
    assert checkout.doit(*words).ran == set()
    checkout.edit("CMakeLists.txt", "abi.h ${ANDROID_ABI})", "abi.h arm64-v8a)")
    assert "java:packages" in checkout.doit(*words).ran
