"""Groups raw log lines into templates, with no servers.

For a live topic, use the same setting with `stream-canopy run` and read `stream-canopy clusters`.
"""

import json
import random
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

generator = random.Random(0)
number = generator.randrange


def log_line() -> str:
    user = generator.choice(["alice", "bob", "carol", "dave", "erin", "frank"])
    address = f"10.0.{number(256)}.{number(256)}"
    return generator.choice(
        [
            f"Accepted password for {user} from {address} port {number(65536)}",
            f"Failed password for {user} from {address} port {number(65536)}",
            f"GET /api/orders/{number(10**6)} took {number(900)} ms",
            f"Disk /dev/sda{number(4)} is {number(90, 100)}% full",
        ]
    )


with TemporaryDirectory() as folder:
    log, clusters = Path(folder, "app.log"), Path(folder, "clusters.jsonl")
    log.write_text("\n".join(log_line() for _ in range(2000)))
    command = ["cluster", str(log), "--set", "input.kind=log", "--clusters", str(clusters)]
    subprocess.run([sys.executable, "-m", "stream_canopy", *command], stdout=subprocess.DEVNULL, check=True)
    for cluster in map(json.loads, clusters.read_text().splitlines()):
        print(f"{cluster['size']:5}  {cluster['template']}")
