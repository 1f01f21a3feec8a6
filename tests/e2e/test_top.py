"""`sidewarp top`, into a pipe and on a terminal."""

import contextlib
import os
import pty
import re
import select
import signal
import subprocess
import termios
import time

import numpy as np
import pytest
from support.calls import fails_with, random_qkv
from support.server import BIN_DIR, wait_until

ENTER = "\x1b[?1049h\x1b[?25l"
LEAVE = "\x1b[?25h\x1b[?1049l"
UNITS = {"": 1, "k": 1e3, "M": 1e6, "G": 1e9, "us": 1e-6, "ms": 1e-3, "s": 1}


def number(text):
    digits, unit = re.fullmatch(r"([\d.]+)(\w*)", text).groups()
    return float(digits) * UNITS[unit]


def table(frame, heading):
    """The rows of the table with that first heading, by their first cell."""
    for block in frame.split("\n\n"):
        headings, *rows = (re.split(r"  +", line.strip()) for line in block.strip().split("\n"))
        if headings[0] == heading:
            return {row[0]: dict(zip(headings, row, strict=False)) for row in rows}
    return {}


def command(address, *flags):
    often = [] if "--interval" in flags else ["--interval", "0.1"]
    return [BIN_DIR / "sidewarp", "top", "--address", address, *often, *flags]


class Top:
    """The command, on a terminal of that size or else into a pipe."""

    def __init__(self, address, *flags, size=None):
        self._ours, self._theirs = pty.openpty() if size else os.pipe()
        self.output = ""
        if size:
            termios.tcsetwinsize(self._ours, size)
            self._usual_modes = termios.tcgetattr(self._theirs)
        self.process = subprocess.Popen(
            command(address, *flags),
            stdin=self._theirs if size else subprocess.DEVNULL,
            stdout=self._theirs,
            env=os.environ | {"TERM": "xterm"},
            process_group=0,
        )

    def read(self):
        while select.select([self._ours], [], [], 0)[0]:
            self.output += os.read(self._ours, 1 << 16).decode("ascii").replace("\r", "")
        return self.output

    def frames(self):
        """Those that are whole, as a person sees them."""
        parts = self.read().split("\x1b[H" if ENTER in self.output else "sidewarp top")
        frames = parts[1:] if self.output.endswith(("\x1b[K", "\x1b[m")) else parts[1:-1]
        return [re.sub(r"\x1b\[[\d?]*\w", "", frame) for frame in frames]

    def wait_for(self, condition):
        """The first frame from now on that meets it."""
        seen = len(self.frames())
        return wait_until(lambda: next(filter(condition, self.frames()[seen:]), None), 60)

    @contextlib.contextmanager
    def frozen(self):
        self.process.send_signal(signal.SIGSTOP)
        os.waitpid(self.process.pid, os.WUNTRACED)
        yield
        self.process.send_signal(signal.SIGCONT)

    def resize(self, size):
        termios.tcsetwinsize(self._ours, size)
        self.process.send_signal(signal.SIGWINCH)

    def type(self, keys):
        os.write(self._ours, keys)

    def has_restored_the_terminal(self):
        return self.read().endswith(LEAVE) and termios.tcgetattr(self._theirs) == self._usual_modes

    def exit_code(self):
        wait_until(lambda: self.read() and self.process.poll() is not None, 60)
        return self.process.returncode

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        os.close(self._ours)
        os.close(self._theirs)


def test_a_frame_shows_what_the_server_did(start_server):
    server = start_server("--table-memory", "4000000")
    q, k, v = random_qkv(0, 10, 10)
    with server.connect("shm") as sw, Top(server.address, "--timeout", "60") as top:
        sw.put_tables("shop", {"t": np.zeros((1000, 250), np.float32)})
        top.wait_for(lambda frame: table(frame, "MODEL"))
        with top.frozen():  # So that all these calls fall between two of its looks.
            server.metrics()  # Lets a look that is under way end.
            for _ in range(6):
                sw.attention(q, k, v)
            for _ in range(2):
                with fails_with("NOT_FOUND"):
                    sw.lookup("other", ["t"], ids=[1], lengths=[1])
            metrics = server.metrics()
        frame = wait_until(lambda: next((f for f in top.frames() if table(f, "ERROR")), None), 60)

    def about(value):
        return pytest.approx(value, rel=0.02)  # Two figures of three digits.

    attention, device = table(frame, "OP")["attention"], table(frame, "DEVICE")["cpu:0"]
    rate = number(attention["CALLS/S"])
    assert number(attention["IN B/S"]) == about(rate * (q.nbytes + k.nbytes + v.nbytes))
    assert number(attention["BATCH"]) == 1
    kernel_seconds = metrics.total("sidewarp_kernel_seconds_sum", op="attention")
    assert number(attention["KERNEL"]) == about(kernel_seconds / 6)
    buckets = [
        (float(labels["le"]), count)
        for name, labels, count in metrics.samples
        if name == "sidewarp_request_seconds_bucket"
        and (labels["op"], labels["device"]) == ("attention", "cpu:0")
    ]
    for column, rank in (("P50", 3), ("P99", 5.94)):
        lower = max((bound for bound, count in buckets if count < rank), default=0)
        upper = min(bound for bound, count in buckets if count > rank)
        assert lower * 0.99 <= number(attention[column]) <= upper * 1.01
    assert number(device["FLOP/S"]) == about(rate * 4 * 4 * 10 * 10 * 64)

    error, whole = table(frame, "ERROR")["NOT_FOUND"], table(frame, "SERVER")[server.address]
    assert (error["OP"], error["TOTAL"], whole["LANES"]) == ("lookup", "2", "1")
    assert number(error["CALLS/S"]) == number(whole["ERRORS/S"]) == about(rate * 2 / 6)
    assert number(whole["CALLS/S"]) == about(rate * 8 / 6)
    tables = table(frame, "MEMORY")["cpu:0 tables"]
    assert (tables["USED"], tables["LIMIT"], tables["FULL"]) == ("1.0 MB", "4.0 MB", "25%")
    assert table(frame, "MODEL")["shop"]["SIZE"] == "1.0 MB"


