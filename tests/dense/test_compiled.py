import os
import subprocess
import sys

KERNEL = "from stream_canopy.spaces.compiled import kernel\n{}\n@kernel\ndef {}(x):\n    return {}\n"


def test_a_cached_kernel_loads_without_the_compiler_until_what_it_calls_has_changed(tmp_path):
    def run(callee):
        (tmp_path / "callee.py").write_text(KERNEL.format("", "inner", callee))
        program = "import sys, caller; print(caller.outer(3), 'numba.np.linalg' in sys.modules)"
        paths = {"PYTHONPATH": os.pathsep.join([str(tmp_path), *sys.path])}
        return subprocess.check_output([sys.executable, "-Bc", program], env=os.environ | paths, text=True)

    (tmp_path / "caller.py").write_text(KERNEL.format("from callee import inner", "outer", "inner(x)"))
    assert [run("x + 1"), run("x + 1"), run("x * 2")] == ["4 True\n", "4 False\n", "6 True\n"]


def test_kernels_run_and_say_so_when_no_cache_can_be_written():
    program = (
        "import numpy as np; from stream_canopy.spaces.dense import exact;"
        "print(exact.matrix(0, np.zeros((1, 1)), np.ones((1, 1)))[0, 0])"
    )
    # The one place left for a cache is not a folder.
    nowhere = {"NUMBA_CACHE_LOCATOR_CLASSES": "UserProvidedCacheLocator", "NUMBA_CACHE_DIR": os.devnull}
    done = subprocess.run(
        [sys.executable, "-c", program], env=os.environ | nowhere, capture_output=True, text=True
    )
    assert done.stdout == "1.0\n"
    assert (done.stderr.count("NUMBA_CACHE_DIR"), done.stderr.count("Compiling")) == (1, 1)
