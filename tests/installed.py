"""Uses a `stream-canopy` program as the demo's welcome says to. Needs only the standard library."""

import json
import os
import re
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from urllib.request import ProxyHandler, build_opener


def wait_for(answer):
    deadline = time.monotonic() + 240
    while not (result := answer()):
        assert time.monotonic() < deadline
        time.sleep(0.5)
    return result


def try_out(*program):
    line = [*program, "demo", "--rate", "300"]
    with subprocess.Popen(line, stdout=subprocess.PIPE, text=True, start_new_session=True) as demo:
        try:
            url, kafka, redis = (demo.stdout.readline().split()[1] for _ in range(3))
            servers = {"STREAM_CANOPY_KAFKA__BOOTSTRAP_SERVERS": kafka, "STREAM_CANOPY_REDIS__URL": redis}

            def call(*arguments, typed=None):
                options = {"env": os.environ | servers, "input": typed, "text": True}
                return subprocess.check_output([*program, *arguments], **options).splitlines()

            wait_for(lambda: len(call("clusters", "--json")) >= 4)
            call("feed", "-", typed='{"id": "mine", "vector": [40, 20]}')
            page = (web := build_opener(ProxyHandler({}))).open(url).read().decode()
            assets = re.findall(r'(?:src|href)="([\w/.]+\.(?:js|css))"', page)
            assert assets and all(web.open(url + asset.lstrip("/")).read() for asset in assets)
            wait_for(lambda: any(json.loads(c)["center"] == [40, 20] for c in call("canopies", "--json")))
            os.killpg(demo.pid, signal.SIGINT)  # as Ctrl-C does
            assert demo.wait(60) == 0
            with socket.socket() as probe:
                assert probe.connect_ex(("127.0.0.1", int(re.search(r":(\d+)", redis)[1]))) != 0
        finally:
            with suppress(ProcessLookupError):
                os.killpg(demo.pid, signal.SIGKILL)
    rows = call("cluster", "-", "--set", "canopy.t2=2", typed="x,y\n0,0\n0,1\n50,50\n")
    first, second, third = (json.loads(row)["cluster"] for row in rows)
    assert first == second != third


if __name__ == "__main__":
    try_out(os.path.abspath(sys.argv[1]))  # noqa: PTH100
    print("The installed program works.")
