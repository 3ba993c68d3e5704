"""What a saved job was asked to do, and what its patch is the answer to."""

from collections.abc import Iterator
from contextlib import suppress

from agenthost.history.event_log import read_events
from agenthost.history.history import open_history
from agenthost.history.record import Record
from agentregistry import StorageError


def prompts_of(record: Record) -> list[str]:
    """A job's prompt, or a chat's messages."""
    if record.facts.prompt:
        return [record.facts.prompt]
    return [each["text"] for each in read_events(record.events_file) if each["type"] == "prompt"]


def tasks_of(record: Record) -> list[str]:
    """The prompts of all the jobs whose work is in a job's patch, the oldest first.

    Those are the earlier jobs in its copy, and any job whose patch one of them started from.
    """
    tasks = []
    for job in (*_earlier_in_its_copy(record), record):
        with suppress(StorageError):
            source = job.facts.options.get("from_")
            if source and _is_pending(earlier := Record(job.state_folder, source)):
                tasks += tasks_of(earlier)
        tasks += filter(None, prompts_of(job))
    return tasks


def _earlier_in_its_copy(record: Record) -> Iterator[Record]:
    """Yield the earlier jobs of a job's session whose patches are not applied, the oldest first."""
    if record.facts.copy in (None, record.id):
        return
    with open_history(record.state_folder) as history:
        others = history.records()
    for other in reversed(others):
        with suppress(StorageError):
            is_earlier = other.sortable_name < record.sortable_name
            if other.facts.copy == record.facts.copy and is_earlier and _is_pending(other):
                yield other


def _is_pending(record: Record) -> bool:
    return bool((changes := record.changes) and changes.files and not changes.applied)
