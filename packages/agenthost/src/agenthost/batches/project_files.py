"""Gives each task of a batch the defaults of its own folder's project file.

The files are read here, once, before any job starts. So a mistake or a missing approval costs no
job, and a cluster's workers need neither the file nor its approval.
"""

from collections.abc import Iterable
from dataclasses import replace
from functools import cache
from itertools import product
from pathlib import Path

from agenthost.batches.tasks import Task
from agenthost.jobs.job import Job, policy_of
from agenthost.jobs.project.defaults import project_file_for, with_project
from agenthost.jobs.project.file import ProjectFile


def jobs_with_projects(jobs: Iterable[Job], tasks: Iterable[Task]) -> dict[tuple[str, str], Job]:
    """Return a job for each task's id and agent's name, where a file gives it defaults."""
    file_for, found = cache(project_file_for), {}
    for task, job in product(tasks, [job for job in jobs if job.options.project]):
        if file := file_for(Path(task.cwd or "."), required="project" in job.options.given):
            found[task.id, job.agent_name] = _with_defaults_of(file, job, task)
    return found


def _with_defaults_of(file: ProjectFile, job: Job, task: Task) -> Job:
    # An option that counts as given wins over the file. Whether to commit is for the whole batch to
    # say, and a task may have checks of its own.
    given = job.options.given | ({"commit", "verify"} if task.verify else {"commit"})
    # A batch's job has a copy even if nobody asked for one.
    options = with_project(replace(job.options, copy=True, given=given), file)
    policy = job.policy
    if options.from_project.keys() & {"allow", "deny", "policy"}:
        policy = policy_of(options.allow, options.deny, options.policy)
    return replace(job, options=options, policy=policy)
