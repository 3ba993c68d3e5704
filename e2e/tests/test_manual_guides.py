"""The README, the tutorial and the guides, run with stand-ins for real agents."""

import json
import sys
from functools import partial
from http.server import SimpleHTTPRequestHandler

import pytest

from contenox_e2e.loopback import LoopbackServer
from contenox_e2e.manual import HELLO, blocks

pytestmark = pytest.mark.slow


def test_the_readme_runs(stand_ins, sh, shell, tmp_path, monkeypatch):
    first_screen, at_work = blocks("README.md", "sh")
    at_work = at_work.replace("--isolate", "--copy")  # test_isolation.py runs that line as it is.
    [program] = blocks("README.md", "python")
    assert "CONTENOX_MODEL" in sh(first_screen.splitlines()[0].removeprefix("uv run "))

    entry = {"id": "claude-acp", "version": "1.0.0", "distribution": {"npx": {"package": "claude"}}}
    (tmp_path / "catalog.json").write_text(json.dumps({"version": "1", "agents": [entry]}))
    with LoopbackServer(partial(SimpleHTTPRequestHandler, directory=tmp_path)) as site:
        monkeypatch.setenv("CONTENOX_CATALOG_URL", f"{site.url}/catalog.json")
        assert sh(f"contenox agent remove claude\n{at_work}").count(HELLO) == 3
    assert shell.run([sys.executable, "-c", program]).stdout == f"True {HELLO}\n"
