"""What is sent to a device, and what is kept there."""

import hashlib
import os
import random
import shutil
import subprocess
import threading
import tracemalloc

import pytest
from msgspec.structs import replace

from doit_cross.devices.base import MTIME_NS, Launch, Meter, SandboxSpec, SourceChanged
from doit_cross.devices.registry import DeviceRegistry
from doit_cross.devices.remote import delta
from doit_cross.model.errors import Unavailable
from support.bench import on_every_transport

MB = 1 << 20


def noise(size, seed=0):
    return random.Random(seed).randbytes(size)


def sent_to_read(bench, files, **more):
    """Have a test read these files, check what it saw, and return the bytes that this took."""
    bench.session.service(DeviceRegistry).start_agent(bench.opened_device, bench.build)
    before = bench.device.bytes_in
    sums = bench.says(["md5sum", *files], bench.sandbox_spec(files, **more))
    assert sums.split()[::2] == [hashlib.md5(content).hexdigest() for content in files.values()]
    return bench.device.bytes_in - before


def real_files(folder):
    return [path for path in folder.rglob("*") if path.is_file() and not path.is_symlink()]


def size_of(folder):
    return sum(path.stat().st_size for path in real_files(folder))


def test_a_content_is_sent_and_kept_once(bench, start_bench):
    model = noise(MB)
    assert MB < sent_to_read(bench, {"model": model}) < 1.1 * MB
    assert sent_to_read(bench, {"another/name": model}) < 20_000
    assert size_of(bench.device.ours) < 1.1 * MB
    bench.close()
    assert sent_to_read(bench, {"model": model}) < 20_000
    bench.close()
    assert sent_to_read(start_bench(bench.device, "another checkout"), {"model": model}) < 20_000


def test_missing_asks_the_device_and_writes_nothing(bench):
    sandbox_spec = bench.sandbox_spec({"a": "1", "b": "2"})
    assert bench.opened_device.missing([sandbox_spec]) == list(sandbox_spec.files)
    assert not bench.device.ours.exists()
    bench.opened_device.stage([sandbox_spec], Meter())
    assert bench.opened_device.missing([sandbox_spec]) == []
    shutil.rmtree(bench.device.ours)
    assert bench.opened_device.missing([sandbox_spec]) == list(sandbox_spec.files)


@on_every_transport
def test_only_changed_blocks_are_sent(bench):
    model = noise(4 * MB + 5)
    sent_to_read(bench, {"model": model})
    bench.close()
    for start, end in ((MB, MB + 1024), (2 * MB, 2 * MB), (100, 5000), (9 * MB, 9 * MB)):
        model = model[:start] + noise(1024, start) + model[end:]
        assert sent_to_read(bench, {"model": model}) < 250_000


def test_a_program_is_sent_as_its_difference_from_a_sibling(start_phone, start_bench):
    code = bytearray(noise(3 * MB))
    first = noise(500, 1) + code
    code[::64] = bytes(len(code[::64]))  # as addresses differ
    second = noise(1732, 2) + code[:MB] + noise(20_000, 3) + code[MB:]
    bench = start_bench(start_phone(rate=35))
    assert sent_to_read(bench, {"first": first}, programs=["first"]) > 3 * MB
    assert sent_to_read(bench, {"second": second}, programs=["second"]) < MB / 2
    assert sent_to_read(bench, {"other": noise(3 * MB, 4)}, programs=["other"]) > 3 * MB
    for path in real_files(bench.device.ours):  # the base is damaged, so the whole file has to follow
        if "contents" in str(path):
            path.write_bytes(b"damage")
    assert sent_to_read(bench, {"like": b"x" + noise(3 * MB, 4)}, programs=["like"]) > 3 * MB


def test_changed_blocks_need_no_dd(start_phone, start_bench):
    phone = start_phone()
    (phone.folder / "system/bin/dd").unlink()
    bench, model = start_bench(phone), noise(3 * MB)
    sent_to_read(bench, {"model": model})
    assert sent_to_read(bench, {"model": model[:MB] + b"new" + model[MB:]}) < 250_000


