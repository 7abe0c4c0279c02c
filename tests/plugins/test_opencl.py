"""What the OpenCL plugin hands to a project. The example's tests run kernels."""

from pathlib import Path

from support.cli import Checkout, need

PROJECT = {
    "CMakeLists.txt": """
        cmake_minimum_required(VERSION 3.18)
        project(platforms C)
        find_package(OpenCL REQUIRED)
        enable_testing()
        add_executable(platforms platforms.c)
        target_link_libraries(platforms OpenCL::OpenCL)
        add_test(NAME platforms COMMAND platforms)
    """,
    "platforms.c": r"""
        #define CL_TARGET_OPENCL_VERSION 120
        #include <CL/cl.h>
        #include <stdio.h>
        #include <stdlib.h>
        int main(void) {
          cl_uint count = 0;
          clGetPlatformIDs(0, NULL, &count);
          printf("%u platforms\n%s", count, getenv("GIVE_UP") ? "using the CPU\n" : "");
          return 0;
        }
    """,
    "doit-cross.toml": """
        [plugins.opencl]
        evidence = "[1-9] platforms"
        fallback = "using the CPU"
    """,
}


def test_find_package_works_and_a_fall_back_fails_despite_the_evidence(tmp_path):
    checkout = Checkout(tmp_path / "project", PROJECT, env={"POCL_CACHE_DIR": str(tmp_path / "pocl")})
    assert checkout.doit("test_opencl", "--arm_os=host").tests["platforms"]["backend"] == "OpenCL"
    checkout.write({"doit-cross.local.toml": '[plugins.opencl.env]\nGIVE_UP = "1"'})
    assert checkout.doit("test_opencl", "--arm_os=host", code=1).verdicts == {"platforms": "failed"}
    checkout.write({"doit-cross.local.toml": '[plugins.opencl]\nevidence_tests = "platfroms"\nenv.GIVE_UP = "1"'})
    assert "platfroms" in checkout.doit("test_opencl", "--arm_os=host", code=3).output


def test_a_cross_build_sees_only_the_opencl_headers_and_never_the_hosts_loader(tmp_path, defines):
    need("aarch64-linux-gnu-gcc")
    checkout = Checkout(tmp_path / "project", {"CMakeLists.txt": "project(empty NONE)"})
    given = defines(checkout.doit("cmake_opencl", "--arm_abi=armv7"), "armlinux.armv7.gcc.opencl")
    assert [path.name for path in Path(given["OpenCL_INCLUDE_DIR"]).iterdir()] == ["CL"]
    assert "arm-linux-gnueabi" in given.get("OpenCL_LIBRARY", "none for arm-linux-gnueabi")


def test_missing_headers_are_named_unless_the_project_brings_its_own(tmp_path):
    files = {"CMakeLists.txt": "project(empty NONE)", "doit-cross.toml": '[plugins.opencl]\nheaders = "khronos"'}
    checkout = Checkout(tmp_path / "project", files)
    assert "there is no cl.h in" in checkout.doit("cmake_opencl", "--arm_os=host", code=2).output
    checkout.write({"doit-cross.local.toml": "[plugins.opencl]\ndefines = {}"})
    checkout.doit("cmake_opencl", "--arm_os=host")
