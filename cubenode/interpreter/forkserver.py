"""A process that has IPython and the usual libraries loaded, and forks a kernel for each context."""

import gc
import os
import signal
import socket
import sys
import threading
import traceback


class ForkServer:
    def __init__(self) -> None:
        self._turn = threading.Lock()
        self._socket, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        if not os.fork():
            self._socket.close()
            _serve(theirs)
        theirs.close()

    def fork(self, control: int, stdout: int, stderr: int) -> int:
        """Returns the process id of a kernel that has these descriptors."""
        with self._turn:
            socket.send_fds(self._socket, [b"fork"], [control, stdout, stderr])
            return int(self._socket.recv(20))


def _serve(server: socket.socket) -> None:
    from .kernel import Kernel  # Only here, which keeps the server itself small.

    kernel = Kernel()
    gc.freeze()  # A collection would write to every object, and so unshare their pages in each clone.
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while descriptors := socket.recv_fds(server, 20, 3)[1]:
        if not (pid := os.fork()):
            try:
                server.close()
                kernel.serve(*descriptors)
            except BaseException:
                traceback.print_exc()
            finally:
                os._exit(0)
        server.send(b"%d" % pid)
        for descriptor in descriptors:
            os.close(descriptor)
    sys.exit()
