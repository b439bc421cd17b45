"""What the benchmarks share: naming the processor, and running a command with its time and memory measured."""

import os
import platform
import re
import subprocess
import sys
import time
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


def measure(*arguments: object, python: object = sys.executable) -> Measured:
    """Run Python with these arguments in a process of its own."""
    started = time.perf_counter()
    with subprocess.Popen(list(map(str, (python, *arguments))), stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout is not None
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if os.waitstatus_to_exitcode(status) not in (0, 1) or not output:
        raise SystemExit(f"Failed: python {' '.join(map(str, arguments))}")
    megabytes = usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    return Measured(output, time.perf_counter() - started, megabytes)


def mmx(*arguments: object) -> Measured:
    return measure("-m", "mmx_cli", *arguments)
