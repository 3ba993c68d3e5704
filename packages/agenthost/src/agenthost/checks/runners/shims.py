"""Puts a script in front of a program on PATH, for runners that have no other way to listen."""

import os
import shlex
import shutil
import sys
from pathlib import Path

from agenthost.checks.runners.probe import Probe
from agenthost.local.variables import SHIMS

# The script looks for the real program each time, since the check may change PATH. A version
# manager's own shim may look along PATH too, and come back to ours in the same process. So the
# script notes how far it has got, and goes on from there.
_SHIM = """#!{shell}
shims={folder}
case $CONTENOX_SHIM in
"$$ {program} "*) rest=${{CONTENOX_SHIM#"$$ {program} "}} ;;
*) rest=${{PATH#*"$shims":}}: ;;
esac
while :; do
    [ -n "$rest" ] || {{ echo "{program}: not found" >&2; exit 127; }}
    real=${{rest%%:*}}
    real=${{real:-.}}/{program}
    rest=${{rest#*:}}
    [ -f "$real" ] && [ -x "$real" ] && ! [ "$real" -ef "$0" ] && break
done
export CONTENOX_SHIM="$$ {program} $rest"
{steps}
exec "$real" "$@"
"""


IN_RUNNER = "CONTENOX_IN_RUNNER"
"""A runner sets this for its tests, so that a runner which they start does not report."""


def put_in_front(probe: Probe, program: str, steps: str) -> dict[str, str]:
    """Have the shell code `steps` run before `program`, and return the variables for that.

    The code finds the program's path in `$real`, and our folder on PATH in `$shims`. A program that
    is not installed gets no shim, so that a script that asks for it gets the true answer.
    """
    folder, path = probe.scratch / SHIMS, probe.env.get("PATH", "")
    if not shutil.which(program, path=path):
        return {}
    folder.mkdir(exist_ok=True)
    # dash would drop variables with names such as `a-b`. With `-p`, bash reads no `$BASH_ENV`.
    shell = f"{bash} -p" if (bash := shutil.which("bash", path=os.defpath)) else "/bin/sh"
    quoted = shlex.quote(str(folder))
    script = _SHIM.format(shell=shell, folder=quoted, program=program, steps=steps)
    (folder / program).write_bytes(os.fsencode(script))
    (folder / program).chmod(0o700)
    return {} if str(folder) in path.split(":") else {"PATH": f"{folder}:{path}"}


def relay(probe: Probe, program: str, runner: str, when: str) -> dict[str, str]:
    """Run `program` through the script `relays/{runner}.py`, which records what it prints.

    `when` is a shell pattern for the arguments, with a space around each. It spares other
    subcommands the start of Python.
    """
    script = probe.scratch / "relays" / f"{runner}.py"
    python = [os.path.realpath(sys.executable), "-EsSB", str(script), str(probe.scratch / runner)]
    start = f'exec {shlex.join(python)} "$shims" "${{LC_CTYPE-}}" "$real" "$@"'
    steps = f'[ -n "$CONTENOX_IN_RUNNER" ] || case " $* " in {when}) {start} ;; esac'
    variables = put_in_front(probe, program, steps)
    if (probe.scratch / SHIMS / program).exists():
        script.parent.mkdir(exist_ok=True)
        (probe.scratch / runner).mkdir(exist_ok=True)
        for name in ("relay.py", script.name):
            shutil.copyfile(Path(__file__).with_name("relays") / name, script.with_name(name))
    return variables
