"""Starts Python on two ranks, with the `mpiexec` of the mpich wheel."""

import os
import subprocess
import sys
import sysconfig
from contextlib import contextmanager
from pathlib import Path

MPIEXEC = Path(sysconfig.get_path("scripts"), "mpiexec")


@contextmanager
def launch(*arguments):
    environment = {name: value for name, value in os.environ.items() if not name.endswith("_NUM_THREADS")}
    environment["PYTHONPATH"] = os.pathsep.join([str(Path(__file__).parent.parent), *sys.path])
    command = [MPIEXEC, "-launcher", "fork", "-n", "2", sys.executable, *arguments]
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, env=environment, text=True, **pipes) as process:
        try:
            yield process
        finally:
            process.terminate()
