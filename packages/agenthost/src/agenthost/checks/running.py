"""Runs one check on one tree, and listens to the test runners that it starts."""

import subprocess
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from agenthost.checks import cargo_output, redirects, runners
from agenthost.checks.lines import Script, script_for, with_first_on_path
from agenthost.checks.runners import python
from agenthost.checks.runners.probe import Probe
from agenthost.checks.runners.report_files import contents_of
from agenthost.checks.runs import Run
from agenthost.sandbox.site import Site
from agenthost.sandbox.terminals import find_bash, run_line
from agenthost.sandbox.view import View
from agenthost.threads import in_thread
from agenthost.workplaces.tree import Tree
from agentregistry.toolkit import remove_tree
from libacp.toolkit import temporary_folder

if TYPE_CHECKING:
    from agenthost.sandbox.obstacles import Obstacle


async def run_check(
    line: str, site: Site, tree: Tree, on_blocked: Callable[[str], None]
) -> "tuple[Run, Sequence[Obstacle]]":
    """Run `line` at a site in `tree`. If it fails, also return what the sandbox kept from it."""
    with temporary_folder() as folder:
        scratch = Path(folder).resolve()
        probe, script = await in_thread(partial(_prepare, line, site, tree, scratch))
        view = site.view and site.view | View(writable=[scratch])
        ran = await run_line(replace(site, env=probe.env, view=view), script.text, on_blocked)
        report = await in_thread(partial(runners.read, probe))
        [trail] = contents_of([scratch / "trail"])
        await in_thread(partial(_remove, scratch))
    stopped_at = script.stopped_at((trail or b"").decode("latin-1"), ran.exit_code)
    return Run(ran.exit_code, ran.output, report, stopped_at), ran.obstacles


def _prepare(typed: str, site: Site, tree: Tree, scratch: Path) -> tuple[Probe, Script]:
    line, env, cwd = typed, site.env, site.folders[0]
    is_elsewhere = tree.seen_at != tree.original
    if is_elsewhere:
        line = redirects.line_in(tree, line, env)
    if tree.is_disposable:
        line = cargo_output.line_in(tree, line)
        env = {**env, **cargo_output.variables(tree, cwd, env)}
    probe = Probe(line, env, scratch, tree.seen_at, cwd, tree.files, tree.is_disposable)
    probe = runners.listen(probe)
    if is_elsewhere:
        probe = replace(probe, env={**probe.env, **python.redirect_imports(probe, tree.original)})
    line = with_first_on_path(line, "PYTHONPATH", python.hooks_in(scratch))
    if not find_bash(env):
        return probe, Script(line)
    return probe, script_for(line, scratch / "trail", python.at_work_in(scratch), typed)


def _remove(scratch: Path) -> None:
    try:
        remove_tree(scratch)
    except RecursionError:  # The check has nested its folders more deeply than Python can follow.
        subprocess.run(["rm", "-rf", str(scratch)], capture_output=True, check=False)
