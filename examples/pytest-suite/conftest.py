"""The `backend` fixture: ttnn on the job's chip, or NumPy with `--cpu`."""

import os

import numpy as np
import pytest


class Cpu:
    rounds = 100

    def upload(self, values):
        return values

    def download(self, tensor):
        return tensor

    def matmul(self, left, right):
        return left @ right

    def concat(self, left, right):
        return np.concatenate([left, right])

    def synchronize(self):
        pass


class Chip:
    # A simulator's times say nothing, and ttbench drops them. One round still checks the answer.
    rounds = 1 if os.environ.get("TT_METAL_SIMULATOR") else 100

    def __init__(self, ttnn, device):
        self.ttnn, self.device = ttnn, device

    def upload(self, values):
        form = {"data_type": self.ttnn.bfloat16, "layout": self.ttnn.TILE_LAYOUT}
        return self.ttnn.Tensor(tensor=values, device=self.device, **form)

    def download(self, tensor):
        return self.ttnn.to_dtype(tensor.cpu(), self.ttnn.float32).to_numpy()

    def matmul(self, left, right):
        return self.ttnn.matmul(left, right, core_grid=self.ttnn.CoreGrid(x=1, y=1))

    def concat(self, left, right):
        return self.ttnn.concat([left, right], dim=0)

    def synchronize(self):
        self.ttnn.synchronize_device(self.device)


def pytest_addoption(parser):
    parser.addoption("--cpu", action="store_true", help="time NumPy, with no chip")


@pytest.fixture(scope="session")
def backend(request):
    if request.config.getoption("--cpu"):
        yield Cpu()
        return
    import ttnn

    device = ttnn.open_device(device_id=0)
    yield Chip(ttnn, device)
    ttnn.close_device(device)