def test_changed_blocks_are_not_built_on_a_damaged_file(bench):
    model = noise(3 * MB)
    sent_to_read(bench, {"model": model})
    with max(real_files(bench.device.ours), key=os.path.getsize).open("r+b") as file:
        file.write(b"damage")
    assert sent_to_read(bench, {"model": model + b"more"}) > 3 * MB


@pytest.mark.parametrize("moment", ["before", "meanwhile"])
def test_blocks_changed_in_place_are_not_built_on_a_damaged_file(bench, monkeypatch, moment):
    model = noise(3 * MB)
    sent_to_read(bench, {"model": model})
    base = max(real_files(bench.device.ours), key=os.path.getsize)
    if moment == "before":
        overwrite_in_secret(base)
    else:
        monkeypatch.setattr(delta, "pieces", lambda *args, real=delta.pieces: overwrite_in_secret(base) or real(*args))
    assert sent_to_read(bench, {"model": b"edit" + model[4:]}) > 3 * MB


def test_a_block_that_is_edited_again_while_it_is_sent_is_refused(bench, monkeypatch):
    model = noise(3 * MB)
    sent_to_read(bench, {"model": model})
    spec = bench.sandbox_spec({"model": b"edit" + model[4:]})

    def edit_again(*args, real=delta.pieces):
        bench.sandbox_spec({"model": b"more" + model[4:]})
        return real(*args)

    monkeypatch.setattr(delta, "pieces", edit_again)
    with pytest.raises(SourceChanged):
        bench.says("true", spec)


def overwrite_in_secret(path):
    before = path.stat()
    path.write_bytes(b"x" * before.st_size)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def make_folder(path):
    path.unlink()
    path.mkdir()


def test_damage_is_mended_within_a_run_and_between_runs(bench):
    files = {"model": noise(MB), "small": b"small", "program": b"#!/bin/sh"}
    sent_to_read(bench, files, programs=["program"])
    harms = [
        overwrite_in_secret,
        lambda path: path.write_bytes(b""),
        os.unlink,
        lambda path: path.chmod(0),
        make_folder,
    ]
    for number, harm in enumerate(harms):
        if number % 2:
            bench.close()
        for path in real_files(bench.device.ours):
            if path.name.startswith("agent-") and not number % 2:
                continue  # a kernel lets nobody write to a running program, but qemu-user cannot ask for that
            if harm is not make_folder or "contents" in path.parts:
                harm(path)
            if path.name in ("lease", "holder") and path.exists():
                path.chmod(0o644)
        assert sent_to_read(bench, files, programs=["program"]) > MB


def test_a_file_in_place_of_one_of_our_folders_is_removed(bench):
    sent_to_read(bench, {"small": b"small"})
    bench.close()
    for name in ("contents", "sandboxes"):
        shutil.rmtree(path := bench.device.ours / "format-1" / name)
        path.touch()
    sent_to_read(bench, {"small": b"small"})


def test_a_write_through_a_link_reaches_no_other_test(bench):
    files = {"model": noise(MB)}
    bench.says("[ -h model ] && echo spoilt 1<>model", bench.sandbox_spec(files))
    assert sent_to_read(bench, files) > MB


@on_every_transport
def test_many_small_files_go_in_one_transfer_and_stay_laid_out(bench):
    files = {f"data/{number % 7}/{number}": noise(100, number) for number in range(500)}
    sandbox_spec = bench.sandbox_spec(files)
    look = "find data -type f | wc -l; cat data/*/* | wc -c"
    assert bench.says(f"{look}; touch data/leftover", sandbox_spec).split() == ["500", "50000"]
    bench.close()
    assert not list(bench.device.ours.rglob("leftover"))
    before = bench.device.bytes_in
    assert bench.says(look, sandbox_spec).split() == ["500", "50000"]
    assert bench.device.bytes_in - before < 20_000


