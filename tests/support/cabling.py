"""Descriptors of imaginary hosts that are cabled together."""

import yaml


def descriptor_text(ids, cables):
    """What the host with these unique ids sees. A cable is two (unique id, channel) ends."""
    own = {unique_id: number for number, unique_id in enumerate(ids)}
    within, leaving = [], []
    for cable in cables:
        (a, a_channel), (b, b_channel) = cable if cable[0][0] in own else reversed(cable)
        if a in own:
            near = {"chip": own[a], "chan": a_channel}
            if b in own:
                within.append([near, {"chip": own[b], "chan": b_channel}])
            else:
                leaving.append([near, {"remote_chip_id": b, "chan": b_channel}])
    return yaml.safe_dump(
        {
            "arch": dict.fromkeys(own.values(), "blackhole"),
            "chip_unique_ids": dict(enumerate(ids)),
            "chips_with_mmio": [{number: number} for number in own.values()],
            "ethernet_connections": within,
            "ethernet_connections_to_remote_devices": leaving,
        }
    )


def chain(count):
    """Each host's text. Host N has chips N1 and N2, and two cables lead on to the next host."""
    hosts = range(1, count + 1)
    cables = [((10 * n + 1, 4), (10 * n + 2, 4)) for n in hosts]
    cables += [((10 * n + 2, c), (10 * n + 11, c)) for n in hosts[:-1] for c in (8, 9)]
    return [descriptor_text([10 * n + 1, 10 * n + 2], cables) for n in hosts]


def write_chain(folder, count, name="lab{}.yaml"):
    paths = [folder / name.format(n + 1) for n in range(count)]
    for path, text in zip(paths, chain(count), strict=True):
        path.parent.mkdir(exist_ok=True)
        path.write_text(text)
    return paths


def counts(topology):
    """Hosts, chips, links, those of them between hosts, and outside links."""
    sizes = map(len, (topology.hosts, topology.chips, topology.links))
    return *sizes, topology.links_between_hosts, len(topology.outside_links)
