"""A bridge for the containers, and their DNS server. Both exist only in run.sh's network namespace."""

import functools
import ipaddress
import socket
import struct
import threading

from support import run, scratch

SUBNET = ipaddress.ip_network("10.244.0.0/16")
GATEWAY = str(SUBNET[1])
TYPE_A, NO_SUCH_NAME = 1, 3


class Network:
    def __init__(self):
        # Functions from a name to its addresses, if they know it.
        self.zones = []
        self.numbers = iter(range(2, SUBNET.num_addresses - 1))
        bridge = f"link add pods type bridge\naddress add {GATEWAY}/16 dev pods\nlink set pods up\nlink set lo up\n"
        # Or the bridge takes the address of one of its ports, and changes it as they come and go.
        run("ip", "-batch", "-", input=f"{bridge}link set pods address 02:00:00:00:00:01\n")
        self.resolv_conf = scratch() / "resolv.conf"
        self.resolv_conf.write_text(f"nameserver {GATEWAY}\n")
        self.resolv_conf.chmod(0o644)
        server = socket.socket(type=socket.SOCK_DGRAM)
        server.bind((GATEWAY, 53))
        threading.Thread(target=self.serve_names, args=[server], daemon=True).start()

    def resolve(self, name):
        return [address for zone in self.zones for address in zone(name)]

    def serve_names(self, server):
        while True:
            query, asker = server.recvfrom(512)
            labels, at = [], 12
            while length := query[at]:
                labels.append(query[at + 1 : at + 1 + length].decode())
                at += 1 + length
            known = self.resolve(".".join(labels))
            answers = known if struct.unpack_from("!H", query, at + 1) == (TYPE_A,) else []
            header = struct.pack("!5H", 0x8580 | (0 if known else NO_SUCH_NAME), 1, len(answers), 0, 0)
            # Each record points back at the question's name, and may not be cached.
            records = [struct.pack("!3HIH", 0xC00C, TYPE_A, 1, 0, 4) + socket.inet_aton(it) for it in answers]
            server.sendto(query[:2] + header + query[12 : at + 5] + b"".join(records), asker)


class Interface:
    """A network namespace on the bridge, with an address that was never used before."""

    def __init__(self):
        number = next(network().numbers)
        self.ip, self.link, self.namespace = str(SUBNET[number]), f"pod{number}", scratch() / "net"
        self.namespace.touch()
        run("unshare", f"--net={self.namespace}", "true")
        outside = f"link add {self.link} up master pods type veth peer name eth0 netns {self.namespace}\n"
        run("ip", "-batch", "-", input=outside)
        inside = f"address add {self.ip}/16 dev eth0\nlink set eth0 up\nlink set lo up\n"
        run("nsenter", f"--net={self.namespace}", "ip", "-batch", "-", input=inside)

    def unplug(self):
        run("ip", "link", "delete", self.link)


@functools.cache
def network():
    return Network()
