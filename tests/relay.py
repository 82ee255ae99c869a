"""Makes Python's gRPC client take a closed connection as the exporters' client, grpc-go, does.

A server closes an aged connection with its last reply. If the client writes just then, grpc-go
reads on and has the reply, whereas Python's gives up with the reply unread.
"""

import socket
from contextlib import contextmanager, suppress
from tempfile import TemporaryDirectory
from threading import Thread


@contextmanager
def relay_to(path):
    """Yields the path of a socket that differs from the given one in that no write fails."""
    with TemporaryDirectory() as directory, socket.socket(socket.AF_UNIX) as listener:
        listener.bind(f"{directory}/relay")
        listener.listen()
        accepting = _in_thread(_accept, listener, path)
        try:
            yield listener.getsockname()
        finally:
            listener.shutdown(socket.SHUT_RDWR)
            accepting.join()


def _accept(listener, path):
    with suppress(OSError):
        while True:
            client, _ = listener.accept()
            _in_thread(_connect, client, path)


def _connect(client, path):
    with client, socket.socket(socket.AF_UNIX) as server, suppress(OSError):
        server.connect(str(path))
        requests = _in_thread(_copy, client, server)
        _copy(server, client)
        requests.join()


def _copy(source, sink):
    with suppress(ConnectionError):
        while data := source.recv(2**20):
            with suppress(ConnectionError):
                sink.sendall(data)
    sink.shutdown(socket.SHUT_WR)


def _in_thread(function, *arguments):
    thread = Thread(target=function, args=arguments, daemon=True)
    thread.start()
    return thread
