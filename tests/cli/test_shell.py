"""`ttbench shell` on the CPU. tests/acceptance/test_gangs.py has it on chips."""

import os
import pty
import subprocess

import psutil

from tests.support.stack import TTBENCH, alive, environment


def test_what_ignores_sigint_is_not_waited_for(cpu_stack):
    done = cpu_stack.cli("shell", "--", "sh", "-c", "sleep 500 >/dev/null 2>&1 & echo $!; exit 4")
    assert done.returncode == 4 and "waiting" not in done.stderr
    pid = int(done.stdout)
    assert not (psutil.pid_exists(pid) and alive([psutil.Process(pid)]))


def test_a_shell_with_a_prompt_ends_when_the_time_is_up(cpu_stack):
    keyboard, terminal = pty.openpty()
    done = subprocess.run(
        [*TTBENCH, "shell", "--for", "3s", "--", "bash", "--norc", "-i"],
        env=environment(url=cpu_stack.url, token=cpu_stack.token),
        stdin=terminal,
        capture_output=True,
        text=True,
        start_new_session=True,
    )
    os.close(keyboard)
    os.close(terminal)
    assert done.returncode == 124 and "its time is up" in done.stderr
    assert "waiting up to 20 s" not in done.stderr


def test_a_command_that_does_not_exist_gives_the_chip_back(cpu_stack):
    done = cpu_stack.cli("shell", "--", "no-such-program")
    assert done.returncode == 127 and "could not start 'no-such-program'" in done.stderr
    assert next(cpu_stack.client.jobs(kind="lease")).exit_status == 127
