"""What the library logs for each kind of call, and what it asks the journal."""

import os
import re
import signal

import pytest

# Each starts with the files `old` and `dir/inner`, and a `link` to the first.
CALLS = {
    "read": ('open("old", O_RDONLY); fopen("none", "r")', "Rold Mnone", ""),
    "replace": ('fopen("old", "w"); creat("new", 0644)', "Wold Wnew", "fold fnew"),
    "exclusive": ('fopen("new", "wx"); fopen("old", "wx")', "Mnew Wnew Pold", "fnew"),
    "append": ('fopen("old", "a"); fopen("new", "a")', "Aold anew", "fold fnew"),
    "append and read": ('fopen("old", "a+"); fopen("new", "a+")', "Rold Iold Mnew inew", "fold fnew"),
    "in place": ('open("old", O_WRONLY); open("new", O_WRONLY | O_CREAT, 0644)', "Iold inew", "fold fnew"),
    "lock file": ('open("old", O_CREAT, 0644); open("new", O_CREAT, 0644)', "Rold Mnew inew", "fnew"),
    "truncate": ('truncate("old", 0); truncate("none", 0); fopen("no", "r+")', "Iold Mnone Mno", "fold"),
    "through a link": ('fopen("link", "w"); chmod("link", 0600)', "Klink Wold Hold", "flink"),
    "link itself": ('lutimes("link", NULL); unlink("link")', "Hlink Plink Dlink", "nlink"),
    "by descriptor": ('int file = open("old", O_RDONLY); futimens(file, NULL)', "Rold Hold", "nold"),
    "folders": ('mkdir("new", 0755); mkdir("dir", 0755); rmdir("new")', "Mnew Wnew Pdir Pnew Dnew", "nnew"),
    "remove": ('unlink("old"); unlink("none")', "Pold Dold Mnone", "nold"),
    "rename": ('rename("old", "new"); rename("none", "dir")', "Fold Nnew Mnone Pdir", "mold>new"),
    "exchange": (
        'renameat2(AT_FDCWD, "old", AT_FDCWD, "dir", RENAME_EXCHANGE)', "Fold Ndir Fdir Nold", "mold>dir mdir>old",
    ),
    "symlink": ('symlink("../there", "new")', "Y../there Mnew Wnew", "nnew"),
    "hard link": ('link("old", "new")', "Rold Mnew Wnew", "nold nnew"),
    "fifo": ('mkfifo("new", 0644)', "Mnew Wnew", "nnew"),
    "opened fifo": (
        'mkfifo("new", 0644); open("new", O_RDONLY | O_NONBLOCK); open("new", O_WRONLY)', "Mnew Wnew Pnew", "nnew",
    ),
    "no name": ('fchmod(open(".", O_TMPFILE | O_WRONLY, 0600), 0644); fopen("/dev/null", "w")', "P.", ""),
    "from a folder": ('unlinkat(open("dir", O_DIRECTORY), "inner", 0)', "Pdir Pdir/inner Ddir/inner", "ndir/inner"),
    "by number": (
        'syscall(SYS_unlinkat, AT_FDCWD, "old", 0); syscall(SYS_getdents64, open("dir", O_DIRECTORY), malloc(99), 99)',
        "Pold Dold Pdir Ldir", "nold",
    ),
    "spawn": (
        "posix_spawn_file_actions_t all; posix_spawn_file_actions_init(&all);"
        'posix_spawn_file_actions_addopen(&all, 1, "old", O_WRONLY | O_TRUNC, 0)',
        "Pold Pold Wold", "fold",
    ),
    "glob": (
        'glob_t found; glob("d*/inner", 0, NULL, &found); glob("dir/*.c", 0, NULL, &found)',
        "L. Pdir/inner Pdir Ldir/", "",
    ),
    "nftw": (
        'int visit() { return 0; } nftw("dir", visit, 9, FTW_CHDIR); nftw("none", visit, 9, 0)',
        "Pdir Ldir Qdir/inner Mnone", "",
    ),
    "bad pointer": (
        "CHECK(open((char *)8, O_WRONLY | O_CREAT, 0) < 0 && errno == EFAULT); CHECK(mkdir((char *)8, 0) < 0);"
        "CHECK(access((char *)8, 0) < 0); CHECK(unlink(NULL) < 0); CHECK(execv((char *)8, argv) < 0)",
        "", "",
    ),
    "repeats": (
        'for (int at = 0; at < 3; at++) access("old", 0), fopen("old", "a"), fopen("new", "w"), unlink("new")',
        "Pold Aold Wnew Pnew Dnew Wnew Pnew Dnew Wnew Pnew Dnew", "fold fnew",
    ),
    "repeat after a rename": (
        'fopen("old", "w"); rename("dir/inner", "old"); fopen("old", "w")',
        "Wold Fdir/inner Nold Wold", "fold mdir/inner>old fold",
    ),
}  # fmt: skip


