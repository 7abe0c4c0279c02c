"""`upload`, to a folder and to a real server on loopback."""

import base64
import contextlib
import io
import shutil
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

import pytest

from doit_cross.config.release import Upload
from doit_cross.model.errors import Failed, Unavailable, UsageError
from doit_cross.model.options import Options
from doit_cross.reports.console import open_console
from doit_cross.state.session import Session
from doit_cross.state.step_context import StepContext
from doit_cross.steps.upload import UploadStep
from support.cli import Checkout, need

STEM = "net-1.0+a-armlinux.armv8.gcc"
NAMES = [f"{STEM}.tar.gz", f"{STEM}.manifest.json", f"{STEM}.sha256"]
SECRET = "correct-horse-battery"


class Repository(BaseHTTPRequestHandler):
    """Each PUT first takes the next of `faults`: a status, `lost` (no answer), `dropped` (not kept) or `raced`."""

    def log_message(self, *_):
        pass

    def answer(self, status, body=b""):
        self.send_response(status, f"you sent {self.headers['Authorization']}")
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Location", "/elsewhere")
        self.end_headers()
        self.wfile.write(body)

    def do_GET(self):
        content = self.server.files.get(unquote(self.path).removeprefix("/releases/"))
        if self.headers["Authorization"] != self.server.authorization:
            self.answer(401, str(self.headers).encode())
        else:
            self.answer(404 if content is None else 200, content or b"")

    def do_PUT(self):
        server, name = self.server, unquote(self.path).removeprefix("/releases/")
        content = self.rfile.read(int(self.headers["Content-Length"]))
        fault = server.faults.pop(0) if server.faults else None
        if fault == "raced":
            server.files[name] = b"theirs"
        if self.headers["Authorization"] != server.authorization:
            self.answer(401)
        elif isinstance(fault, int):
            self.answer(fault)
        elif name in server.files and self.headers["If-None-Match"] == "*":
            self.answer(412)
        else:
            server.files |= {} if fault == "dropped" else {name: content}
            if fault != "lost":
                self.answer(201)


@pytest.fixture
def server():
    with ThreadingHTTPServer(("127.0.0.1", 0), Repository) as server:
        server.files, server.faults, server.authorization = {}, [], None
        server.url = f"http://127.0.0.1:{server.server_port}/releases/"
        threading.Thread(target=server.serve_forever, args=[0.005], daemon=True).start()
        yield server
        server.shutdown()


def new_project(folder):
    need("cmake", "ninja", "aarch64-linux-gnu-gcc")
    rules = "cmake_minimum_required(VERSION 3.16)\nproject(net NONE)\ninstall(FILES notes DESTINATION .)"
    settings = '[publish]\nversion = "1.0+a"\n[upload]\nto = "{env:TO}"\ntoken_env = "WORD"'
    return Checkout(folder / "net", {"CMakeLists.txt": rules, "notes": "first", "doit-cross.toml": settings})


@pytest.fixture(scope="module")
def published(tmp_path_factory):
    project = new_project(tmp_path_factory.mktemp("upload"))
    project.doit("publish")
    return project.root / "dist"


@pytest.fixture
def root(published, tmp_path):
    shutil.copytree(published, tmp_path / "dist")
    return tmp_path


def upload(root, to, offline=False, **settings):
    with contextlib.closing(Session(root, Options(offline=offline), open_console(root, io.StringIO()))) as session:
        work = StepContext(session, "upload:dist")
        UploadStep(name="upload:dist", upload=Upload(to=to, **settings)).run(work)
        return work.result.status


def ours(root):
    return {name: (root / "dist" / name).read_bytes() for name in NAMES}


def test_the_verb_packs_sends_once_and_keeps_its_secret(tmp_path, server):
    project = new_project(tmp_path)
    project.env = {"TO": server.url, "WORD": SECRET}
    server.authorization = "Bearer another"
    outcomes = [project.doit("upload", code=2)]
    assert "check $WORD" in outcomes[0].output
    server.authorization = f"Bearer {SECRET}"
    outcomes += [project.doit("upload"), project.doit("upload")]
    assert [each.ran for each in outcomes[1:]] == [{"upload:dist"}, set()]
    sent = ours(project.root)
    assert list(server.files.items()) == list(sent.items())
    project.write({"notes": "second"})
    outcomes.append(project.doit("upload", code=1))
    assert ("already has a different file" in outcomes[-1].output, server.files) == (True, sent)
    assert SECRET not in repr(outcomes)
    assert not [path for path in tmp_path.rglob("*") if path.is_file() and SECRET.encode() in path.read_bytes()]


def test_to_a_folder(root):
    (root / "dist/stray.tar.gz").write_bytes(b"never audited")
    assert [upload(root, to) for to in ("out/v1", f"file://{root}/out/v1")] == ["ran", "fresh"]
    assert {path.name: path.read_bytes() for path in (root / "out/v1").iterdir()} == ours(root)


