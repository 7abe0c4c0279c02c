"""The example on the stand-in NPU and on PoCL."""

import shutil

from support.devices import adb_server, phone, start_phone  # noqa: F401
from support.ndk import make_ndk
from support.releases import readelf

NPU = "armlinux.armv8.gcc.npu"
KERNEL = "examples/tinynet/opencl/kernels/matmul.cl"
HIDDEN_RUNTIME = '[plugins.npu.env]\nSOFTNPU_DSP_PATH = "/nowhere"'


def log_of(clone, outcome, name="test_model"):
    return (clone.root / outcome.tests[name]["log"]).read_text()


def test_test_npu_computes_on_the_stand_in(clone):
    outcome = clone.passes_and_stays_fresh("test_npu")
    assert set(outcome.verdicts.values()) == {"passed"}
    assert "stand-in" in outcome.tests["test_model"]["backend"]


def test_it_is_the_stand_in_that_computes(clone):
    with clone.edited("examples/tinynet/npu/stand_in_sdk/runtime.c", "c[cell] +=", "c[cell] -="):
        outcome = clone.doit("test_npu", "--test_name=test_model", code=1)
    assert "check failed" in log_of(clone, outcome)


def test_a_hidden_npu_runtime_fails_though_the_numbers_are_right(clone):
    with clone.configured(HIDDEN_RUNTIME):
        outcome = clone.doit("test_npu", "--test_name=test_model", code=1)
    assert outcome.verdicts == {"test_model": "failed"}
    assert "read 20 digits\nbackend: cpu neon" in log_of(clone, outcome)


def test_an_sdk_without_its_runtime_stops_the_run_before_cmake(clone, tmp_path):
    clone.doit("cmake_npu")
    shutil.copytree(clone.root / "build/softnpu" / NPU, tmp_path / "sdk")
    (tmp_path / "sdk/dsp/libsoftnpu_runtime.so").unlink()
    with clone.configured(f'[plugins.npu]\nsdk = "{tmp_path}/sdk"'):
        outcome = clone.doit("test_npu", code=2)
    assert "libsoftnpu_runtime.so" in outcome.output
    assert outcome.statuses[f"cmake:{NPU}"] == "skipped"


def test_the_stand_in_computes_over_adb_and_is_pushed_once(clone, phone):  # noqa: F811
    words = ("test_npu", "--test_name=test_model", f"--device={phone.spec}")
    test = clone.doit(*words).tests["test_model"]
    assert (test["status"], test["device"]) == ("passed", phone.spec)
    assert "stand-in" in test["backend"]
    again = clone.doit(*words, "--rerun")
    assert again.tests_run == {"test_model"}
    assert sum(step["figures"].get("bytes_pushed", 0) for step in again.steps.values()) == 0


def test_the_stand_in_is_built_with_the_configured_ndk_for_android(clone, tmp_path):
    with clone.configured(f'[android]\nndk = "{make_ndk(tmp_path / "ndk")}"'):
        outcome = clone.doit("cmake_npu", "--arm_os=android", "--arm_abi=armv8,armv7")
    assert "gen_code:stand_in_sdk.android.armv7.clang.npu" in outcome.ran
    for abi, machine in (("armv8", "AArch64"), ("armv7", "ARM")):
        assert machine in readelf("-h", clone.root / f"build/softnpu/android.{abi}.clang.npu/lib/libsoftnpu.so")


def test_test_opencl_computes_on_the_hosts_driver(clone):
    outcome = clone.passes_and_stays_fresh("test_opencl")
    assert set(outcome.verdicts.values()) == {"passed"}
    assert outcome.tests["test_model"]["backend"].startswith("OpenCL")


def test_a_kernel_edit_reruns_the_tests_and_no_compile(clone):
    clone.doit("test_opencl")
    with clone.edited(KERNEL, "sum +=", "sum -="):
        outcome = clone.doit("test_opencl", code=1)
    assert not [task for task in outcome.ran if task.startswith(("cmake:", "ninja:"))]
    assert "check failed" in log_of(clone, outcome)


def test_a_kernel_that_does_not_compile_is_no_pass_on_the_cpu(clone):
    with clone.edited(KERNEL, "float sum", "flaot sum"):
        outcome = clone.doit("test_opencl", "--test_name=test_model", code=1)
    assert "backend: cpu" in log_of(clone, outcome)


def test_no_opencl_driver_is_no_pass(clone, tmp_path):
    outcome = clone.doit("test_opencl", env={"OCL_ICD_VENDORS": str(tmp_path)}, code=2)
    assert "an OpenCL driver" in outcome.output
    assert "passed" not in outcome.verdicts.values()
