"""Runs `proxy_cases.py` in a network namespace with loopback alone, so nothing can get out."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

UNSHARE = ["unshare", "--user", "--map-root-user", "--net"]


def test_the_proxy_on_real_sockets(tmp_path):
    if not shutil.which("unshare") or subprocess.run([*UNSHARE, "true"]).returncode:
        pytest.skip("unshare cannot make a network namespace here")
    cases = Path(__file__).with_name("proxy_cases.py")
    options = [
        "-q",
        "--tb=short",
        "-pno:cacheprovider",
        "--timeout=30",
        f"--basetemp={tmp_path / 'inner'}",
    ]
    done = subprocess.run(
        [*UNSHARE, sys.executable, "-m", "pytest", *options, cases],
        env=os.environ | {"OUTER_NETWORK": str(Path("/proc/self/ns/net").readlink())},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
