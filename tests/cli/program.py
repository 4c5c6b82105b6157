"""Runs the tilemul program."""

import json
import os
import resource
import subprocess
from pathlib import Path

from workbench import need, run

PROGRAM = Path(os.environ["TILEMUL_PROGRAM"]).resolve()
need(PROGRAM.exists(), "the program (TILEMUL_BUILD_CLI)")

# The least work that still goes through every step of a race.
BRIEFLY = ["--device", "cpu", "--rounds", 1, "--turn-ms", 1, "--threads", 1]


def tilemul(*arguments, **options):
    return run(PROGRAM, *arguments, **options)


def refusal(*arguments, status=2, **options):
    """The message of a command that must print just that one line."""
    done = tilemul(*arguments, status=status, **options)
    assert done.stdout == ""
    assert done.stderr.startswith("tilemul: ")
    assert done.stderr.count("\n") == 1, done.stderr
    return done.stderr


def as_json(*arguments, **options):
    return json.loads(tilemul(*arguments, "--json", "-", **options).stdout)


def listed(*arguments):
    return tilemul("bench", "--device", "cpu", "--list", *arguments).stdout.splitlines()


def start(*arguments, **options):
    command = [PROGRAM, *map(str, arguments)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, text=True, **options)


def file_size_limit(size):
    """For `preexec_fn`: larger files fail as they would on a full disk."""
    return lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))
