"""Undoing what tests did never removes the only copy of a file, even if the change was not announced."""

import pytest

from support.devices import wait_until
from support.probes import probes

STATIC = """
    add_executable(odd odd.c)
    target_link_options(odd PRIVATE -static)
    add_test(NAME odd COMMAND odd WORKING_DIRECTORY ${CMAKE_SOURCE_DIR}/work)
"""
ASKS_FOR_ITS_TRACER = r"""
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>
int main(void) {
  puts("TracerPid:");
  fclose(fopen(getenv("REACHED"), "w"));
  while (access(getenv("GO"), F_OK)) usleep(10000);
}
"""


def saved(root):
    return {path.read_text() for path in root.glob(".doit-cross-saved/*") if path.is_file()}


def script(name, text):
    return f'add_test(NAME {name} COMMAND sh -c "{text}")\n'


def test_a_file_made_while_an_unwatched_test_runs_is_kept_and_named(tmp_path):
    checkout = probes(tmp_path / "p", STATIC, files={"odd.c": ASKS_FOR_ITS_TRACER, "work/old": "old"})
    with checkout.start("test_arm", env={"REACHED": f"{tmp_path}/reached", "GO": f"{tmp_path}/go"}) as process:
        wait_until((tmp_path / "reached").exists)
        checkout.write({"work/new.c": "my new work"})
        (tmp_path / "go").touch()
        assert process.wait() == 0
    assert "my new work" in saved(checkout.root)


def test_a_source_that_a_static_program_renames_is_kept(tmp_path):
    source = '#include <stdio.h>\nint main(void) { return rename("../far/table", "../far/table.bak"); }'
    checkout = probes(tmp_path, STATIC, files={"odd.c": source, "work/old": "old", "far/table": "only copy"})
    checkout.doit("test_arm")
    assert "only copy" in saved(tmp_path) | {path.read_text() for path in tmp_path.glob("far/*")}


def test_tests_that_swap_an_outside_file_side_by_side_do_not_lose_it(tmp_path):
    rc = tmp_path / "rc"
    rc.write_text("mine")
    swap = f"mv {rc} {rc}.bak && echo x >{rc} && sleep 0.5 && mv {rc}.bak {rc}"
    checkout = probes(tmp_path / "p", script("a", swap) + script("b", f"sleep 0.2 && {swap}"))
    checkout.doit("test_server", env={"CTEST_PARALLEL_LEVEL": "2"})
    assert rc.read_text() == "mine"


@pytest.mark.parametrize("inside", [".git", "__pycache__"])
def test_a_tools_folder_that_a_test_makes_is_hidden_like_any_other(tmp_path, inside):
    checkout = probes(tmp_path, script("a", f"mkdir new new/{inside} && touch new/{inside}/file"))
    checkout.doit("test_server")
    assert checkout.doit("test_server", "--rerun").tests_run == {"a"}


def test_a_clone_that_a_compiled_test_deletes_comes_back_whole(tmp_path):
    source = '#include <stdlib.h>\nint main(void) { return system("rm -r clone"); }'
    tests = STATIC.replace("-static", "")
    checkout = probes(tmp_path, tests, files={"odd.c": source, "work/clone/.git/HEAD": "history"})
    checkout.doit("test_server")
    assert (tmp_path / "work/clone/.git/HEAD").read_text() == "history"


def test_an_overwritten_source_is_restored_in_place_and_named(tmp_path):
    checkout = probes(tmp_path, "probe(a write @notes spoilt)", files={"private/notes": "mine"})
    with (tmp_path / "private/notes").open() as same_file:
        assert "undid changes to private/notes" in checkout.doit("test_server").output
        assert same_file.read() == "mine"


ROUNDABOUT = {
    "no free descriptor": (
        'setrlimit(RLIMIT_NOFILE, &(struct rlimit){32, 32}); while (open("/dev/null", O_RDONLY) >= 0);'
        'return unlink("old");'
    ),
    "by descriptor": 'dup2(open("old", O_RDONLY), 20); return open("/proc/self/fd/20", O_WRONLY | O_TRUNC) < 0;',
    "by working folder": 'return unlink("/proc/self/cwd/old");',
}


@pytest.mark.parametrize("verb", ["test_arm", "test_server"])
@pytest.mark.parametrize("way", ROUNDABOUT)
def test_a_change_made_in_a_roundabout_way_is_undone(tmp_path, way, verb):
    headers = "".join(f"#include <{name}.h>\n" for name in ("fcntl", "sys/resource", "unistd"))
    files = {"odd.c": f"{headers}int main(void) {{ {ROUNDABOUT[way]} }}", "work/old": "mine"}
    probes(tmp_path, STATIC.replace("-static", ""), files=files).doit(verb)
    assert (tmp_path / "work/old").read_text() == "mine"


@pytest.mark.parametrize("last", ["echo newer >{rc}", "ln -sf {other} {rc}"])
def test_putting_an_outside_file_back_overwrites_nothing_for_good(tmp_path, last):
    rc, other = tmp_path / "rc", tmp_path / "other"
    rc.write_text("mine")
    other.write_text("newer\n")
    change = last.format(rc=rc, other=other)
    tests = script("a", f"touch {rc} && sleep 0.5 && cat {rc}") + script("b", f"sleep 0.2 && {change}")
    checkout = probes(tmp_path / "p", tests)
    checkout.doit("test_server", env={"CTEST_PARALLEL_LEVEL": "2"})
    assert other.read_text() == "newer\n"
    assert "newer\n" in saved(checkout.root)
