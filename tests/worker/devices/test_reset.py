import pytest

from ttbench.errors import InvalidInput

A, B = "0000:01:00.0", "0000:c1:00.0"


class Tool:
    """A reset command that only writes down how it was called."""

    def __init__(self, folder):
        self.path, self.calls = folder / "tt-smi", folder / "calls"
        self.command = f"{self.path} -r"
        self.then("true")

    def then(self, line):
        record = f'echo "$TT_VISIBLE_DEVICES$PGPASSWORD $*" >> {self.calls}'
        self.path.write_text(f"#!/bin/sh\n{record}\n{line}\n")
        self.path.chmod(0o755)

    def called(self):
        return self.calls.read_text().splitlines() if self.calls.exists() else []


@pytest.fixture
def tool(tmp_path):
    return Tool(tmp_path)


def test_reset_is_opt_in(host, supervisors):
    host.add_chip(0, A)
    assert supervisors("tt:0").reset() == "no reset command is set"


def test_it_names_the_chips_present_node_and_no_other(host, supervisors, tool, monkeypatch):
    monkeypatch.setenv("PGPASSWORD", "secret")
    host.add_chip(0, A)
    host.add_chip(1, B)
    supervisor = supervisors("tt:1", reset_command=tool.command)
    host.renumber(1, 4)
    host.renumber(0, 1)
    assert supervisor.reset() is None
    assert tool.called() == [f"{B} -r {host.node(4)}"]


def test_the_node_goes_where_the_command_says(host, supervisors, tool):
    host.add_chip(0, A)
    assert supervisors("tt:0", reset_command=f"{tool.command} {{node}} --no_reinit").reset() is None
    assert tool.called() == [f"{A} -r {host.node(0)} --no_reinit"]


@pytest.mark.parametrize(
    ("card", "trouble", "reason"),
    [
        ("p150a", lambda host: host.held_by(0, 4711), "held by process 4711"),
        ("p150a", lambda host: host.held_by(0, 0), "another container"),
        ("p150a", lambda host: host.node(0).unlink(), "no device node"),
        ("p150a", lambda host: (host.root / "proc/driver/tenstorrent/0/pids").unlink(), "who"),
        ("p300c", lambda host: host.held_by(1, 4711), f"chip {B} is held"),
        ("galaxy-wormhole", lambda host: None, "a Galaxy is never reset"),
        ("unknown", lambda host: None, "may be in a Galaxy"),
    ],
)
def test_an_unsafe_reset_is_not_run(host, supervisors, tool, card, trouble, reason):
    host.add_chip(0, A, card, serial="7")
    host.add_chip(1, B, card, serial="7")
    supervisor = supervisors("tt:0", reset_command=tool.command)
    trouble(host)
    assert reason in supervisor.reset()
    assert tool.called() == []


def test_a_p300_is_reset_only_while_no_worker_has_its_other_chip(host, supervisors, tool):
    host.add_chip(0, A, "p300c", serial="7")
    host.add_chip(1, B, "p300c", serial="7")
    host.add_chip(2, "0000:e1:00.0", "p300c", serial="8")
    host.held_by(2, 4711)
    supervisor, neighbour = supervisors("tt:0", reset_command=tool.command), supervisors("tt:1")
    neighbour.hold()
    assert f"chip {B} is held by another worker" in supervisor.reset()
    neighbour.release()
    assert supervisor.reset() is None
    assert len(tool.called()) == 1


def test_only_a_card_is_reset(supervisors, tool):
    assert supervisors("cpu", reset_command=tool.command).reset() == "only a card can be reset"
    assert tool.called() == []


@pytest.mark.parametrize("rest", ["-r all", "-r 0", "-r 0,1", f"-r {A}", "-glx_reset", "-r '"])
def test_a_command_that_could_reach_other_chips_is_refused_at_once(supervisors, tool, rest):
    with pytest.raises(InvalidInput, match="reset command"):
        supervisors("cpu", reset_command=f"{tool.path} {rest}")


def test_a_failure_is_reported(host, supervisors, tool):
    host.add_chip(0, A)
    supervisor = supervisors("tt:0", reset_command=tool.command)
    tool.then("echo no luck; exit 3")
    assert supervisor.reset() == "the reset command exited with status 3: no luck"
    tool.path.unlink()
    assert "No such file" in supervisor.reset()


def test_a_reset_has_a_deadline(host, supervisors, tool):
    host.add_chip(0, A)
    tool.then("sleep 600")
    supervisor = supervisors("tt:0", reset_command=tool.command, reset_timeout_s=0.2)
    assert supervisor.reset() == "the reset did not end within 0.2 s"
