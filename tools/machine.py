"""What the benchmarks share: naming the processor, and running a command with its time and memory measured."""

import platform
import re
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from mmx.machine import usable_cores


def processor() -> str:
    info = Path("/proc/cpuinfo").read_text() if sys.platform == "linux" else ""
    fields = dict(re.findall(r"^(model name|cpu family)\s*: (.*)$", info, re.MULTILINE))
    name = f"{fields['model name']} (family {fields['cpu family']})" if len(fields) == 2 else platform.processor()
    return f"{name}, {usable_cores()} cores, {'with' if 'bf16' in info else 'no'} bfloat16"


@dataclass(frozen=True)
class Measured:
    output: str
    seconds: float
    megabytes: float


# A process's peak memory counts what its parent held when it started, so a small process stands between.
_WATCHER = """
import os, subprocess, sys, time
started = time.perf_counter()
_, status, usage = os.wait4(subprocess.Popen(sys.argv[1:]).pid, 0)
print(f"\\n{os.waitstatus_to_exitcode(status)} {time.perf_counter() - started} {usage.ru_maxrss}", end="")
"""


def measure(*arguments: object, python: object = sys.executable) -> Measured:
    """Run Python with these arguments in a process of its own."""
    command = list(map(str, (python, *arguments)))
    printed = subprocess.run([sys.executable, "-S", "-c", _WATCHER, *command], stdout=subprocess.PIPE, text=True).stdout
    output, _, figures = printed.rpartition("\n")
    status, seconds, memory = map(float, figures.split())
    if status not in (0, 1) or not output:
        raise SystemExit(f"Failed: {' '.join(command)}")
    return Measured(output, seconds, memory / (2**20 if sys.platform == "darwin" else 2**10))


def mmx(*arguments: object) -> Measured:
    return measure("-m", "mmx_cli", *arguments)
