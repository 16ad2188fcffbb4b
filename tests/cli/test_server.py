"""What the commands that run the service say as they start."""

import pytest

from tests.support.hosts import host  # noqa: F401
from tests.support.servers import until
from tests.support.stack import Stack


@pytest.mark.slow
@pytest.mark.parametrize(
    "command", ["up --port 0 --device cpu", "worker --device cpu", "api --port 0"]
)
def test_a_data_folder_on_nfs_is_named(host, tmp_path, command):  # noqa: F811
    host.write("proc/mounts", f"a / ext4 rw 0 0\nb {tmp_path} nfs4 rw 0 0")
    stack = Stack(tmp_path / "stack", system_root=host.root)
    try:
        process = stack.spawn(*command.split())
        until(lambda: process.poll() is not None or "nfs4" in stack.log_file.read_text(), "a word")
    finally:
        stack.stop()
    assert "is on nfs4, where SQLite is unsafe" in stack.log_file.read_text()
