"""All traffic here stays inside the network namespace of a node that the tests started."""

CONNECT = "timeout 3 bash -c ': > /dev/tcp/{}/9'"
NO_ANSWER = 124  # A closed port would answer at once.


def counters(cluster, node):
    names, values = [
        row.split() for row in cluster.network_table(node, "snmp").splitlines() if row.startswith("Ip:")
    ]
    return dict(zip(names[1:], map(int, values[1:]), strict=True))


def test_a_guests_packets_reach_its_tap_and_go_no_further(cluster):
    guest, neighbour = (cluster.create(node_name="node-1") for _ in range(2))
    gateway = cluster.shell(guest, "ip route show default").split()[2]
    cluster.shell(guest, f"sudo ip route add {neighbour['address']} via {gateway}")
    before = counters(cluster, "node-1")
    for target in (gateway, neighbour["address"]):
        assert cluster.execute(guest, "sh", "-c", CONNECT.format(target))["exit_code"] == NO_ANSWER
    after = counters(cluster, "node-1")
    assert after["InReceives"] >= before["InReceives"] + 2
    assert (after["InDelivers"], after["ForwDatagrams"]) == (before["InDelivers"], before["ForwDatagrams"])


def test_each_node_has_its_own_namespace_with_a_way_out(cluster):
    cluster.create(node_name="node-1")
    devices = {
        it: [row.split(":")[0].strip() for row in cluster.network_table(it, "dev").splitlines()[2:]]
        for it in ("node-1", "node-2")
    }
    assert [sum(name.startswith("cw") for name in names) for names in devices.values()] == [1, 0]
    for node in devices:
        assert ["uplink", "00000000"] in [
            row.split()[:2] for row in cluster.network_table(node, "route").splitlines()
        ]
    assert len(cluster.processes("slirp4netns", "--disable-host-loopback")) == 2
    with open("/proc/net/dev") as host:
        assert not {"uplink", "cw2"} & {row.split(":")[0].strip() for row in host}
