"""What a running worker, its refiner and its Redis use, read from /proc."""

import os
import time
from pathlib import Path


def megabytes(pid, field="VmRSS"):
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(field)) / 1000


def children(pid):
    return [int(child) for child in Path(f"/proc/{pid}/task/{pid}/children").read_text().split()]


def redis_seconds(model):
    used = model.redis.info("cpu")
    return used["used_cpu_user"] + used["used_cpu_sys"]


def is_refined(model):
    changes, refined = model.redis.hmget(model.key("head"), "changes", "refined")
    return (refined or b"").split()[:1] == [changes] and not model.redis.exists(model.key("queue"))


def peaks(model, process):
    """The most memory that the worker and its refiner have held, and what Redis holds, in MB."""
    refiner = max(megabytes(child, "VmHWM") for child in children(process.pid))
    return megabytes(process.pid, "VmHWM"), refiner, model.redis.info("memory")["used_memory"] / 1e6


def clock(model, process):
    """Seconds. With BENCHMARK_CLOCK=cpu, the CPU time of the worker, its refiner and Redis together."""
    if os.environ.get("BENCHMARK_CLOCK") != "cpu":
        return time.perf_counter()
    stats = (Path(f"/proc/{pid}/stat").read_text() for pid in (process.pid, *children(process.pid)))
    ticks = sum(int(field) for stat in stats for field in stat.rpartition(")")[2].split()[11:13])
    return ticks / os.sysconf("SC_CLK_TCK") + redis_seconds(model)
