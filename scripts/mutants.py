"""Builds the loom models against a changed copy of the source."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent


def build_copy(name, change):
    """Calls `change` with the root of a temporary copy, and gives the path of the models' binary."""
    with tempfile.TemporaryDirectory() as directory:
        copy = Path(directory) / "tidegate"
        shutil.copytree(ROOT, copy, ignore=shutil.ignore_patterns("target", ".git"), copy_function=shutil.copy)
        change(copy)
        command = ["cargo", "test", "-p", "loom-tests", "--lib", "--no-run", "--message-format=json"]
        environment = {**os.environ, "CARGO_TARGET_DIR": str(ROOT / "target/mutants")}
        result = subprocess.run(command, cwd=copy, env=environment, stdout=subprocess.PIPE, text=True)
    messages = [json.loads(line) for line in result.stdout.splitlines()]
    if result.returncode != 0:
        notes = (message["message"] for message in messages if "message" in message)
        sys.exit("".join(note["rendered"] for note in notes if note["level"] == "error"))
    binary = next(message["executable"] for message in messages if message.get("executable"))
    return shutil.copy(binary, ROOT / "target/mutants" / name)
