"""A stand-in for a cluster's DNS."""

import socket
import socketserver
import struct
import threading

_HEADER = struct.Struct("!6H")
_TYPE_A, _CLASS_INTERNET = 1, 1
_ANSWER, _NO_SUCH_NAME = 0x8580, 3  # The flags of a reply from an authority, and an error in them.
_QUESTIONS_NAME = 0xC000 + _HEADER.size


def addresses_of(name, services, pods):
    """What SERVICE.NAMESPACE.svc and HOST.SERVICE.NAMESPACE.svc stand for."""
    found = []
    for service in services:
        metadata, spec = service["metadata"], service["spec"]
        domain = f"{metadata['name']}.{metadata['namespace']}.svc"
        assert spec["clusterIP"] == "None", "only headless Services have a stand-in"
        for pod in pods:
            names, own = [domain], pod.manifest["spec"]
            if own.get("subdomain") == metadata["name"]:
                names.append(f"{own['hostname']}.{domain}")
            selected = spec["selector"].items() <= pod.manifest["metadata"]["labels"].items()
            if name in names and selected and (pod.ready or spec.get("publishNotReadyAddresses")):
                found.append(pod.address)
    return found


class Dns(socketserver.UDPServer):
    """A context manager. It answers with the IPv4 addresses that `resolve(name)` gives."""

    def __init__(self, resolve):
        super().__init__(("127.0.0.1", 0), None)
        self._resolve = resolve
        threading.Thread(target=self.serve_forever, args=[0.05]).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def target(self, address):
        """gRPC's way to say that `address` is to be looked up here and nowhere else."""
        return f"dns://127.0.0.1:{self.server_address[1]}/{address.removeprefix('dns:///')}"

    def finish_request(self, request, client_address):
        query, labels, at = request[0], [], _HEADER.size
        while length := query[at]:
            labels.append(query[at + 1 : at + 1 + length].decode())
            at += 1 + length
        (kind,) = struct.unpack_from("!H", query, at + 1)
        addresses = self._resolve(".".join(labels).lower())
        record = struct.pack("!3HIH", _QUESTIONS_NAME, _TYPE_A, _CLASS_INTERNET, 0, 4)
        answers = [record + socket.inet_aton(each) for each in addresses if kind == _TYPE_A]
        flags = _ANSWER if addresses else _ANSWER | _NO_SUCH_NAME
        header = _HEADER.pack(_HEADER.unpack_from(query)[0], flags, 1, len(answers), 0, 0)
        question = query[_HEADER.size : at + 5]
        self.socket.sendto(header + question + b"".join(answers), client_address)
