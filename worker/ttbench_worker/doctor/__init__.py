"""What a machine lacks for each kind of device. All of it runs on a light install."""

from ttbench_worker.doctor.finding import faults
from ttbench_worker.doctor.software import check_ttnn, check_wolfpine


def simulator_problem() -> str | None:
    """One line on why `sim:blackhole` cannot run here."""
    found = faults([*check_ttnn(), check_wolfpine()])
    return found[0].detail if found else None
