"""Drawing CTest suites whose tests share files.

A path here starts with its area. `data` and `quiet` are among the sources, and `work` is in the build folder.
No test changes anything in `quiet`.
"""

import os
import random
import shutil
import subprocess
from dataclasses import dataclass, field

WEIGHTS = {
    "read": 8, "look": 3, "list": 3, "write": 5, "append": 3, "copy": 1,
    "rename": 2, "delete": 2, "mkdir": 1, "rmdir": 1, "symlink": 2,
}  # fmt: skip
OBSERVING = ("read", "look", "list")
NOTE = "quiet/note"

# Each command prints the word that the interpreter would find, or fails where it would find "no".
SHELL_COMMANDS = {
    "read": "text=$(cat {0}) && echo =$text",
    "look": "if [ -d {0} ]; then echo folder; else [ -e {0} ] && echo file; fi",
    "list": 'names=$(ls -A {0}/) && printf = && for name in $names; do printf %s, "$name"; done',
    "write": "printf {1} > {0} && echo ok",
    "append": "printf {1} >> {0} && echo ok",
    "copy": "cp {0} {1} && echo ok",
    "rename": "mv -T {0} {1} && echo ok",
    "delete": "rm {0} && echo ok",
    "mkdir": "mkdir {0} && echo ok",
    "rmdir": "rmdir {0} && echo ok",
    "symlink": "ln -sT {1} {0} && echo ok",
    "sleep": "sleep {1} && echo ok",
}
SCRIPT_HEAD = """\
sources=$1 build=$2 program=$3 failed=0
check() {
    echo "$1: $2"
    [ "$3" = any ] || [ "$3" = "$2" ] || { echo "  expected $3"; failed=1; }
}
"""
# The interpreter is compiled once for all suites, so a build only links it.
CMAKE_HEAD = """\
cmake_minimum_required(VERSION 3.22)
project(drawn C)
enable_testing()
function(add_interpreter name)
  if(CMAKE_CROSSCOMPILING)
    add_executable(${name} objects/arm.o)
  else()
    add_executable(${name} objects/host.o)
  endif()
  set_target_properties(${name} PROPERTIES LINKER_LANGUAGE C)
  target_link_options(${name} PRIVATE ${ARGN})
endfunction()
add_interpreter(dynamic_program)
file(MAKE_DIRECTORY ${CMAKE_BINARY_DIR}/work)
"""
CMAKE_ROOTS = ("${CMAKE_SOURCE_DIR}", "${CMAKE_BINARY_DIR}")
SCRIPT_ROOTS = ('"$sources"', '"$build"')


def area_of(path):
    return path.partition("/")[0]


def absolute(path, roots):
    sources, build = roots
    return f"{build if area_of(path) == 'work' else sources}/{path}"


def overlap(paths, others):
    """Whether one of the paths is the same as one of the others, or lies above or below it."""
    return any(f"{a}/".startswith(f"{b}/") or f"{b}/".startswith(f"{a}/") for a in paths for b in others)


@dataclass
class Operation:
    verb: str
    path: str = "-"
    argument: str = "-"
    expected: str = "any"
    relative: bool = False
    """Whether paths in the working folder are spelled relative to it."""
    by_program: bool = False
    """Whether a script that has a program leaves this operation to it."""

    def words(self, roots, folder=None):
        def spelled(path):
            if self.relative and area_of(path) == folder:
                return path.partition("/")[2] or "."
            return absolute(path, roots)

        path = self.path if self.verb == "sleep" else spelled(self.path)
        argument = self.argument
        if self.verb in ("copy", "rename"):
            argument = spelled(argument)
        elif self.verb == "symlink":
            argument = link_text(self.path, argument, roots)
        return [self.verb, path, argument, self.expected]

    def used(self):
        if self.verb == "sleep":
            return set()
        return {self.path, self.argument} if self.verb in ("copy", "rename") else {self.path}

    def changed(self):
        if self.verb in OBSERVING:
            return set()
        return {self.argument} if self.verb == "copy" else self.used()

    def __str__(self):
        words = " ".join(word for word in (self.verb, self.path, self.argument) if word != "-")
        return words if self.expected == "any" else f"{words} -> {self.expected}"


def link_text(link, target, roots):
    """A link among the sources is always relative, so that a copy of the sources is complete."""
    return target.partition("/")[2] if area_of(link) == area_of(target) else absolute(target, roots)