@pytest.fixture
def project(watch):
    (watch.folder / "dir").mkdir()
    watch.write(**{"old": "text", "dir/inner": ""})
    (watch.folder / "link").symlink_to("old")
    return watch


@pytest.mark.parametrize(("body", "events", "questions"), CALLS.values(), ids=CALLS)
def test_a_call_is_logged_and_asks_before_it_changes(project, body, events, questions):
    project.run(project.main(body))
    assert (project.in_project(), project.asked()) == (events, questions)
    assert project.journal.contents.get("old", b"text") == b"text"
    assert project.is_complete


def test_fts_lists_each_folder_that_it_enters(project):
    body = 'FTS *tree = fts_open((char *[]){"dir", "none", NULL}, FTS_PHYSICAL, NULL); while (fts_read(tree));'
    project.run(project.main(body, "-include", "fts.h"))
    assert project.in_project() == "Ldir Qdir/inner Mnone"


def test_a_temporary_file_is_reported_once_it_has_its_name(watch):
    name = watch.run(watch.main('char name[] = "tXXXXXX"; mkstemp(name); printf("%s", name)')).stdout
    assert (watch.in_project(), watch.asked()) == (f"W{name}", f"c{name}")


def test_a_million_repeats_leave_a_short_log(project):
    project.run(project.main('for (int at = 0; at < 1000000; at++) getenv("NAME"), at % 9 || access("old", 0)'))
    assert project.events("V").count("VNAME") == 1
    assert project.in_project() == "Pold"


def test_addresses_are_logged(watch):
    name = f"doit-cross-test-{os.getpid()}"
    body = f"""
        struct sockaddr_in here = {{AF_INET, 0, htonl(INADDR_LOOPBACK)}}, far = {{AF_INET, 9, inet_addr("192.0.2.1")}};
        int server = socket(AF_INET, SOCK_STREAM, 0), datagrams = socket(AF_INET, SOCK_DGRAM, 0);
        CHECK(!bind(server, &here, sizeof here) && !getsockname(server, &here, &(socklen_t){{sizeof here}}));
        printf("%d", ntohs(here.sin_port));
        CHECK(connect(socket(AF_INET, SOCK_STREAM, 0), &here, sizeof here) && errno == ECONNREFUSED);
        CHECK(!bind(datagrams, &here, sizeof here) && !sendto(datagrams, "", 0, 0, &here, sizeof here));
        CHECK(connect(-1, &far, sizeof far)); /* no socket, so nothing is sent */
        CHECK(bind(socket(AF_INET, SOCK_STREAM, 0), &(struct sockaddr_in){{AF_INET, htons(9)}}, 4));
        struct sockaddr_un path = {{AF_UNIX, "socket"}}, abstract = {{AF_UNIX, "\\0{name}"}};
        CHECK(!bind(socket(AF_UNIX, SOCK_DGRAM, 0), &path, sizeof path));
        CHECK(!bind(socket(AF_UNIX, SOCK_DGRAM, 0), &abstract, 3 + strlen("{name}")));
        CHECK(!sendmsg(socket(AF_UNIX, SOCK_DGRAM, 0), &(struct msghdr){{&path, sizeof path}}, 0));
        struct addrinfo *found;
        getaddrinfo("127.0.0.1", NULL, NULL, &found);
        getaddrinfo("name.invalid", NULL, &(struct addrinfo){{.ai_family = -1}}, &found); /* refused at once */
        shmget(4711, 0, 0), mq_open("/{name}", O_RDONLY);
        CHECK(shm_open("/{name}", O_CREAT | O_EXCL | O_RDWR, 0600) >= 0 && !shm_unlink("/{name}"));
    """
    port = watch.run(watch.main(body)).stdout
    assert watch.events("BC") == [
        f"Btcp:{port}", f"Ctcp:{port}", f"Budp:{port}", f"Cudp:{port}", "Cudp:far", "Btcp:9", "Bunix:./socket",
        f"Bunix:@{name}", "Cunix:./socket", "Ctcp:far", "Bipc:4711", f"Bipc:/{name}",
    ]  # fmt: skip
    assert watch.in_project() == "Msocket Wsocket"
    assert [event[0] for event in watch.log() if event[1:] == f"/dev/shm/{name}"] == list("MWPD")
    assert watch.asked() == f"nsocket f/dev/shm/{name}"


