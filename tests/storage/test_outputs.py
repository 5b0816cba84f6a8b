from pathlib import Path

import pytest

from mogecash.storage.outputs import is_stream


@pytest.mark.parametrize("path", ["/dev/stdout", "/dev/fd/63", "/proc/self/fd/1"])
def test_is_stream_accepts_descriptors(path):
    assert is_stream(Path(path))


@pytest.mark.parametrize("path", ["/data/fd/out.csv", "/data/fd/1", "/dev/stdata.csv"])
def test_is_stream_rejects_files_with_similar_paths(path):
    assert not is_stream(Path(path))
