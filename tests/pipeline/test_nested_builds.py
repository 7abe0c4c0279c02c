"""A build inside one rule repeats only the compiles that an edit bears on, and still ends as a clean build would."""

import subprocess

import pytest

from support.cli import Checkout, need

HEAD = "cmake_minimum_required(VERSION 3.20)\n"
SOURCES = {
    "inner/a.c": "#include <value.h>\nint a(void) { return VALUE; }",
    "inner/b.c": "int b(void) { return 10; }",
    "inner/main.c": "int a(void), b(void);\nint main(void) { return a() + b() + FLAG; }",
    "inner/late/value.h": "#define VALUE 1",
    "inner/early/keep": "",
}
INNER = """project(inner C)
add_executable(app a.c b.c main.c)
target_compile_definitions(app PRIVATE FLAG=0)
target_include_directories(app PRIVATE early late)
install(TARGETS app DESTINATION .)
install(FILES late/value.h DESTINATION .)
"""
EXTERNAL = """project(outer C)
include(ExternalProject)
ExternalProject_Add(inner SOURCE_DIR ${CMAKE_SOURCE_DIR}/inner CMAKE_ARGS -DCMAKE_INSTALL_PREFIX=${CMAKE_BINARY_DIR}
  %s)
add_library(user user.c)
add_dependencies(user inner)
target_include_directories(user PRIVATE ${CMAKE_BINARY_DIR})
"""
BY_COMMAND = """project(outer NONE)
add_custom_command(OUTPUT stamp COMMAND sh -c "%s" COMMAND touch stamp VERBATIM)
add_custom_target(it ALL DEPENDS stamp)
"""
MAKE = "make -f ${CMAKE_SOURCE_DIR}/inner/rules.mk S=${CMAKE_SOURCE_DIR}/inner"
RULES = """FLAG = 0
app: $(patsubst $S/%.c,%.o,$(wildcard $S/*.c))
\tgcc -o $@ *.o
%.o: $S/%.c
\tgcc -DFLAG=$(FLAG) -I. -I$S/early -I$S/late -c $< -o $@
"""


class Nested(Checkout):
    def __init__(self, tmp_path, lists, files, generator="Ninja"):
        need("cmake", "ninja", "make", "gcc")
        toml = f'[default]\narm_os = "host"\n[cmake]\ngenerator = "{generator}"'
        super().__init__(tmp_path / "p", {"CMakeLists.txt": HEAD + lists, "doit-cross.toml": toml})
        self.write(SOURCES | files)

    def build(self):
        """Return the program's exit code, and the sources that were compiled."""
        before = self._objects()
        self.doit("build")
        compiled = sorted(path.name.split(".")[0] for path, _ in self._objects() - before)
        return subprocess.run([self.root / "build/host/app"], check=False).returncode, " ".join(compiled)

    def _objects(self):
        return {(path, path.stat().st_mtime_ns) for path in self.root.rglob("*.o") if "CompilerId" not in str(path)}


@pytest.mark.parametrize(("generator", "more"), [("Ninja", "BUILD_ALWAYS ON"), ("Unix Makefiles", "")])
def test_an_external_project_repeats_only_the_compiles_of_what_changed(tmp_path, generator, more):
    files = {"inner/CMakeLists.txt": HEAD + INNER, "user.c": "#include <value.h>\nint user = VALUE;"}
    project = Nested(tmp_path, EXTERNAL % more, files, generator)
    assert project.build() == (11, "a b main user")
    project.edit("inner/b.c", "10", "20", keep_mtime=True)
    assert project.build() == (21, "b")
    project.edit("inner/late/value.h", "1", "2", keep_mtime=True)
    assert project.build() == (22, "a user")
    project.edit("inner/b.c", "20", "typo")
    assert "typo" in project.doit("build", code=1).output
    project.edit("inner/b.c", "typo", "30")
    assert project.build() == (32, "b user")  # the failed build did not install the header
    project.write({"inner/early/value.h": "#define VALUE 3"})
    assert project.build()[0] == 33
    assert more or not project.doit("build").ran


def test_a_program_is_installed_again_though_its_mtime_is_that_of_the_installed_one(tmp_path):
    """CMake goes by whole seconds, and a rebuild may take less. It reads the installed program, for its RPATH."""
    dated = "add_custom_command(TARGET app POST_BUILD COMMAND touch -d @1700000000 app)"
    inner = INNER.replace("install(FILES late/value.h DESTINATION .)", dated)
    project = Nested(tmp_path, EXTERNAL % "BUILD_ALWAYS ON", {"inner/CMakeLists.txt": HEAD + inner, "user.c": ""})
    project.build()
    for old, new in ((10, 20), (20, 30)):
        project.edit("inner/b.c", str(old), str(new))
        assert project.build() == (new + 1, "b")


