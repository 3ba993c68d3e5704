"""Makes the patch of a job whose process died.

A job in the real folder needs its patch made at once, or the user's later edits would count as the
agent's. So such a job starts a lifeline, a process that waits for its death and then runs this
module with the state folder and the job's id. For a job in a copy, or if the whole machine went
down, the next command that uses the history makes the patch.
"""

import sys
from contextlib import suppress
from pathlib import Path

from agenthost.errors import HostError
from agenthost.history.record import Record
from agenthost.patches.judging import denial_of, objections
from agenthost.patches.watch import Watch
from agenthost.policy import Policy
from agentregistry.toolkit import exclusive


def save_lost_changes(record: Record, *, late: bool) -> None:
    # A job that died before its folder was watched had not started its agent.
    with exclusive(record.state_folder / "locks" / "lost-jobs"), suppress(HostError, OSError):
        if record.changes is None and record.state == "lost":
            watch = Watch.open(record.watch_folder)
            options, cwd = record.facts.options, Path(record.facts.cwd)
            outputs = [record.state_folder, *filter(None, [options.get("record")])]
            found = watch.compare([(cwd / path).resolve() for path in outputs])
            policy = Policy.from_json(options["policy"])
            verdicts = objections(policy, found.files, watch.root, cwd)
            record.save_changes(watch, found, denial_of(verdicts), late=late)


if __name__ == "__main__":
    save_lost_changes(Record(Path(sys.argv[1]), sys.argv[2]), late=False)
