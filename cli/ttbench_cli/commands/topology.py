"""`ttbench topology`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ttbench.errors import InvalidInput
from ttbench_cli.options import AsJson
from ttbench_cli.terminal import print_json, print_table, say

if TYPE_CHECKING:
    from ttbench.models.topology import Topology

app = typer.Typer()


@app.command()
def topology(
    file: Annotated[
        Path | None, typer.Argument(help="A cluster descriptor to read, with no service.")
    ] = None,
    cluster: Annotated[
        str | None, typer.Option(metavar="NAME", help="A mock or a simulator, not the cards.")
    ] = None,
    svg: Annotated[Path | None, typer.Option(metavar="FILE", help="Draw it there.")] = None,
    save: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write a descriptor for a mock worker.")
    ] = None,
    set_file: Annotated[
        bool, typer.Option("--set", help="Admins: make FILE the service's topology.")
    ] = False,
    unset: Annotated[
        bool, typer.Option("--unset", help="Admins: go back to what workers report.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Show the chips and the Ethernet links between them."""
    from ttbench.topology.descriptor import read_descriptor
    from ttbench.topology.drawing import draw
    from ttbench_cli.service import connect

    if set_file and not file:
        raise InvalidInput("name the descriptor: ttbench topology FILE --set")
    if file and (cluster or save or unset):
        raise InvalidInput("--cluster, --save and --unset are about the service, so take no FILE")
    if file:
        found = read_descriptor(file)
    if set_file or not file:
        with connect() as client:
            if unset:
                client.unset_topology()
            found = client.set_topology(file.read_bytes()) if file else client.topology(cluster)
            if save:
                save.write_text(client.cluster_descriptor(cluster), encoding="utf-8")
    if svg:
        svg.write_text(draw(found), encoding="utf-8")
    if as_json:
        print_json(found)
    else:
        _print_topology(found)


def _print_topology(found: "Topology") -> None:
    from ttbench.topology.drawing import caption

    if not found.chips:
        say("No worker has reported a chip.")
        return
    say(caption(found) + (", from an operator's file" if found.source == "operator" else "") + "\n")
    print_table(
        ("chip", "arch", "board", "host", "PCI address", "x,y,rack,shelf", "unique id"),
        (
            (
                *(chip.id, chip.arch, chip.board, chip.host),
                chip.pci_address if chip.pcie else "no PCIe",
                chip.coordinates and ",".join(str(value) for _, value in chip.coordinates),
                chip.unique_id,
            )
            for chip in found.chips
        ),
        "",
    )
    _print_links(found)
    if found.other_clusters:
        say(f"\nAlso, with --cluster: {', '.join(found.other_clusters)}")


def _print_links(found: "Topology") -> None:
    from ttbench.topology.descriptor import bundles

    say("")
    print_table(
        ("chips", "links", "usable (estimate)", "nominal Gb/s each", "channels"),
        (
            (
                f"{a}-{b}",
                len(links),
                sum(not link.reserved for link in links),
                links[0].gbit_s,
                " ".join("{}-{}".format(*link.channels) for link in links),
            )
            for (a, b), links in bundles(found.links).items()
        ),
        "No links between these chips.",
    )
    if found.outside_links:
        say("\nLinks that leave the cluster:")
        rows = (tuple(link.model_dump().values()) for link in found.outside_links)
        print_table(("chip", "channel", "to unique id", "its channel", "nominal Gb/s"), rows, "")