def test_what_a_test_does_to_one_of_many_files_never_reaches_the_next(bench):
    sandbox_spec = bench.sandbox_spec({f"data/{number}": noise(10, number) for number in range(300)})
    look = "ls data | wc -l; cat data/* | md5sum; stat -c %a data/1"
    expected = bench.says(look, sandbox_spec)
    for deed in ("true", "cp -p data/2 data/1", "chmod 600 data/1", "rm data/1", "touch data/more"):
        assert bench.says(f"{look}; {deed}", sandbox_spec) == expected
    assert bench.says(look, sandbox_spec) == expected


def test_pushed_small_files_are_checked_on_the_device_and_sent_one_by_one(bench):
    files = {f"data/{number}": noise(1000, number) for number in range(300)}
    sandbox_spec = bench.sandbox_spec(files)
    bench.opened_device.stage([sandbox_spec], Meter(), whole=True)
    assert bench.opened_device.missing([sandbox_spec]) == []
    (damaged,) = bench.device.ours.rglob("data/7")
    damaged.write_bytes(noise(1000, 999))
    assert [file.path for file in bench.opened_device.missing([sandbox_spec])] == ["data/7"]
    before = bench.device.bytes_in
    assert bench.says("md5sum <data/7", sandbox_spec).split()[0] == hashlib.md5(files["data/7"]).hexdigest()
    assert bench.device.bytes_in - before < 30_000


def test_the_folder_stays_under_its_cap_and_the_oldest_goes_first(device, start_bench):
    bench = start_bench(device, max_size_mb=3.5)
    for seed in (0, 1, 2, 0, 3):
        sent_to_read(bench, {"model": noise(MB, seed)})
        assert size_of(device.ours) < 3.5 * MB
    assert sent_to_read(bench, {"model": noise(MB, 0)}) < 20_000
    assert sent_to_read(bench, {"model": noise(MB, 1)}) > MB
    bench.opened_device.stage([bench.sandbox_spec({f"m{seed}": noise(MB, seed)}) for seed in range(4, 10)], Meter())
    assert size_of(device.ours) < 3.5 * MB
    with pytest.raises(Unavailable, match="max_size_mb"):
        sent_to_read(bench, {"model": noise(4 * MB)})


def test_nothing_outside_our_folder_is_touched(device, start_bench):
    theirs = device.data / "local/tmp/their $folder's"
    (theirs / "contents").mkdir(parents=True)
    (theirs / "contents/keep").write_text("theirs")
    bench = start_bench(device, folder="/data/local/tmp/their $folder's", max_size_mb=1)
    bench.says(
        "ln -s ../../../contents out; mkdir locked; ln -s ../out locked; chmod 500 locked",
        bench.sandbox_spec({"a": ""}),
    )
    bench.says("true")
    bench.close()
    assert sorted(os.listdir(theirs)) == ["contents", "format-1"]
    assert (theirs / "contents/keep").read_text() == "theirs"
    assert os.listdir(theirs.parent) == [theirs.name]


def test_a_folder_that_cannot_be_written_is_named(device, start_bench):
    with pytest.raises(Unavailable, match=r"(?s)Read-only.*\[devices\] folder"):
        start_bench(device, folder="/usr/ours").says("true")


def test_a_folder_that_runs_no_programs_gives_no_verdict(device, start_bench):
    bench = start_bench(device, folder="/data/media")
    with pytest.raises(Unavailable, match="no program may run"):
        bench.run(["./test"], bench.sandbox_spec({"test": "#!/bin/sh"}, programs=["test"]))


def test_a_source_that_changed_is_not_staged_under_its_old_digest(any_bench):
    sandbox_spec = any_bench.sandbox_spec({"data": "old"})
    any_bench.sandbox_spec({"data": "new"})
    with pytest.raises(SourceChanged):
        any_bench.says("cat data", sandbox_spec)
    assert any_bench.says("cat data", any_bench.sandbox_spec({"data": "old"})) == "old"


def test_files_are_sent_while_a_test_runs(bench):
    following, started = bench.sandbox_spec({"model": noise(MB)}), threading.Event()
    with bench.opened_device.sandbox(bench.sandbox_spec(), Meter()) as sandbox:
        script = "echo started; while [ ! -e ../../contents/* ]; do sleep 0.02; done"
        sender = threading.Thread(target=lambda: started.wait(60) and bench.opened_device.stage([following], Meter()))
        sender.start()
        launch = Launch(argv=("sh", "-c", script), cwd=sandbox.path, timeout=60)
        assert sandbox.run(launch, lambda _: started.set()).code == 0
        sender.join()
    assert bench.opened_device.missing([following]) == []


