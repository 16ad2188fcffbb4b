"""Chips, and the Ethernet links between them."""

from typing import Literal

from pydantic import BaseModel, Field


class Coordinates(BaseModel):
    x: int
    y: int
    rack: int
    shelf: int


class Chip(BaseModel):
    id: int = Field(description="A file's own number, or the chip's place in a merged list")
    id_in_file: int | None = Field(default=None, description="Its number in its host's own file")
    unique_id: str | None = Field(default=None, description="16 hexadecimal digits")
    arch: str
    board: str | None = Field(default=None, description="Its type, such as n300 or p150")
    board_id: str | None = Field(default=None, description="The same for the chips of one board")
    pcie: bool = Field(description="False for a chip that the host reaches only by Ethernet")
    pci_address: str | None = None
    coordinates: Coordinates | None = None
    host: str | None = None
    devices: list[str] = Field(default=[], description="The devices that reported this chip")


class Link(BaseModel):
    chips: tuple[int, int]
    channels: tuple[int, int]
    reserved: bool = Field(default=False, description="Taken by dispatch: an estimate")
    gbit_s: int | None = Field(description="The nominal rate, each way")
    between_hosts: bool = Field(default=False, description="Its chips are in different hosts")


class OutsideLink(BaseModel):
    """A link to a chip that is not in the cluster."""

    chip: int
    channel: int
    remote_unique_id: str
    remote_channel: int
    gbit_s: int | None


class Topology(BaseModel):
    cluster: str | None = Field(default=None, description="`cards`, or a mock or a simulator")
    source: Literal["file", "operator", "workers"] = "file"
    fidelity: Literal["measured", "mock", "simulated"] | None = None
    other_clusters: list[str] = Field(default=[], description="What else `cluster` may ask for")
    hosts: list[str] = Field(default=[], description="Those that `chips` name, in their order")
    chips: list[Chip] = []
    links: list[Link] = []
    outside_links: list[OutsideLink] = []
    usable_links: int = Field(default=0, description="Those of `links` that are not reserved")
    links_between_hosts: int = Field(default=0, description="Those of `links` that join two hosts")
    reserved_is_estimate: bool = Field(
        default=True, description="A descriptor does not record which links dispatch takes"
    )