def test_a_pipe_gets_plain_frames_with_names_as_text(start_server):
    server = start_server()
    with server.connect() as sw:
        sw.put_tables("a\x1b[2J\nb", {"t": np.zeros((1, 1), np.float32)})
    text = subprocess.check_output(command(server.address, "--frames", "2"), text=True, timeout=60)
    assert text.count("sidewarp top") == 2
    assert list(table(text, "MODEL")) == ["a?[2J?b"]
    assert table(text, "SERVER")[server.address]["CALLS/S"] == "0"


def test_each_server_of_a_list_has_its_rows(start_server):
    alive, dead = start_server(), start_server()
    dead.stop(signal.SIGKILL)
    with alive.connect() as sw:
        sw.put_tables("m", {"t": np.ones((2, 2), np.float32)})
    arguments = command(f"{dead.address},{alive.address}", "--frames", "1")
    frame = subprocess.run(arguments, capture_output=True, text=True, timeout=60, check=True).stdout
    servers = table(frame, "SERVER")
    assert servers[f"0/{dead.address}"]["UP"] == "DOWN"
    assert servers[f"1/{alive.address}"]["CALLS/S"] == "0"
    assert list(table(frame, "MODEL")) == ["1/m"]


def test_no_server_at_the_start_is_an_error(tmp_path):
    arguments = command(f"unix:{tmp_path}/none", "--timeout", "0.2")
    done = subprocess.run(arguments, capture_output=True, text=True, timeout=60)
    assert (done.returncode, done.stdout) == (1, "")
    assert "--address" in done.stderr


def test_it_outlasts_a_restart(start_server):
    server = start_server()

    def state(frame, column):
        return table(frame, "SERVER")[server.address][column]

    with server.connect() as sw, Top(server.address, "--timeout", "60", size=(24, 80)) as top:
        sw.attention(*random_qkv(0))
        top.wait_for(lambda frame: table(frame, "OP"))
        with top.frozen():  # It finds smaller counters, and may see no failure.
            server.stop(signal.SIGKILL)
            server.start()
        top.wait_for(lambda frame: not table(frame, "OP") and state(frame, "CALLS/S") == "0")
        server.stop(signal.SIGKILL)
        assert "! UNAVAILABLE" in top.wait_for(lambda frame: state(frame, "UP") == "DOWN")
        server.start()
        assert "!" not in top.wait_for(lambda frame: state(frame, "CALLS/S") == "0")
        assert not any(re.search(r" -\d", frame) for frame in top.frames())


@pytest.mark.parametrize("how", ["q", signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_it_restores_the_terminal_even_if_the_server_hangs(cpu_server, how):
    with Top(cpu_server.address, "--timeout", "600", size=(24, 80)) as top:
        wait_until(top.frames, 60)
        assert top.output.startswith(ENTER)
        with cpu_server.stalled():
            time.sleep(0.2)  # For its next look to begin. It must end either way.
            top.type(b"q") if how == "q" else top.process.send_signal(how)
            assert top.exit_code() == 0
        assert top.has_restored_the_terminal()


def test_it_hands_back_the_terminal_while_suspended(cpu_server):
    with Top(cpu_server.address, size=(24, 80)) as top:
        wait_until(top.frames, 60)
        top.process.send_signal(signal.SIGTSTP)
        wait_until(top.has_restored_the_terminal, 60)
        os.waitpid(top.process.pid, os.WUNTRACED)
        top.process.send_signal(signal.SIGCONT)
        wait_until(lambda: top.read().count(ENTER) == 2, 60)
        top.type(b"q")
        assert top.exit_code() == 0
        assert top.has_restored_the_terminal()


def test_it_fits_the_terminal_at_once(start_server):
    server = start_server()
    with server.connect() as sw:
        sw.attention(*random_qkv(0))
        sw.put_tables("long" * 25 + "end", {"t": np.zeros((1, 1), np.float32)})

    with Top(server.address, "--interval", "3600", size=(24, 80)) as top:

        def drawn(rows, columns):
            top.resize((rows, columns))
            frame = wait_until(
                lambda: next((f for f in top.frames() if f.count("\n") == rows - 1), None), 60
            )
            assert max(map(len, frame.split("\n"))) <= columns
            return frame

        wait_until(top.frames, 60)
        usual, narrow, short = drawn(24, 80), drawn(25, 30), drawn(6, 80)
        assert len(table(usual, "OP")["attention"]) == 10
        assert re.fullmatch(r"long\w+~\w+end", *table(usual, "MODEL"))
        assert list(table(narrow, "OP")["attention"]) == ["OP", "CALLS/S", "P50", "P99"]
        assert short.endswith("more lines)")
        drawn(2, 1)
