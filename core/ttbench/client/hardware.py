from ttbench.client.http import Connection


class HardwareCalls(Connection):
    pass
