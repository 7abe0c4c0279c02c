"""The gzip writer behind every .tar.gz."""

import gzip
import io
import random

import pytest

from doit_cross.packaging import parallel_gzip


@pytest.mark.parametrize("size", [0, 1, 1 << 19, (1 << 19) + 1, 3_000_000])
def test_the_bytes_depend_only_on_the_content(size, monkeypatch):
    content, results = (random.Random(0).randbytes(9973) * 301)[:size], set()
    for cores, piece in ((1, 4099), (5, 2_000_000)):
        monkeypatch.setattr(parallel_gzip, "core_count", lambda cores=cores: cores)
        file = io.BytesIO()
        with parallel_gzip.GzipWriter(file) as writer:
            for at in range(0, size, piece):
                writer.write(content[at : at + piece])
        results.add(file.getvalue())
    (packed,) = results
    assert gzip.decompress(packed) == content
    assert len(packed) < 1.1 * len(gzip.compress(content, 6))
