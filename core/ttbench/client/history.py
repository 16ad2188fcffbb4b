from ttbench.client.http import Connection


class HistoryCalls(Connection):
    pass
