"""Variants that generate the same file in the source tree, each with its own content."""

import tarfile

import pytest

from support.cli import Checkout, need
from support.miniatures import published

BOTH = "--arm_abi=armv8,armv7hf"
GENERATE = "COMMAND sh ${CMAKE_SOURCE_DIR}/width.sh ${CMAKE_SIZEOF_VOID_P} ${CMAKE_SOURCE_DIR}/width.h"
RULES = {
    "declared": f"add_custom_command(OUTPUT ${{CMAKE_SOURCE_DIR}}/width.h {GENERATE})\n"
    "add_custom_target(width DEPENDS width.h)",
    "undeclared": f"add_custom_command(OUTPUT stamp {GENERATE} COMMAND touch stamp)\n"
    "add_custom_target(width DEPENDS stamp)",
}
WRITE = 'echo "#define WIDTH $1" >"$2"; sleep 0.5'
WRITE_IF_DIFFERENT = 'echo "#define WIDTH $1" >new; cmake -E copy_if_different new "$2"; sleep 0.5'


def project_with(tmp_path, rule, script=WRITE, generator="Ninja"):
    need("cmake", "ninja", "make", "aarch64-linux-gnu-gcc", "arm-linux-gnueabihf-gcc")
    lists = f"""cmake_minimum_required(VERSION 3.20)
project(shared VERSION 1.0 LANGUAGES C)
{RULES[rule]}
add_library(checked checked.c)
add_dependencies(checked width)
install(FILES width.h TYPE INCLUDE)
"""
    files = {
        "CMakeLists.txt": lists,
        "width.sh": script,
        "checked.c": '#include "width.h"\n_Static_assert(WIDTH == sizeof(void *), "another variant\'s header");',
        "doit-cross.toml": f'[cmake]\ngenerator = "{generator}"\ndefines.CMAKE_BUILD_TYPE = "Release"',
    }
    return Checkout(tmp_path / "project", files)


@pytest.mark.parametrize("generator", ["Ninja", "Unix Makefiles"])
@pytest.mark.parametrize("rule", RULES)
def test_each_variant_compiles_its_own_and_then_stays_fresh(tmp_path, rule, generator):
    project = project_with(tmp_path, rule, generator=generator)
    project.doit("build", BOTH)
    assert "Nothing would rerun" in project.doit("why", "build", BOTH, with_summary=False).output
    assert not project.doit("build", BOTH).ran
    project.edit("checked.c", "another", "the other")
    project.doit("build", BOTH)
    project.edit("width.sh", "sleep 0.5", "sleep 0.4")
    project.doit("build", BOTH)
    assert not (project.root / ".doit-cross-saved").exists()


def test_a_slow_configure_does_not_take_the_other_variants_file_for_an_edit(tmp_path):
    project = project_with(tmp_path, "undeclared")
    slowly = "file(GLOB headers *.h)\nif(CMAKE_SIZEOF_VOID_P EQUAL 4)\nexecute_process(COMMAND sleep 2)\nendif()\n"
    project.edit("CMakeLists.txt", "install(", f"{slowly}install(")
    project.doit("build", BOTH)
    assert not project.doit("build", BOTH).ran


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("script", [WRITE, WRITE_IF_DIFFERENT], ids=["written", "compared"])
def test_variants_may_come_in_separate_runs(tmp_path, rule, script):
    project = project_with(tmp_path, rule, script, "Unix Makefiles")
    for number, abi in enumerate(["armv8", "armv7hf"] * 2):
        project.edit("checked.c", "#include", f"int edit{number};\n#include")
        project.doit("build", f"--arm_abi={abi}")
    project.doit("build", BOTH)
    assert not project.doit("build", BOTH).ran


