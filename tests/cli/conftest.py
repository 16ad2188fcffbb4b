import sys

import pytest

from ttbench_cli.main import main


@pytest.fixture
def ttbench(service, monkeypatch, capsys):
    """Runs a command in this process, and gives its status and all that it printed."""
    monkeypatch.setenv("TTBENCH_URL", service.url)
    monkeypatch.setenv("TTBENCH_TOKEN", service.token)

    def run(*words):
        monkeypatch.setattr(sys, "argv", ["ttbench", *map(str, words)])
        with pytest.raises(SystemExit) as ending:
            main()
        return ending.value.code, "".join(capsys.readouterr())

    return run
