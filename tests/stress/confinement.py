"""Runs trials in a child process under a cap on memory and time, so that a crash or a hang is a finding."""

import dis
import multiprocessing
import os
import re
import resource
import signal
import tempfile
import traceback
import warnings
from pathlib import Path

import fuselet as fl

SPARE_BYTES = 2**30
CPU_SECONDS, WALL_SECONDS = 3, 300
PACKAGE = str(Path(fl.__file__).parent)
SANITIZED = "asan" in os.environ.get("LD_PRELOAD", "")

# The engine's messages start with the op's name, or are among these.
NATIVE_MESSAGE = re.compile(
    r"\w+: |integer division or|only an integer tensor|a 0-d tensor has no|the integer -?\d"
)
# What Python and NumPy say that is clear enough.
BORROWED = re.compile(
    "inhomogeneous shape|is not a valid InterpolationMode|out of bounds for u?int|cannot convert float"
    "|could not convert string|Invalid format spec|Unknown format code|array is too big"
)
WRONG_ARITY = re.compile(r"[\w.]+\(\) (missing|takes|got) ")
LEAKED_FROM_CPP = re.compile(r"std::|vector::|Unable to cast|incompatible \w+ arguments|[Ii]nternal")


def is_clear(error):
    """Whether Fuselet raised it on purpose, and so in words of its own."""
    message, last = str(error), error.__traceback__
    while last.tb_next:
        last = last.tb_next
    code = last.tb_frame.f_code
    if isinstance(error, NotImplementedError | MemoryError) or BORROWED.search(message):
        return True
    if not message or LEAKED_FROM_CPP.search(message) or isinstance(error, RecursionError | SystemError):
        return False
    if dis.opname[code.co_code[last.tb_lasti]] == "RAISE_VARARGS":
        return code.co_filename.startswith(PACKAGE)
    return type(error) is RuntimeError or bool(NATIVE_MESSAGE.match(message) or WRONG_ARITY.match(message))


def unclear(error):
    place = traceback.extract_tb(error.__traceback__)[-1]
    return f"unclear {error!r:.200} in {place.name}, line {place.lineno}"


def findings(trials, spare_bytes=SPARE_BYTES):
    """A trial is called with `announce`, which names what it does next and restarts the clock. It yields
    what it finds wrong. If the process dies after `announce(None)`, the reference was to blame."""
    context, done = multiprocessing.get_context("fork"), 0
    position, doing = context.RawValue("i"), context.RawArray("c", 4096)
    while done < len(trials):
        reader, writer = context.Pipe(duplex=False)
        with tempfile.TemporaryDirectory() as folder:
            child = context.Process(
                target=_work, args=(trials, done, position, doing, writer, folder, spare_bytes)
            )
            child.start()
            writer.close()
            try:
                while True:
                    yield reader.recv()
            except EOFError:
                child.join()
            finally:
                child.kill()
        if child.exitcode and doing.value:
            yield f"{_cause_of_death(child.exitcode)}: {doing.value.decode(errors='replace')}"
        done = position.value + 1


def _cause_of_death(code):
    if -code in (signal.SIGPROF, signal.SIGALRM):
        return "hang"
    return f"crash ({signal.Signals(-code).name if code < 0 else f'exit code {code}'})"


def _work(trials, first, position, doing, writer, folder, spare_bytes):
    def announce(text, seconds=CPU_SECONDS):
        doing.value = (text or "").encode(errors="replace")[:4000]
        signal.setitimer(signal.ITIMER_PROF, seconds * (10 if SANITIZED else 1))
        signal.setitimer(signal.ITIMER_REAL, WALL_SECONDS + seconds)

    os.chdir(folder)
    warnings.simplefilter("ignore")
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    fl.set_num_threads(1)
    if not SANITIZED:  # It maps terabytes, and takes its own limits from ASAN_OPTIONS.
        mapped = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (mapped + spare_bytes,) * 2)
    for position.value in range(first, len(trials)):
        announce("the test itself")
        for finding in trials[position.value](announce):
            writer.send(finding)