@dataclass
class DrawnTest:
    name: str
    is_script: bool
    program: str | None
    folder: str | None
    """The working folder's area, or None for CTest's default."""
    rank: float
    """A test waits only for tests of a lower rank, so the declared order has no cycle."""
    operations: list[Operation]
    depends: list[str] = field(default_factory=list)
    fixture_role: str | None = None

    def cmake(self):
        if self.is_script:
            program = f"$<TARGET_FILE:{self.program}>" if self.program else "none"
            command = ["sh", f"{CMAKE_ROOTS[0]}/scripts/{self.name}.sh", *CMAKE_ROOTS, program]
        else:
            command = [self.program]
            for operation in self.operations:
                command += operation.words(CMAKE_ROOTS, self.folder)
        properties = []
        if self.folder:
            properties.append(f"WORKING_DIRECTORY {absolute(self.folder, CMAKE_ROOTS)}")
        if self.depends:
            properties.append(f'DEPENDS "{";".join(self.depends)}"')
        if self.fixture_role:
            properties.append(f"FIXTURES_{self.fixture_role} shared")
        lines = [f"add_test(NAME {self.name} COMMAND {' '.join(command)})"]
        if properties:
            lines.append(f"set_tests_properties({self.name} PROPERTIES {' '.join(properties)})")
        return lines

    def script(self):
        lines = []
        for operation in self.operations:
            verb, path, argument, expected = words = operation.words(SCRIPT_ROOTS, self.folder)
            if self.program and operation.by_program:
                lines.append(f'"$program" {" ".join(words)} || failed=1')
            else:
                lines.append(f"found=$({SHELL_COMMANDS[verb].format(path, argument)}) || found=no")
                lines.append(f"check '{verb} {operation.path}' \"$found\" {expected}")
        return SCRIPT_HEAD + "\n".join([*lines, "exit $failed\n"])

    def __str__(self):
        facts = ["script"] if self.is_script else []
        facts += filter(None, [self.program, f"in {self.folder or 'the build folder'}"])
        if self.depends:
            facts.append(f"DEPENDS {' '.join(self.depends)}")
        if self.fixture_role:
            facts.append(f"FIXTURES_{self.fixture_role}")
        lines = [f"  {self.name}: {', '.join(facts)}"]
        for operation in self.operations:
            by_program = self.is_script and self.program and operation.by_program
            lines.append(f"      {operation}{' (by the program)' if by_program else ''}")
        return "\n".join(lines)