def test_a_shell_logs_its_text_and_env_reads_everything(watch):
    text = f"echo $NAME {'x' * 40000}"
    watch.run("env", "-u", "A", "B=1", "sh", "-c", text)
    assert watch.events("$E") == ["$-c", f"${text}"]
    watch.run("env", "-0", "-u", "A")
    assert watch.events("E") == ["E"]


def test_libraries_are_logged_with_the_places_that_lacked_them(watch):
    (watch.programs / "lib").mkdir()
    shared = ("-shared", "-fPIC", "-Wl,--no-as-needed", f"-L{watch.programs}/lib")
    early = '__attribute__((constructor)) void early(void) { fopen("early", "r"); }'
    watch.compile(early, *shared, name="lib/libneeded.so")
    watch.compile("", *shared, name="lib/libinner.so")
    watch.compile("", *shared, "-linner", "-Wl,-rpath,$ORIGIN", name="lib/libplugin.so")
    body = """
        CHECK(dlopen("libplugin.so", RTLD_NOW) && !dlopen("libnone.so", RTLD_NOW));
        CHECK(access("none", 0) && dlerror());
        raise(SIGKILL)
    """
    program = watch.main(body, *shared[2:], "-lneeded", "-Wl,--enable-new-dtags,-rpath,$ORIGIN/empty:$ORIGIN/lib")
    watch.run(program, code=-signal.SIGKILL, LD_LIBRARY_PATH="users")
    events = {event.replace(f"{watch.programs}/", "") for event in watch.log()}
    assert {"Xprogram", "Xlib/libneeded.so", "Xlib/libplugin.so", "Xlib/libinner.so", "M./early"} <= events
    assert {"M./users/libneeded.so", "Mempty/libneeded.so", "Mempty/libplugin.so", "Mlib/libnone.so"} <= events
    assert "Mempty/libinner.so" not in events


@pytest.mark.parametrize("compiler", ["aarch64-linux-gnu-gcc", "arm-linux-gnueabihf-gcc"])
def test_a_guest_names_its_libraries_as_the_host_has_them(watch, compiler):
    watch.run_guest(compiler, watch.main("", compiler=compiler))
    assert any(re.fullmatch(r"X/usr/a.*/libc\.so\.6", event) for event in watch.log())
    assert all(os.path.exists(event[1:]) for event in watch.events("X"))


@pytest.mark.parametrize("limit", [20, 512])
def test_a_shell_may_use_any_descriptor(project, limit):
    project.run("sh", "-c", f"ulimit -n {limit}; sh -c 'exec 3>out 4>&3 9>&3; cat old >&3'")
    assert (project.folder / "out").read_text() == "text"
    assert "Rold" in project.in_project()
    assert project.is_complete


def test_a_program_never_meets_a_descriptor_of_ours(project):
    body = """
        CHECK(open("new", O_WRONLY | O_CREAT, 0644) == 3);
        for (int file = 4; file < 1024; file++) CHECK(fcntl(file, F_GETFD) < 0);
        errno = 77;
        CHECK(open("old", O_WRONLY) == 4 && errno == 77);
    """
    project.run(project.main(body))


@pytest.mark.parametrize("limit", ["RLIMIT_NOFILE", "RLIMIT_FSIZE"])
def test_a_limit_that_stops_the_log_marks_it_and_spares_the_program(project, limit):
    project.run(project.main(f'setrlimit({limit}, &(struct rlimit){{3, 3}}); CHECK(!access("old", 0))'))
    assert not project.is_complete


@pytest.mark.parametrize("how", ["refuses", "hangs up"])
def test_nothing_changes_once_the_journal_is_dead(project, how):
    project.journal.answer = b""
    if how == "refuses":
        project.journal.close()
    project.run("rm", "old", code=-signal.SIGKILL)
    assert (project.folder / "old").exists()


def test_a_journal_that_cannot_be_found_marks_the_log(project):
    project.socket.unlink()
    project.run("rm", "old")
    assert not project.is_complete


def test_a_signal_does_not_cut_a_question_short(watch):
    body = """
        void ignore(int number) {}
        sigaction(SIGALRM, &(struct sigaction){.sa_handler = ignore}, NULL);
        setitimer(ITIMER_REAL, &(struct itimerval){{0, 100}, {0, 100}}, NULL);
        for (char name[] = "A"; *name <= 'Z'; ++*name) CHECK(!mkdir(name, 0755));
    """
    watch.run(watch.main(body, "-O1"))
    assert len(watch.journal.questions) == 26
    assert watch.is_complete
