"""A fresh machine that takes every pass from a distant store."""

import asyncio
import shutil
import socket
import threading

from benchmarks import projects
from benchmarks.bench import Bench, Sample, table, timed_doit
from doit_cross.reports.text import size
from support.servers import reserved_port, results_store

_TESTS = 5000
_DELAY_SECONDS = 0.02


def shared_passes(bench: Bench) -> str:
    ci, laptop = (projects.many_files(bench.folder / name, _TESTS, files=0) for name in ("ci", "laptop"))
    for root in (ci, laptop):
        projects.write_noise(root / "data/000/00002.bin", 0)
        timed_doit(["test_server", "--test_name=test_0"], root)

    def fresh() -> Sample:
        shutil.rmtree(laptop / ".doit-cross/passes")
        return timed_doit(["test_server"], laptop)

    rows = []
    for kind in ("redis", "nginx"):
        with reserved_port() as port, results_store(kind, port, bench.folder / kind) as address:
            distant = address.replace(f":{port}", f":{_relay(port)}")
            (ci / "doit-cross.local.toml").write_text(f'results = {{remote = "{distant}", write = true}}')
            (laptop / "doit-cross.local.toml").write_text(f'results.remote = "{distant}"')
            timed_doit(["test_server"], ci)
            [sample] = bench.medians(fresh)
            rows.append([kind, sample, size(sample.memory), int(sample.tests_run)])
    return table(["Store", "One run", "Peak memory", "Tests run"], rows)


def _relay(port: int) -> int:
    """Return a port that leads to this one, and delays each request."""

    async def copy(reader: asyncio.StreamReader, writer: asyncio.StreamWriter, delay: float) -> None:
        loop = asyncio.get_running_loop()
        while data := await reader.read(1 << 16):
            loop.call_later(delay, writer.write, data)
        loop.call_later(delay, writer.close)

    async def join(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        await asyncio.sleep(_DELAY_SECONDS)  # the handshake
        answers, requests = await asyncio.open_connection("127.0.0.1", port)
        await asyncio.gather(copy(reader, requests, _DELAY_SECONDS), copy(answers, writer, 0), return_exceptions=True)

    async def serve() -> None:
        await (await asyncio.start_server(join, sock=listener)).serve_forever()

    listener = socket.create_server(("127.0.0.1", 0))
    threading.Thread(target=asyncio.run, args=[serve()], daemon=True).start()
    return listener.getsockname()[1]