class Suite:
    """A drawn suite. `interpreter` is a build for this host, with which the tests are rehearsed in `scratch`."""

    def __init__(self, seed, interpreter, scratch):
        self.random, self.interpreter, self.scratch = random.Random(seed), interpreter, scratch
        self.serial = 0
        self.script_share = self.random.choice([0, 0.3, 0.5, 0.9])
        self.has_static = self.chance(0.25)
        self._draw_paths()
        self._draw_first_state()
        self.tests = [self._new_test(rank) for rank in range(self.random.randint(3, 8))]
        if self.chance(0.5):
            self._draw_dependencies()
        if self.chance(0.35):
            self._draw_fixture()
        self._insert(self._new_test(0, [Operation("read", NOTE)]))
        self._draw_expectations(self.tests)

    def chance(self, probability):
        return self.random.random() < probability

    def _new_word(self, letter):
        self.serial += 1
        return f"{letter}{self.serial}"

    def _draw_paths(self):
        self.areas = self.random.choice([["work"], ["data"], ["work", "data"], ["work", "data"]])
        candidates = [f"{area}/{name}" for area in self.areas for name in ("a", "b", "d/x", "d/y", "e/x")]
        self.files = self.random.sample(candidates, self.random.randint(2, 5))
        self.folders = [f"{area}/{name}" for area in self.areas for name in ("d", "e")]
        self.links = {}
        if self.chance(0.4):
            target = self.random.choice(self.files)
            link = f"{self.random.choice([area_of(target), 'work'])}/link"
            if target.count("/") == 2 and self.chance(0.5):
                target, _, name = target.rpartition("/")
                self.files.append(f"{link}/{name}")
            else:
                self.files.append(link)
            self.links[link] = target

    def _draw_first_state(self):
        self.first_folders = [folder for folder in self.folders if self.chance(0.75 if folder[-1] == "d" else 0.4)]
        self.first_links = [link for link in self.links if self.chance(0.5)]
        self.first_files = {NOTE: self._new_word("v")}
        for path in self.files:
            has_parent = os.path.dirname(path) in (*self.areas, *self.first_folders)
            if has_parent and path not in self.links and self.chance(0.55):
                self.first_files[path] = self._new_word("v")

    def _new_operation(self):
        verbs = [verb for verb in WEIGHTS if verb != "symlink" or self.links]
        verb = self.random.choices(verbs, [WEIGHTS[verb] for verb in verbs])[0]
        path, argument = self.random.choice(self.files), "-"
        if verb in ("write", "append"):
            argument = self._new_word("w")
        elif verb == "copy":
            argument = self.random.choice([other for other in self.files if other != path])
        elif verb == "rename":
            path, argument = self._draw_rename()
        elif verb == "symlink":
            path, argument = self.random.choice(list(self.links.items()))
        elif verb == "list":
            path = self.random.choice([os.path.dirname(path), self.random.choice(self.folders + self.areas)])
        elif verb in ("mkdir", "rmdir") or (verb == "look" and self.chance(0.3)):
            path = self.random.choice(self.folders)
        return Operation(verb, path, argument, relative=self.chance(0.7), by_program=self.chance(0.65))

    def _draw_rename(self):
        """A link itself is never renamed, so `links` tells where every path may lead."""
        files = [path for path in self.files if path not in self.links]
        if self.chance(0.6):
            return self.random.sample(files, 2)
        area = self.random.choice(self.areas)
        return self.random.sample([f"{area}/d", f"{area}/e"], 2)

    def _new_operations(self):
        operations = []
        for _ in range(self.random.randint(1, 4)):
            if self.chance(0.3):
                seconds = self.random.choice(["0.005", "0.02", "0.05"])
                operations.append(Operation("sleep", argument=seconds, by_program=True))
            operations.append(self._new_operation())
        return operations

    def _new_test(self, rank, operations=None):
        is_script = self.chance(self.script_share)
        program = "static_program" if self.has_static and self.chance(0.4) else "dynamic_program"
        if is_script and self.chance(0.5):
            program = None
        folder = self.random.choice([None, *self.areas, *self.areas])
        if program == "static_program" and any(area_of(target) == "data" for target in self.links.values()):
            folder = "data"  # A link could lead it to a source that its arguments do not name.
        if self.chance(0.3):
            rank = self.random.uniform(-1, 9)
        return DrawnTest(self._new_word("t"), is_script, program, folder, rank, operations or self._new_operations())

    def _insert(self, test):
        self.tests.insert(self.random.randint(0, len(self.tests)), test)

    def _draw_dependencies(self):
        for _ in range(self.random.randint(1, 3)):
            first, second = sorted(self.random.sample(self.tests, 2), key=lambda test: test.rank)
            if first.name not in second.depends:
                second.depends.append(first.name)

    def _draw_fixture(self):
        count = self.random.randint(2, min(4, len(self.tests)))
        setup, *users = sorted(self.random.sample(self.tests, count), key=lambda test: test.rank)
        setup.fixture_role = "SETUP"
        for test in users:
            test.fixture_role = "REQUIRED"
        if len(users) > 1 and self.chance(0.6):
            users[-1].fixture_role = "CLEANUP"

    def _rehearse(self, tests):
        """Run the tests' operations in `scratch`, and return what each found, by the operation's id."""
        operations = [each for test in tests for each in test.operations if each.verb != "sleep"]
        words = [word for each in operations for word in (*each.words((self.scratch,) * 2)[:3], "any")]
        lines = subprocess.check_output([self.interpreter, *words], text=True).splitlines()
        return {id(each): line.rpartition(": ")[2] for each, line in zip(operations, lines, strict=True)}

    def _reset_scratch(self):
        shutil.rmtree(self.scratch, ignore_errors=True)
        self.lay_out(self.scratch, ("data", "quiet", "work"))

    def _draw_expectations(self, tests):
        """Most operations expect what they find in the listed order.

        Some expect what they would find among a run's leftovers or in reverse order. Those fail under CTest, and pass
        where the order or the clean-up is wrong. The rehearsal only shapes the mix of verdicts; it is not the oracle.
        """
        self._reset_scratch()
        in_order, among_leftovers = self._rehearse(self.tests), self._rehearse(self.tests)
        self._reset_scratch()
        in_reverse = self._rehearse(reversed(self.tests))
        for operation in (each for test in tests for each in test.operations if each.verb != "sleep"):
            if operation.verb in OBSERVING or self.chance(0.3):
                findings = self.random.choices([in_order, among_leftovers, in_reverse], [4, 1, 1])[0]
                operation.expected = findings[id(operation)]
                if operation.path != NOTE and self.chance(0.04):
                    operation.expected = "never"

    def lay_out(self, root, areas):
        """Make the files, folders and links that these areas hold at the start."""
        for folder in (*areas, *self.first_folders):
            if area_of(folder) in areas:
                (root / folder).mkdir(parents=True)
        for path, content in self.first_files.items():
            if area_of(path) in areas:
                (root / path).write_text(content)
        for link in self.first_links:
            if area_of(link) in areas:
                (root / link).symlink_to(link_text(link, self.links[link], (root, root)))

    def project_files(self):
        """Return the project's files apart from those in the areas."""
        files, lines = {}, []
        if self.has_static:
            lines.append("add_interpreter(static_program -static)")
        for folder in self.first_folders:
            if area_of(folder) == "work":
                lines.append(f"file(MAKE_DIRECTORY {absolute(folder, CMAKE_ROOTS)})")
        for path, content in self.first_files.items():
            if area_of(path) == "work":
                files[f"templates/{path}"] = content
                lines.append(f"configure_file(templates/{path} {path} COPYONLY)")
        for link in self.first_links:
            if area_of(link) == "work":
                text = link_text(link, self.links[link], CMAKE_ROOTS)
                lines.append(f"file(CREATE_LINK {text} {absolute(link, CMAKE_ROOTS)} SYMBOLIC)")
        for test in self.tests:
            lines += test.cmake()
            if test.is_script:
                files[f"scripts/{test.name}.sh"] = test.script()
        return files | {"CMakeLists.txt": CMAKE_HEAD + "\n".join(lines) + "\n"}

    def edit(self, root):
        """Make one drawn edit and describe it. A data file is edited in `root`, and the rest shows in project_files."""
        kind = self.random.choice(["operations", "operations", "data", "data", "add", "remove"])
        test = self.random.choice(self.tests)
        if kind == "data":
            return self._edit_data(root)
        if kind == "operations":
            test.operations = self._new_operations()
            self._draw_expectations([test])
            return f"{test.name} has new operations"
        if kind == "add":
            self._insert(test := self._new_test(0))
            self._draw_expectations([test])
            return f"{test.name} is added"
        self.tests.remove(test)
        for other in self.tests:
            other.depends = [name for name in other.depends if name != test.name]
        return f"{test.name} is removed"

    def _edit_data(self, root):
        configured = [path for path in self.first_files if area_of(path) == "work"]
        sources = [path for path in self.files if area_of(path) == "data" and (root / path).parent.is_dir()]
        path = self.random.choice([NOTE, *configured, *sources])
        content = self._new_word("v")
        if path in configured:
            self.first_files[path] = content
            return f"the template of {path} now holds {content}"
        existed = os.path.lexists(root / path)
        (root / path).unlink(missing_ok=True)
        if existed and self.chance(0.3):
            return f"{path} is deleted"
        (root / path).write_text(content)
        return f"{path} now holds {content}"

    def _through_links(self, paths):
        reached = set(paths)
        for link, target in self.links.items():
            reached |= {target + path.removeprefix(link) for path in paths if f"{path}/".startswith(f"{link}/")}
        return reached

    def used_by(self, tests):
        return self._through_links({path for test in tests for each in test.operations for path in each.used()})

    def changed_by(self, tests):
        return self._through_links({path for test in tests for each in test.operations for path in each.changed()})

    def changed_by_scripts(self):
        return self.changed_by([test for test in self.tests if test.is_script])

    def shares_nothing(self, test):
        """Whether no other test has to do with this one, and it leaves its own inputs as they were."""
        others = [other for other in self.tests if other is not test]
        if test.depends or test.fixture_role or any(test.name in other.depends for other in others):
            return False
        if test.is_script and overlap(self.changed_by([test]), ["data"]):
            return False
        if overlap(self.used_by([test]), self.changed_by(others)):
            return False
        return not overlap(self.changed_by([test]), self.used_by(others))

    def near_static_programs(self):
        """The static tests, and those that write where they may be given files."""
        static = {test.name for test in self.tests if test.program == "static_program"}
        return static | {test.name for test in self.tests if static and self.changed_by([test])}

    def __str__(self):
        first = [f"{folder}/" for folder in self.first_folders]
        first += [f"{path}={content}" for path, content in self.first_files.items()]
        first += [f"{link}->{self.links[link]}" for link in self.first_links]
        return "\n".join([f"  at the start: {' '.join(sorted(first))}", *map(str, self.tests)])
