"""What the example ships."""

import io
import json
import subprocess
import sys
import tarfile
import zipfile

from elftools.elf.elffile import ELFFile

from support.cli import need

AAR = "tinynet-glibc-stand-in-1.0.0.aar"
MACHINES = {"arm64-v8a": "EM_AARCH64", "armeabi-v7a": "EM_ARM"}


def machine(archive, name):
    return ELFFile(io.BytesIO(archive.read(name)))["e_machine"]


def test_publish_packs_the_library_headers_and_model(clone):
    clone.passes_and_stays_fresh("publish")
    names = []
    for path in (clone.root / "dist").glob("*.tar.gz"):
        with tarfile.open(path) as archive:
            names += archive.getnames()
    for ending in ("lib/libtinynet.so", "include/tinynet/tinynet.h", "share/tinynet/digits.tinynet"):
        assert any(name.endswith(ending) for name in names)


def test_the_consumer_builds_against_the_package(clone):
    assert clone.passes_and_stays_fresh("test_package").verdicts == {"classify": "passed"}


def test_mobile_publish_packs_a_stand_in_and_a_jvm_calls_the_library(clone):
    need("javac", "arm-linux-gnueabi-g++")
    outcome = clone.passes_and_stays_fresh("mobile_publish")
    assert f"{AAR} is a stand-in" in outcome.output
    assert "Java read 20 digits" in (clone.root / outcome.steps["java:packages"]["log"]).read_text()
    dist = clone.root / "dist"
    with zipfile.ZipFile(dist / AAR) as aar:
        assert "org/tinynet/Model.class" in zipfile.ZipFile(io.BytesIO(aar.read("classes.jar"))).namelist()
        assert "prefab/modules/tinynet/include/tinynet/tinynet.h" in aar.namelist()
        for abi, wanted in MACHINES.items():
            assert {machine(aar, f"jni/{abi}/lib{name}.so") for name in ("tinynet", "tinynet_jni")} == {wanted}
            assert json.loads(aar.read(f"prefab/modules/tinynet/libs/android.{abi}/abi.json"))["abi"] == abi
    assert (dist / "maven/org/tinynet/tinynet-glibc-stand-in/1.0.0" / AAR).read_bytes() == (dist / AAR).read_bytes()


def test_plugins_combine_in_one_package(clone):
    clone.doit("mobile_publish", "--with=npu,opencl", "--arm_os=armlinux", "--arm_abi=armv8")
    with zipfile.ZipFile(clone.root / "dist" / AAR) as aar:
        assert {"jni/arm64-v8a/libsoftnpu.so", "assets/kernels/matmul.cl"} <= set(aar.namelist())
        assert b"TINYNET_KERNELS" in aar.read("jni/arm64-v8a/libtinynet.so")


def test_build_wheel_makes_a_wheel_that_imports_and_one_for_aarch64(clone, tmp_path):
    outcome = clone.passes_and_stays_fresh("build_wheel")
    assert "Python read 20 digits" in (clone.root / outcome.steps["wheel:host.wheel"]["log"]).read_text()
    with zipfile.ZipFile(clone.root / "dist/tinynet-1.0.0-cp39-abi3-linux_aarch64.whl") as wheel:
        assert machine(wheel, "tinynet/_native.abi3.so") == "EM_AARCH64"
        assert b"Tag: cp39-abi3-linux_aarch64\n" in wheel.read("tinynet-1.0.0.dist-info/WHEEL")

    clone.doit("build_wheel", "--arm_os=host", f"--install_prefix={tmp_path}")
    (site,) = tmp_path.glob("lib/python3.*/site-packages")
    script = "import sys, tinynet; print(round(sum(tinynet.Model(sys.argv[1]).run([0] * 64)), 3))"
    model = clone.root / "examples/tinynet/models/digits.tinynet"
    assert subprocess.check_output([sys.executable, "-c", script, model], cwd=site, text=True) == "1.0\n"


def test_the_libraries_of_the_aar_and_the_wheels_load(clone):
    steps = clone.doit("mobile_publish", "build_wheel", "test_package").steps
    loads = {name.partition(":")[2]: step["reason"] for name, step in steps.items() if name.startswith("load_packages")}
    assert loads == {
        "host.jni": "2 files to load",
        "armlinux.armv8.gcc.jni": "3 files to load",
        "armlinux.armv7.gcc.jni": "3 files to load",
        "host.wheel": "1 file to load",
        "armlinux.armv8.gcc.wheel": "1 file to load",
    }
