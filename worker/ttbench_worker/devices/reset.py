"""Resetting a card. `tt-smi -r` resets every chip on the host when it is given no valid target."""

import os
import re
import shlex
import signal
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path

from ttbench.errors import Conflict, InvalidInput
from ttbench.text import printable
from ttbench_worker.devices import environment, locks, sysfs
from ttbench_worker.devices.device import Device

_NODE = "{node}"
_OTHER_TARGET = re.compile(r"(?i)all|[0-9,]+|.*[0-9a-f]{2}\.[0-7]|/dev/.*|.*\.json|-+glx.*")


class _Refused(Exception):
    pass


def parse_command(command: str) -> list[str]:
    """The command's words. `{node}` stands for the chip's node, which otherwise comes last."""
    try:
        words = shlex.split(command)
    except ValueError as error:
        raise InvalidInput(f"the reset command cannot be read: {error}") from error
    if not words:
        raise InvalidInput("the reset command is empty")
    names = [Path(word).name for word in words]
    for word in words[names.index("tt-smi") + 1 :] if "tt-smi" in names else []:
        if _OTHER_TARGET.fullmatch(word):
            raise InvalidInput(f"the reset command may reset other chips: remove {word!r}")
    return words if _NODE in command else [*words, _NODE]


def reset(device: Device, words: list[str], timeout_s: float) -> str | None:
    """Say why it was not done, or failed. None proves nothing, as tt-smi hides its failures."""
    if device.kind != "card":
        return "only a card can be reset"
    try:
        for address in device.chips:
            _reset_chip(device, address, words, timeout_s)
    except (_Refused, Conflict, OSError) as error:
        return str(error)
    return None


def _reset_chip(device: Device, address: str, words: list[str], timeout_s: float) -> None:
    chip = sysfs.find_chip(address)
    if chip is None or not chip.node.exists():
        raise _Refused(f"chip {address} has no device node")
    card = chip.card or device.card
    if card is None:
        raise _Refused(f"chip {address} does not say what card it is, and may be in a Galaxy")
    if card.startswith("galaxy"):
        raise _Refused("a Galaxy is never reset")
    board = _board(chip, card)
    held = locks.acquire(locks.chip_lock(c.address) for c in board if c.address not in device.chips)
    try:
        for member in board:
            _require_unused(member)
        _run([word.replace(_NODE, str(chip.node)) for word in words], address, timeout_s)
    finally:
        locks.release(held)


def _board(chip: sysfs.Chip, card: str) -> list[sysfs.Chip]:
    """The chips that may share its board. A sick one can lose its serial, so doubt includes."""
    if not card.startswith("p300"):
        return [chip]
    return [
        other
        for other in sysfs.chips()
        if (other.card or card).startswith("p300")
        and (other.serial == chip.serial or not (other.serial and chip.serial))
    ]


def _require_unused(chip: sysfs.Chip) -> None:
    holders = chip.holders()
    if holders is None:
        raise _Refused(f"the driver does not say who holds chip {chip.address}")
    if holders:
        raise _Refused(f"chip {chip.address} is held by {sysfs.describe_process(holders[0])}")


def _run(words: list[str], address: str, timeout_s: float) -> None:
    with tempfile.TemporaryFile() as output:
        process = subprocess.Popen(
            words,
            env=environment.inherited(own_python=False) | {"TT_VISIBLE_DEVICES": address},
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
        try:
            status = process.wait(timeout_s)
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)
            with suppress(subprocess.TimeoutExpired):  # it may be stuck in the driver
                process.wait(5)
            raise _Refused(f"the reset did not end within {timeout_s:g} s") from None
        if status:
            output.seek(max(output.tell() - 500, 0))
            said = printable(output.read().decode(errors="replace")).strip()
            raise _Refused(f"the reset command exited with status {status}: {said}")