def test_a_refusal_sends_nothing(root):
    (root / "out").mkdir()
    (root / "out" / NAMES[-1]).write_bytes(b"theirs")
    with pytest.raises(Failed, match="already has a different file"):
        upload(root, "out")
    assert [path.read_bytes() for path in (root / "out").iterdir()] == [b"theirs"]
    upload(root, "out", replace=("*.sha256",))
    assert {path.name: path.read_bytes() for path in (root / "out").iterdir()} == ours(root)


def test_a_user_and_password_win_over_netrc(root, server, monkeypatch):
    (root / "netrc").write_text("machine 127.0.0.1 login other password wrong")
    for name, value in {
        "NETRC": root / "netrc",
        "DOIT_CROSS_UPLOAD_USER": "me",
        "DOIT_CROSS_UPLOAD_PASSWORD": "pä ss",
    }.items():
        monkeypatch.setenv(name, str(value))
    server.authorization = "Basic " + base64.b64encode("me:pä ss".encode()).decode()
    upload(root, server.url)
    assert server.files == ours(root)


def test_passing_faults_are_tried_again(root, server):
    server.faults = [503, None, "lost"]
    upload(root, server.url)
    assert server.files == ours(root)


def test_uploads_wait_between_retries_as_downloads_do(root, server, monkeypatch):
    waits = []
    monkeypatch.setattr("doit_cross.system.retries.pause", waits.append)
    server.faults = [503, 429, "lost", 502]
    with pytest.raises(Unavailable, match="HTTP 502"):
        upload(root, server.url)
    assert waits == [0.25, 0.5, 1]


@pytest.mark.parametrize(
    ("fault", "error", "words"),
    [
        (503, Unavailable, "HTTP 503"),
        (307, Unavailable, "the final URL"),
        ("dropped", Unavailable, "but is not at"),
        ("raced", Failed, "already has a different file"),
    ],
)
def test_what_did_not_arrive_is_no_success(root, server, fault, error, words):
    server.faults = [fault]
    with pytest.raises(error, match=words):
        upload(root, server.url, retries=0)
    assert set(server.files.values()) <= {b"theirs"}


@pytest.mark.parametrize("name", NAMES)
def test_only_what_passed_the_audit_goes_out(root, name):
    with (root / "dist" / name).open("ab") as file:
        file.write(b" ")
    with pytest.raises(Failed):
        upload(root, "out")
    assert not (root / "out").exists()


def test_a_package_from_other_sources_stays_home(root):
    need("git")
    for words in (["init"], ["commit", "--allow-empty", "-m", "later"]):
        subprocess.run(["git", *words], cwd=root, check=True, capture_output=True)
    with pytest.raises(Failed, match="from other sources"):
        upload(root, "out")
    assert not (root / "out").exists()


def test_bad_settings(root, server, monkeypatch):
    with pytest.raises(ValueError, match="must not hold credentials"):
        Upload(to=server.url.replace("//", "//me:word@"))
    for to in ("", server.url.replace("http", "ftp"), "http://"):
        with pytest.raises(UsageError, match=r"upload\.to"):
            upload(root, to)
    with pytest.raises(Unavailable, match="offline"):
        upload(root, server.url, offline=True)
    monkeypatch.setenv("DOIT_CROSS_UPLOAD_TOKEN", f"{SECRET}\nX: y")
    with pytest.raises(UsageError) as raised:
        upload(root, server.url)
    assert SECRET not in str(raised.value)
    shutil.rmtree(root / "dist")
    with pytest.raises(UsageError, match="no package"):
        upload(root, "out")


def test_nothing_is_sent_from_a_shard_or_from_uncommitted_work(tmp_path):
    project, server = new_project(tmp_path), tmp_path / "server"
    project.env = {"TO": str(server)}
    rules = "\nconfigure_file(notes ${CMAKE_SOURCE_DIR}/docs/generated COPYONLY)\ninstall(DIRECTORY docs DESTINATION .)"
    rules += "\nif(EXISTS ${CMAKE_SOURCE_DIR}/old.h)\nfile(RENAME old.h old.h.included)\nendif()"
    project.write({"old.h": "tracked"})
    project.edit("CMakeLists.txt", "DESTINATION .)", f"DESTINATION .){rules}")
    for words in (["init"], ["add", "."], ["commit", "-m", "first"]):
        subprocess.run(["git", *words], cwd=project.root, check=True, capture_output=True)
    assert "without --shard" in project.doit("upload", "--shard=2/2", code=3).output
    project.write({"notes": "edited", "docs/draft": "", "stray.log": ""})
    assert "uncommitted changes to docs/draft, notes" in project.doit("upload", code=3).output
    assert not server.exists()

    project.write({"doit-cross.local.toml": "upload.allow_dirty = true"})
    project.doit("upload", env={"TO": str(tmp_path / "nightly")})
    project.write({"notes": "first", "doit-cross.local.toml": ""})
    (project.root / "docs/draft").unlink()
    project.doit("upload")
    assert sorted(path.name for path in server.iterdir()) == sorted(NAMES)
