"""A real `chary certify serve` in a process of its own, with its CPU time and its memory."""

import json
import subprocess
import sys
from contextlib import contextmanager, suppress

import psutil

CHARY = [sys.executable, "-m", "chary", "certify"]


class Served:
    def __init__(self, url, pid):
        self.url, self._process = url, psutil.Process(pid)

    def _sum(self, figure):
        total = 0
        for process in (self._process, *self._process.children(recursive=True)):
            with suppress(psutil.NoSuchProcess):
                total += figure(process)
        return total

    def seconds(self):
        """CPU time so far, of the server and its workers."""
        return self._sum(lambda process: sum(process.cpu_times()[:2]))

    def memory(self):
        return self._sum(lambda process: process.memory_info().rss)


@contextmanager
def served(service, *options):
    command = [*CHARY, "serve", service, "--port", "0", "--json", *options]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as server:
        try:
            yield Served(json.loads(server.stdout.readline())["url"], server.pid)
        finally:
            server.terminate()
