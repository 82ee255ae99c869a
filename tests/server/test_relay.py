"""The stand-in for an exporter's client."""

import socket

from tests.relay import relay_to


def test_a_write_to_a_server_that_has_closed_loses_no_reply(tmp_path):
    path = str(tmp_path / "s")
    with socket.socket(socket.AF_UNIX) as listener, socket.socket(socket.AF_UNIX) as client:
        listener.bind(path)
        listener.listen()
        with relay_to(path) as relay:
            client.connect(relay)
            with listener.accept()[0] as server:
                server.sendall(b"reply")
            client.sendall(bytes(2**22))  # More than the buffers hold, so some of it is passed on.
            assert (client.recv(100), client.recv(100)) == (b"reply", b"")