@on_every_transport
def test_memory_does_not_grow_with_a_file_or_output(bench):
    sandbox_spec, counts = bench.sandbox_spec({"model": bytes(24 * MB)}), []
    bench.says("true")
    tracemalloc.start()
    try:
        bench.run("cat model", sandbox_spec, output=lambda data: counts.append(len(data)))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert sum(counts) == 24 * MB
    assert peak < 6 * MB


def test_debug_sections_stay_behind(shelf, start_bench, arm_program, tmp_path):
    (tmp_path / "dwarf").write_bytes(noise(3 * MB))
    add = ["aarch64-linux-gnu-objcopy", f"--add-section=.debug_ranges={tmp_path}/dwarf", arm_program, tmp_path / "fat"]
    subprocess.run(add, check=True)
    files, phone = {"fat": (tmp_path / "fat").read_bytes()}, shelf("adb")
    bench, before = start_bench(phone), phone.bytes_in
    sandbox_spec = bench.sandbox_spec(files, programs=["fat"])
    assert bench.says(["./fat"], sandbox_spec) == "on arm\n"
    assert phone.bytes_in - before < 200_000
    symbols = subprocess.run(["aarch64-linux-gnu-nm", next(phone.ours.rglob("fat"))], capture_output=True, check=True)
    assert b"faulty_kernel" in symbols.stdout
    bench.close()
    other = start_bench(phone, "other")
    assert other.opened_device.missing([sandbox_spec]) == []
    assert sent_to_read(start_bench(phone, "whole", strip_debug=False), files, programs=["fat"]) > 3 * MB


def test_a_file_that_takes_longer_than_our_patience_arrives_once(start_phone, start_bench):
    bench = start_bench(start_phone(rate=20), patience=2)
    assert 80 * MB < sent_to_read(bench, {"model": noise(80 * MB)}) < 81 * MB


def test_a_slow_link_gets_compressed_files(start_board, start_bench):
    bench = start_bench(start_board(rate=8))
    sent_to_read(bench, {"first": noise(2 * MB)})
    assert sent_to_read(bench, {"text": noise(MB // 2).hex().encode()}) < 0.7 * MB


def test_a_large_library_is_a_real_file_among_its_neighbours(bench, arm_program):
    content = arm_program.read_bytes() + bytes(MB)
    library, plugin = bench.sandbox_spec({"lib/libbig.so": content, "lib/plugin.so": content + b"other"}).files
    sandbox_spec = SandboxSpec((replace(library, role="library"), plugin))
    real_paths = bench.says("pwd -P; realpath lib/libbig.so; realpath lib/plugin.so", sandbox_spec).split()
    assert real_paths[1:] == [f"{real_paths[0]}/lib/libbig.so", f"{real_paths[0]}/lib/plugin.so"]


def test_a_copy_bears_the_date_that_it_is_given(bench):
    sandbox_spec = bench.sandbox_spec({"small": "1", "program": "#!/bin/sh"}, programs=["program"])
    assert bench.says("stat -c %Y small program", sandbox_spec).split() == [str(MTIME_NS // 10**9)] * 2


def test_the_bytes_to_send_are_known_before_they_go(start_board, start_bench):
    bench, model = start_bench(start_board(rate=8)), noise(3 * MB)

    def push(content):
        events = []
        sandbox_specs = [bench.sandbox_spec({"model": content})]
        meter = Meter(lambda count: events.append((0, count)), lambda count: events.append((count, 0)))
        bench.opened_device.stage(sandbox_specs, meter)
        planned, sent = map(sum, zip(*events, strict=True))
        assert planned == sent
        return events[0][0], sent

    assert push(model) == (3 * MB, 3 * MB)
    assert push(model + b"a patch") == (7, 7)
    first_planned, compressed = push(bytes(MB))
    assert (first_planned, compressed < MB / 10) == (MB, True)
