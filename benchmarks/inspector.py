"""How soon the inspector's first screen comes, and how soon each key is answered, in a real terminal.

python benchmarks/inspector.py MODEL...
"""

import fcntl
import os
import pty
import select
import statistics
import struct
import subprocess
import sys
import termios
import time

KEYS = ["j", "j", "Z", "j", "j", "\x1b[6~", "G", "k", "g", "n", "c", "c", "p", "u", "b", "z", "j", "l", "h"]
QUIET = 0.15


class Screen:
    def __init__(self, arguments: list[str]) -> None:
        self.fd, child = pty.openpty()
        fcntl.ioctl(child, termios.TIOCSWINSZ, struct.pack("HHHH", 45, 160, 0, 0))
        command = [sys.executable, "-m", "gsurg", "inspect", *arguments]
        environment = os.environ | {"TERM": "xterm-256color"}
        self.process = subprocess.Popen(command, stdin=child, stdout=child, stderr=child, env=environment)
        os.close(child)

    def wait_for(self, *texts: bytes) -> None:
        seen = b""
        while not any(text in seen for text in texts):
            seen = seen[-100:] + os.read(self.fd, 1 << 16)

    def press(self, key: str) -> float | None:
        """Seconds until the screen has stopped changing, or None if it did not change."""
        started, last = time.perf_counter(), None
        os.write(self.fd, key.encode())
        while select.select([self.fd], [], [], QUIET)[0]:
            os.read(self.fd, 1 << 16)
            last = time.perf_counter() - started
        return last


if __name__ == "__main__":
    started = time.perf_counter()
    screen = Screen(sys.argv[1:])
    screen.wait_for(b"Detail")
    print(f"first screen  {time.perf_counter() - started:5.2f} s")
    screen.wait_for(b" values", b"outputs agree", b"outputs differ")
    print(f"numerics      {time.perf_counter() - started:5.2f} s")
    time.sleep(2)
    screen.press("")
    times = sorted((seconds * 1e3, key) for key in 3 * KEYS if (seconds := screen.press(key)) is not None)
    slowest = ", ".join(f"{key!r} {ms:.0f}" for ms, key in times[:-6:-1])
    print(
        f"{len(times)} keys       median {statistics.median(ms for ms, _ in times):.0f} ms; slowest {slowest}"
    )
    os.write(screen.fd, b"q")
    screen.process.wait()