@pytest.mark.parametrize("script", [WRITE, WRITE_IF_DIFFERENT], ids=["written", "compared"])
def test_each_package_gets_its_own(tmp_path, script):
    project = project_with(tmp_path, "declared", script)
    project.doit("build", BOTH)
    project.doit("publish", BOTH)
    for abi, width in {"armv8": b"8", "armv7hf": b"4"}.items():
        with tarfile.open(next(project.root.glob(f"dist/*{abi}*.tar.gz"))) as archive:
            (name,) = (name for name in archive.getnames() if name.endswith("width.h"))
            assert archive.extractfile(name).read().split()[-1] == width
    assert not project.doit("publish", BOTH).ran


def test_a_hand_edit_is_not_replaced_by_a_variants_copy(tmp_path):
    project = project_with(tmp_path, "declared")
    project.doit("build", BOTH)
    project.write({"width.h": "#define WIDTH sizeof(void *)\n"})
    assert "left width.h" in project.doit("build", BOTH).output
    assert "sizeof" in (project.root / "width.h").read_text()


def test_an_edit_made_after_the_run_began_is_guarded(tmp_path):
    project = project_with(tmp_path, "declared")
    project.doit("build")
    with (project.root / "dodo.py").open("a") as dodo:
        dodo.write('\ndef task_editor():\n    return {"actions": ["echo mine >width.h; touch t"], "targets": ["t"]}\n')
    project.edit("width.sh", "sleep 0.5", "true")
    assert "width.h was edited" in project.doit("editor", "build", code=2).output
    assert (project.root / "width.h").read_text() == "mine\n"


def test_a_library_that_lld_links_among_the_sources_is_fresh_and_is_cleaned_once_declared(tmp_path):
    need("cmake", "ninja", "clang", "ld.lld")
    lists = """cmake_minimum_required(VERSION 3.20)
project(linked C)
add_link_options(-fuse-ld=lld)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${CMAKE_SOURCE_DIR}/bin)
add_library(part SHARED part.c)
add_executable(app app.c)
target_link_libraries(app part)
"""
    files = {"CMakeLists.txt": lists, "part.c": "int first;", "app.c": "int main(void) { return 0; }", "bin/mine": ""}
    project = Checkout(tmp_path / "project", files | {"doit-cross.toml": 'default.arm_os = "host"'}, {"CC": "clang"})
    project.doit("build")
    project.edit("part.c", "first", "second")
    project.doit("build")
    assert not project.doit("build").ran
    assert "left bin/libpart.so: it is not in a build folder" in project.doit("clean", "--dry-run").output

    project.write({"doit-cross.local.toml": 'cmake.source_outputs = ["bin"]'})
    project.doit("clean")
    assert [path.name for path in (project.root / "bin").iterdir()] == ["mine"]


@pytest.mark.parametrize("generator", ["Ninja", "Unix Makefiles"])
def test_each_variant_tests_and_packs_its_own_of_a_program_that_is_linked_among_the_sources(tmp_path, generator):
    need("cmake", "ninja", "make", "aarch64-linux-gnu-gcc", "arm-linux-gnueabihf-gcc", "qemu-aarch64", "qemu-arm")
    lists = """cmake_minimum_required(VERSION 3.20)
project(linked VERSION 1.0 LANGUAGES C)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_SOURCE_DIR}/bin)
add_executable(app app.c)
install(TARGETS app)
enable_testing()
add_test(NAME width COMMAND app ${CMAKE_SIZEOF_VOID_P})
"""
    files = {
        "CMakeLists.txt": lists,
        "app.c": "int main(int count, char **words) { return words[1][0] - '0' != sizeof words; }",
        "doit-cross.toml": f'[cmake]\ngenerator = "{generator}"\ndefines.CMAKE_BUILD_TYPE = "Release"',
    }
    project = Checkout(tmp_path / "project", files)
    project.doit("test_arm", "publish", BOTH)
    for abi, elf_class in {"armv8": 2, "armv7hf": 1}.items():
        assert published(project, f"armlinux.{abi}.gcc")["bin/app"][4] == elf_class
    assert not project.doit("test_arm", "publish", BOTH).ran
