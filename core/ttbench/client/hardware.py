"""Calls about ops and the topology."""

from ttbench.client.http import Connection
from ttbench.models.ops import OpInfo
from ttbench.models.topology import Topology


class HardwareCalls(Connection):
    def ops(self) -> list[OpInfo]:
        """Every op that a job may name."""
        return [OpInfo.model_validate(op) for op in self._request("GET", "/ops").json()["items"]]

    def topology(self, cluster: str | None = None) -> Topology:
        """The chips and links of the cards, or of one of its `other_clusters`."""
        response = self._request("GET", "/topology", {"cluster": cluster})
        return Topology.model_validate(response.json())

    def cluster_descriptor(self, cluster: str | None = None) -> str:
        """The topology as YAML that a mock worker can open."""
        return self._request("GET", "/topology.yaml", {"cluster": cluster}).text

    def set_topology(self, descriptor: str | bytes) -> Topology:
        """Describe the cards by this YAML, in place of what workers report. Admins only."""
        headers = {"Content-Type": "application/yaml"}
        response = self._request("PUT", "/topology", content=descriptor, headers=headers)
        return Topology.model_validate(response.json())

    def unset_topology(self) -> None:
        """Go back to what workers report. Admins only."""
        self._request("DELETE", "/topology")
