"""What a whole process costs. For Linux and macOS.

python benchmarks/measure.py COMMAND...
"""

import json
import os
import subprocess
import sys
import time


def measure(*command):
    """`wall` and `cpu` seconds, `peak_mb`, and the last line of output as `error` if the command fails."""
    # A child's peak starts at its parent's, so a small process stands between the two.
    done = subprocess.run(
        [sys.executable, "-S", __file__, *map(str, command)], capture_output=True, text=True
    )
    *said, figures = done.stdout.splitlines()
    last = [line for line in (*said, *done.stderr.splitlines()) if line.strip()][-1:]
    return json.loads(figures) | ({"error": "".join(last) or "killed"} if done.returncode else {})


def gsurg(*arguments):
    return [sys.executable, "-m", "gsurg", *map(str, arguments)]


if __name__ == "__main__":
    started = time.perf_counter()
    _, status, usage = os.wait4(os.posix_spawnp(sys.argv[1], sys.argv[1:], os.environ), 0)
    wall, cpu = time.perf_counter() - started, usage.ru_utime + usage.ru_stime
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    print("\n" + json.dumps({"wall": round(wall, 2), "cpu": round(cpu, 2), "peak_mb": round(peak / 1e6)}))
    sys.exit(bool(status))
