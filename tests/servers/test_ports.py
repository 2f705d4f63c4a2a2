import subprocess
import sys
from pathlib import Path

from tests.servers.process import free_port


def test_another_process_is_not_given_a_port_whose_server_has_yet_to_start():
    script = f"from tests.servers.process import free_port; free_port([{free_port()}])"
    root = Path(__file__).parents[2]
    other = subprocess.run([sys.executable, "-c", script], cwd=root, capture_output=True, text=True)
    assert "no port is free" in other.stderr
