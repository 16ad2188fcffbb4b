"""Devices, their usage and topology, and the ops that they run."""

from typing import Any

from ttbench.client.calls import Calls, query_of, segment
from ttbench.models.devices import Device
from ttbench.models.ops import OpInfo
from ttbench.models.topology import Topology
from ttbench.models.usage import Usage


class DeviceCalls(Calls):
    def devices(self) -> list[Device]:
        return list(self._items(Device, "/devices", {}))

    def device(self, name: str) -> Device:
        """By its name, or by a SPEC that only one device has."""
        return self._device("GET", name)

    def reserve_device(self, name: str, seconds: float) -> Device:
        """The device is yours once its `reservation.since` is set. Its `warnings` say if you got
        less time than you asked for."""
        return self._device("POST", name, "/reserve", json={"seconds": seconds})

    def release_device(self, name: str) -> Device:
        return self._device("POST", name, "/release")

    def drain_device(self, name: str) -> Device:
        return self._device("POST", name, "/drain")

    def resume_device(self, name: str) -> Device:
        return self._device("POST", name, "/resume")

    def drain_host(self, host: str) -> list[Device]:
        """Drain each of the host's devices. Their running cases finish first."""
        reply = self._request("POST", f"/hosts/{segment(host)}/drain")
        return list(map(Device.model_validate, reply.json()["items"]))

    def resume_host(self, host: str) -> list[Device]:
        reply = self._request("POST", f"/hosts/{segment(host)}/resume")
        return list(map(Device.model_validate, reply.json()["items"]))

    def remove_device(self, name: str) -> None:
        self._request("DELETE", f"/devices/{segment(name)}")

    def usage(self, by: str = "user", **filters: Any) -> Usage:
        """Chip-seconds, jobs and waits, by `user`, `device` or `label:KEY`. `filters` may give
        `since`, `until`, `step`, `user`, `device` and `labels`."""
        reply = self._request("GET", "/usage", query_of({"by": by, **filters}))
        return Usage.model_validate_json(reply.content)

    def ops(self) -> list[OpInfo]:
        """Every op that a job may name."""
        return [OpInfo.model_validate(op) for op in self._request("GET", "/ops").json()["items"]]

    def topology(self, cluster: str | None = None, *, host: str | None = None) -> Topology:
        """The chips and links of the cards, or of one of its `other_clusters`."""
        response = self._request("GET", "/topology", {"cluster": cluster, "host": host})
        return Topology.model_validate(response.json())

    def cluster_descriptor(self, cluster: str | None = None, *, host: str | None = None) -> str:
        """The topology as YAML that a mock worker can open."""
        return self._request("GET", "/topology.yaml", {"cluster": cluster, "host": host}).text

    def set_topology(
        self, descriptor: str | bytes, *, host: str | None = None, label: str | None = None
    ) -> Topology:
        """Describe the cards, or one host's, in place of what workers report. Admins only."""
        headers = {"Content-Type": "application/yaml"}
        names = {"host": host, "label": label}
        response = self._request("PUT", "/topology", names, content=descriptor, headers=headers)
        return Topology.model_validate(response.json())

    def unset_topology(self, *, host: str | None = None) -> None:
        """Go back to what workers report, or forget one host's file. Admins only."""
        self._request("DELETE", "/topology", {"host": host})

    def _device(self, method: str, name: str, action: str = "", **request: Any) -> Device:
        reply = self._request(method, f"/devices/{segment(name)}{action}", **request)
        return Device.model_validate_json(reply.content)