def test_an_edit_under_an_old_mtime_reaches_a_build_among_the_sources(tmp_path):
    files = {"inner/CMakeLists.txt": HEAD + INNER, "user.c": "int user;"}
    project = Nested(tmp_path, EXTERNAL % "BUILD_IN_SOURCE ON", files)
    project.build()
    project.edit("inner/b.c", "10", "20", keep_mtime=True)
    assert project.build() == (21, "b")


def test_a_makefile_among_the_sources_makes_its_stale_files_again(tmp_path):
    """It knows of no header, and none of its files may be removed."""
    rules = "CFLAGS = -DFLAG=0 -I.\napp: a.o b.c main.o\n\tgcc -o $@ $^\n\t./app || true\n"
    rules += "a.o: value.h\nvalue.h: late/value.h\n\tcp $< $@\nnotes:\n\techo made >$@\n"
    steps = 'BUILD_IN_SOURCE ON CONFIGURE_COMMAND "" BUILD_COMMAND make notes app'
    files = {"inner/Makefile": rules.encode(), "user.c": "int user;"}
    project = Nested(tmp_path, EXTERNAL % f"{steps} INSTALL_COMMAND cp app ${{CMAKE_BINARY_DIR}}", files)
    assert project.build()[0] == 11
    project.edit("inner/notes", "made", "mine")
    edited = (project.root / "inner/notes").stat()
    project.edit("inner/b.c", "10", "20", keep_mtime=True)
    project.edit("inner/late/value.h", "1", "2", keep_mtime=True)
    assert project.build()[0] == 22
    assert (project.root / "inner/notes").stat().st_mtime_ns == edited.st_mtime_ns
    assert not project.doit("build").ran
    project.doit("clean")
    project.edit("inner/Makefile", "FLAG=0", "FLAG=100")
    assert project.build()[0] == 122


def test_a_makefile_starts_over_when_the_edit_may_change_its_commands(tmp_path):
    rules = RULES.replace("FLAG = 0", "FLAG := $(shell cut -c 15 $S/late/value.h)00")
    files = {"inner/rules.mk": rules.encode(), "inner/gone.c": "#include <stdlib.h>\nint unused;"}
    project = Nested(tmp_path, BY_COMMAND % MAKE, files)
    assert project.build() == (111, "a b gone main")
    project.edit("inner/b.c", "10", "20", keep_mtime=True)
    assert project.build() == (121, "b")
    project.edit("inner/late/value.h", "1", "2")
    assert project.build() == (222, "a b gone main")
    (project.root / "inner/gone.c").unlink()
    project.build()
    assert not (project.root / "build/host/gone.o").exists()


@pytest.mark.parametrize(
    ("command", "rules"),
    [
        (MAKE, RULES + "\tcp $@ $@.copy\n"),
        (f"mkdir in && cd in && {MAKE} && cp app ..", RULES),
        (MAKE, RULES + "\ttest $@ != a.o || touch beside.h\nb.o: FLAG += -include beside.h\nb.o: | a.o\n"),
    ],
    ids=["a file made beside each object", "a folder that must be new", "a header made beside an object"],
)
def test_a_build_starts_over_if_it_cannot_go_on_from_its_objects(tmp_path, command, rules):
    project = Nested(tmp_path, BY_COMMAND % command, {"inner/rules.mk": rules.encode()})
    project.build()
    files = set(project.root.glob("build/host/*"))
    project.edit("inner/b.c", "10", "20")
    assert project.build() == (21, "a b main")
    assert files <= set(project.root.glob("build/host/*"))
    assert not project.doit("build").ran


def test_a_generator_that_the_build_compiles_reaches_the_flags(tmp_path):
    rules = "tool: tool.o\n\tgcc -o $@ $<\n\trm -f app\nmain.o: FLAG = $(shell ./tool; echo $$?)\nmain.o: | tool\n"
    rules = RULES.replace("*.o", "a.o b.o main.o") + rules
    files = {"inner/rules.mk": rules.encode(), "inner/tool.c": "int main(void) { return 100; }"}
    project = Nested(tmp_path, BY_COMMAND % MAKE, files)
    assert project.build()[0] == 111
    project.edit("inner/tool.c", "100", "200")
    assert project.build()[0] == 211
