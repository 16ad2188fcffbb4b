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
    files: Annotated[
        list[Path] | None,
        typer.Argument(
            metavar="[FILE]...", help="Cluster descriptors, one for each host. Needs no service."
        ),
    ] = None,
    host: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME", help="Each FILE's host, in order. With no FILE, only this host."
        ),
    ] = None,
    cluster: Annotated[
        str | None, typer.Option(metavar="NAME", help="A mock or a simulator, not the cards.")
    ] = None,
    svg: Annotated[Path | None, typer.Option(metavar="FILE", help="Draw it there.")] = None,
    save: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write a descriptor for a mock worker.")
    ] = None,
    set_file: Annotated[
        bool, typer.Option("--set", help="Admins: give each FILE to the service.")
    ] = False,
    unset: Annotated[
        bool, typer.Option("--unset", help="Admins: go back to what workers report.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Show the chips and the Ethernet links between them."""
    from ttbench.topology.drawing import draw

    if set_file and not files:
        raise InvalidInput("name the descriptor: ttbench topology FILE --set")
    if files and (cluster or save or unset):
        raise InvalidInput("--cluster, --save and --unset are about the service, so take no FILE")
    if files:
        found = _from_files(files, host or [], set_files=set_file)
    elif host and len(host) > 1:
        raise InvalidInput("with no FILE, give --host once")
    else:
        found = _from_service(cluster, host[0] if host else None, save, unset=unset)
    if svg:
        svg.write_text(draw(found), encoding="utf-8")
    if as_json:
        print_json(found)
    else:
        _print_topology(found)


def _from_files(paths: list[Path], names: list[str], *, set_files: bool) -> "Topology":
    from ttbench.topology import descriptor, hosts
    from ttbench_cli.service import connect

    files = hosts.read_files(paths, names)  # all are checked before any is sent
    if not set_files:
        return hosts.join(list(files.values()))[0]
    with connect() as client:
        for path, file in files.items():
            # A name from a path is only a label, unless the file would replace all the others.
            host = file.host if names or not file.far_ids else None
            label = file.host or hosts.names_from([path])[path]
            found = client.set_topology(
                descriptor.dump(file.descriptor), host=host or None, label=label
            )
    return found


def _from_service(
    cluster: str | None, host: str | None, save: Path | None, *, unset: bool
) -> "Topology":
    from ttbench_cli.service import connect

    with connect() as client:
        if unset:
            client.unset_topology(host=host)
            host = None  # show what is left
        found = client.topology(cluster, host=host)
        if save:
            save.write_text(client.cluster_descriptor(cluster, host=host), encoding="utf-8")
    return found


def _print_topology(found: "Topology") -> None:
    from ttbench.topology.drawing import caption

    if not found.chips:
        say("No worker has reported a chip.")
        return
    origin = ", from an operator's file" + ("s" if len(found.hosts) > 1 else "")
    say(caption(found) + (origin if found.source == "operator" else "") + "\n")
    renumbered = any(chip.id_in_file not in (None, chip.id) for chip in found.chips)
    print_table(
        (
            *("chip", "arch", "board", "host"),
            *(["in its file"] if renumbered else []),
            *("PCI address", "x,y,rack,shelf", "unique id"),
        ),
        (
            (
                *(chip.id, chip.arch, chip.board, chip.host),
                *([chip.id_in_file] if renumbered else []),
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
    from ttbench.topology.merge import host_bundles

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
    if between := host_bundles(found):
        say("\nOf those, the links between hosts:")
        pairs = (
            (*hosts, len(links), " ".join(f"{a}-{b}" for a, b in bundles(links)))
            for hosts, links in between.items()
        )
        print_table(("host", "to host", "links", "chips"), pairs, "")
    if found.outside_links:
        say("\nLinks that leave the cluster:")
        rows = (tuple(link.model_dump().values()) for link in found.outside_links)
        print_table(("chip", "channel", "to unique id", "its channel", "nominal Gb/s"), rows, "")
