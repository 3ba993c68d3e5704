"""Follows a page of the manual on a terminal, as a reader would, and compares what it shows.

The page's fenced blocks are taken in order, in one shell:

- `sh` is run, and must succeed. Its output is not shown.
- `console` has commands after `$ `, each followed by its output. A command must succeed unless
  the next one is `echo $?`. What follows a question, as in `Allow? [y/N] y`, is typed.
- `python` whose first line is `# NAME.py` is saved under that name.

A reference page also has blocks that only show a command's form, often with a real agent. So only
its `console` blocks are followed.

With REFRESH_MANUAL=1, output that differs is written into the page instead of failing.
"""

import os
import re
import shlex
import sysconfig
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from .box import AS_ORDINARY_USER, path_with
from .peers import ROOT
from .real_agents.namespace import Namespace
from .shell import Argv, Shell
from .terminal import ENTER, PseudoTerminal

TUTORIAL = "docs/tutorial.md"
REFERENCE = "docs/reference/"
# So wide that no message wraps, since where it would break depends on the length of a path.
_COLUMNS = 250
_BLOCK = re.compile(r"(?ms)^```(\w+)\n(.*?)^```")
_COMMAND = re.compile(r"(?m)^\$ ((?:.*\\\n)*.*)\n((?:(?!\$ ).*\n)*)")
_ANSWER = re.compile(r"(?m)\? \[[^]\n]*\] (\S+)$")
_ENDED = re.compile(r"\n?<step (\d+) exited (\d+)>")
# Clears the screen, restores `$?` and runs a step. The shell then waits until its screen is read.
_STEP = """printf '\\033[2J\\033[H'; (exit "${{status:-0}}")
{command}
status=$?; printf '\\n<step {number} exited %s>' $status; read -r _
"""


@dataclass(frozen=True)
class Step:
    """A command of a page. `shown` is the output that the page gives for it, at `span`."""

    command: str
    shown: str | None = None
    span: tuple[int, int] = (0, 0)


def steps(page: str) -> list[Step]:
    """The steps of a page, which is a path from the repository's root."""
    found = []
    for block in _BLOCK.finditer(text := (ROOT / page).read_text("utf-8")):
        language, body = block.groups()
        if page.startswith(REFERENCE) and language != "console":
            continue
        if language == "sh":
            found.append(Step(" &&\n".join(_commands_of(body))))
        elif language == "console":
            commands = _COMMAND.finditer(text, *block.span(2))
            found += [Step(match[1], match[2], match.span(2)) for match in commands]
        elif language == "python" and (name := re.match(r"# (\w+\.py)\n", body)):
            found.append(Step(f"printf %s {shlex.quote(body)} > {name[1]}"))
    return found


def _commands_of(script: str) -> list[str]:
    """Each command in braces, with its continuation lines and its here-document."""
    commands = re.findall(r"(?m)^(?:.*<<'EOF'\n(?:.*\n)*?EOF|(?:.*\\\n)*.+)$", script)
    return [f"{{ {command}\n}}" for command in commands]


def tutorial_setup() -> list[Step]:
    """The tutorial's steps that make the bug and declare the agent, from which the guides go on."""
    all_steps = steps(TUTORIAL)
    return all_steps[: next(n for n, s in enumerate(all_steps) if s.command == "contenox init")]


def comparable(output: str) -> str:
    """The output without what differs between two runs: job ids, times and so column widths."""
    output = re.sub(r"\b[0-9a-f]{12}\b", "ID", output)
    output = re.sub(r"\b\d{4}-\d\d-\d\d \d\d:\d\d\b", "DATE", output)
    return re.sub(r"(?<=\S) +", " ", re.sub(r"\b\d+(\.\d)? s\b", "TIME", output))


class Reader:
    """Runs steps in one bash on a terminal. All temporary folders are made inside `folder`."""

    def __init__(self, folder: Path, env: Mapping[str, str], prefix: Argv) -> None:
        self.folder = folder
        # A reader has told git who they are.
        who = {f"GIT_{role}_NAME": "A" for role in ("AUTHOR", "COMMITTER")}
        who |= {f"GIT_{role}_EMAIL": "a@example.com" for role in ("AUTHOR", "COMMITTER")}
        # `uv run` activates our own environment, which `init` would take for the project's.
        env = {name: value for name, value in env.items() if name != "VIRTUAL_ENV"}
        self._shell = Shell(folder, {**env, **who, "TMPDIR": str(folder)}, prefix)

    def play(self, script: Sequence[Step]) -> list[str]:
        """Run the steps, and return what each left on the screen."""
        outputs = []
        program = "".join(_STEP.format(command=s.command, number=n) for n, s in enumerate(script))
        line = f"exec bash -c {shlex.quote(program)}"
        with closing(PseudoTerminal(self._shell, line, _COLUMNS)) as screen:
            for number, step in enumerate(script):
                for answer in _ANSWER.findall(step.shown or ""):
                    screen.answer("]", answer)
                output, status = _wait_for_step(screen, number)
                may_fail = [after.command for after in script[number + 1 :][:1]] == ["echo $?"]
                assert status == 0 or may_fail, f"{step.command}\nexited {status}:\n{output}"
                outputs.append(self._shorten_paths(output))
                screen.press(ENTER)
            screen.exit_code()
        return outputs

    def _shorten_paths(self, output: str) -> str:
        """Cut the paths of temporary files and installed programs down to their last part."""
        folders = "|".join(map(re.escape, [str(self.folder), sysconfig.get_path("scripts")]))
        return re.sub(rf"(?:{folders})\S*/", "…/", output)

    def follow(self, page: str, before: Sequence[Step] = (), after: str = "true") -> None:
        """Assert that the page shows what its steps print, and that `after` then succeeds."""
        own = steps(page)
        outputs = self.play([*before, *own, Step(after)])
        text = original = (ROOT / page).read_text("utf-8")
        for step, output in reversed(list(zip(own, outputs[len(before) : -1], strict=True))):
            if step.shown is None or comparable(step.shown) == comparable(output):
                continue
            assert os.environ.get("REFRESH_MANUAL"), (
                f"{page} shows:\n{step.shown}\nbut `{step.command}` printed:\n{output}\n"
                "If that is right, run `just refresh-manual`."
            )
            text = text[: step.span[0]] + output + text[step.span[1] :]
        if text != original:
            (ROOT / page).write_text(text, "utf-8")


def _wait_for_step(screen: PseudoTerminal, number: int) -> tuple[str, int]:
    """The output and the exit status of a step."""
    screen.read_until(
        lambda: any(int(end[1]) == number for end in _ENDED.finditer(screen.text)), f"step {number}"
    )
    output, _, status, _ = _ENDED.split(screen.text)
    output = output.rstrip()
    return output + "\n" if output else "", int(status)


@contextmanager
def open_reader(env: Mapping[str, str], bubblewrap: str | None = None) -> Iterator[Reader]:
    """With `bubblewrap`, the reader has that program on their PATH, and no network."""
    with ExitStack() as stack:
        # Under pytest's own temporary folder, paths are so long that they wrap on the screen.
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory())).resolve()
        prefix: Argv = ()
        if bubblewrap:
            prefix = [*stack.enter_context(Namespace()).prefix, *AS_ORDINARY_USER]
            env = {**env, "PATH": path_with(bubblewrap, folder / "bin", env["PATH"])}
        yield Reader(folder, env, prefix)
