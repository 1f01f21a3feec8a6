"""Starts the real server for a test."""

import contextlib
import ctypes
import functools
import os
import random
import re
import select
import shutil
import signal
import socket
import subprocess
import tempfile
import time
import urllib.request
from pathlib import Path

import sidewarp

ROOT = Path(__file__).resolve().parents[2]
BIN_DIR = Path(os.environ.get("SIDEWARP_BIN_DIR", ROOT / "build" / "bin")).resolve()
HIP_STAND_IN = BIN_DIR.parent / "lib" / "libhip_stand_in.so"

_READY = re.compile(r"sidewarp-server ready: listen=(\S+) metrics=(\S+)")
_SAMPLE = re.compile(r"^(\w+)(?:\{(.*)\})? (\S+)$", re.MULTILINE)
_LABEL = re.compile(r'(\w+)="((?:[^"\\]|\\.)*)"')
_START_SECONDS = 60
_STOP_SECONDS = 30


@functools.cache
def has_gpu():
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return False
    count = ctypes.c_int()
    return (
        not (driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count))) and count.value > 0
    )


def has_amd_gpu():
    """`./dev test` finds out."""
    return "SIDEWARP_TEST_AMD_GPU" in os.environ


def is_emulated(devices):
    """Whether a server on those devices gets the stand-in for AMD's runtime, which is slow."""
    return "hip" in devices and not has_amd_gpu()


def runtime_env(devices):
    return {"SIDEWARP_HIP_LIBRARY": str(HIP_STAND_IN)} if is_emulated(devices) else {}


def python_env():
    """An environment in which another Python finds the client's source."""
    paths = [str(ROOT / "client/python/src"), os.environ.get("PYTHONPATH")]
    return os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, paths))}


def wait_until(condition, seconds=20):
    """Polls until `condition()` is true, and returns its value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"the condition was still false after {seconds} s"
        time.sleep(0.02)
    return value


def lasting_port():
    """A free one below those that Linux hands out, so that nothing takes it during a restart."""
    while True:
        port = random.SystemRandom().randrange(16384, 32768)
        with socket.socket() as probe, contextlib.suppress(OSError):
            probe.bind(("127.0.0.1", port))
            return port


class Metrics:
    """One scrape. `samples` holds (name, labels, value) triples."""

    def __init__(self, text):
        self.text = text
        self.samples = [
            (name, dict(_LABEL.findall(labels)), float(value))
            for name, labels, value in _SAMPLE.findall(text)
        ]

    def total(self, name, **labels):
        """The sum of the samples called `name` that have `labels`; 0 if there are none."""
        return sum(v for n, have, v in self.samples if n == name and labels.items() <= have.items())


class Server:
    """A running server, on a loopback port (`address`) and a unix socket (`unix_address`).

    Both stay the same if it is stopped and started again. As a context manager it must have exited
    cleanly by the end, unless the test ended it.
    """

    def __init__(self, *flags, devices="cpu", env=None, programs=BIN_DIR):
        # Not under pytest's folder, whose paths are too long for a socket.
        self.folder = Path(tempfile.mkdtemp(prefix="sidewarp-"))
        self.address = f"127.0.0.1:{lasting_port()}"
        self.unix_address = f"unix:{self.folder}/s"
        self._flags = ["--devices", devices, "--metrics", "127.0.0.1:0", *map(str, flags)]
        self._program = programs / "sidewarp-server"
        self._env = os.environ | runtime_env(devices) | (env or {})
        try:
            self.start()
        except BaseException:
            shutil.rmtree(self.folder)
            raise

    def start(self):
        listen = ["--listen", self.address, "--listen", self.unix_address]
        with open(self.folder / "log", "a") as log:
            self.process = subprocess.Popen(
                [self._program, *listen, *self._flags],
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
                env=self._env,
            )
        self._ended_by_test = False
        readable, _, _ = select.select([self.process.stdout], [], [], _START_SECONDS)
        ready = _READY.match(self.process.stdout.readline()) if readable else None
        if not ready:
            self.stop(signal.SIGKILL)
            raise RuntimeError(f"the server did not become ready:\n{self.log()}")
        assert self.address in ready[1].split(",")
        self.metrics_address = ready[2]

    def stop(self, how=signal.SIGTERM):
        """Sends the signal, waits for the exit, and returns its code."""
        self._ended_by_test = True
        self.process.send_signal(how)
        try:
            return self.process.wait(_STOP_SECONDS)
        finally:
            self.process.kill()
            self.process.wait()
            self.process.stdout.close()

    @contextlib.contextmanager
    def stalled(self):
        """Freezes the process, which then answers nothing and closes nothing."""
        self.process.send_signal(signal.SIGSTOP)
        os.waitpid(self.process.pid, os.WUNTRACED)
        try:
            yield
        finally:
            self.process.send_signal(signal.SIGCONT)

    def resident_bytes(self):
        pages = Path(f"/proc/{self.process.pid}/statm").read_text().split()[1]
        return int(pages) * os.sysconf("SC_PAGE_SIZE")

    def cpu_seconds(self):
        """Of the threads that are running now."""
        threads = Path(f"/proc/{self.process.pid}/task").glob("*/schedstat")
        return sum(int(thread.read_text().split()[0]) for thread in threads) / 1e9

    def log(self):
        return (self.folder / "log").read_text(errors="replace")

    def connect(self, transport="grpc", **options):
        """A client over TCP for "grpc", and otherwise over the unix socket."""
        address = self.address if transport == "grpc" else self.unix_address
        return sidewarp.connect(address, transport=transport, **options)

    def http_get(self, path, headers=None):
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        request = urllib.request.Request(
            f"http://{self.metrics_address}{path}", None, headers or {}
        )
        with direct.open(request, timeout=10) as response:
            return response.read().decode()

    def metrics(self):
        return Metrics(self.http_get("/metrics"))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        try:
            if not self._ended_by_test:
                code = self.stop()
                assert code == 0, f"the server exited with {code}:\n{self.log()}"
        finally:
            shutil.rmtree(self.folder)


class SmallServer(Server):
    """For tests, a dozen of which share a GPU. By default each server would take a third of it."""

    def __init__(self, *flags, devices="cpu", env=None, **options):
        if "cuda" in devices:
            sizes = {"SIDEWARP_KV_MEMORY": "2GiB", "SIDEWARP_DEVICE_MEMORY": "1GiB"}
            env = {name: os.environ.get(name, size) for name, size in sizes.items()} | (env or {})
        super().__init__(*flags, devices=devices, env=env, **options)
