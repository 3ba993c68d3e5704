"""What Contenox's other packages use of libacp's internals. It is not public, and may change."""

from typing import TYPE_CHECKING

from libacp.acpexec.agent_process import processes_of as processes_of
from libacp.acpexec.bounded import CallFailed as CallFailed
from libacp.acpexec.bounded import call_bounded as call_bounded
from libacp.acpexec.descendants import mark as mark
from libacp.acpexec.lifeline import lifeline as lifeline
from libacp.acpexec.lifeline import temporary_folder as temporary_folder
from libacp.acpexec.lifeline import tied_environment as tied_environment
from libacp.acpexec.pausing import trees_paused as trees_paused
from libacp.acpexec.tree import CommandOutput as CommandOutput
from libacp.acpexec.tree import describe_exit as describe_exit
from libacp.acpexec.tree import require_startable as require_startable
from libacp.exports import claim_exports as claim_exports
from libacp.exports import exported_on_demand as exported_on_demand
from libacp.held import Held as Held
from libacp.held import held_open as held_open
from libacp.masking import Masker as Masker
from libacp.masking import StreamMasker as StreamMasker
from libacp.masking import hidden_from_logs as hidden_from_logs
from libacp.masking import is_secret_name as is_secret_name
from libacp.masking import mask_strings as mask_strings
from libacp.tasks import first as first
from libacp.wire.limits import limits_from_environment as limits_from_environment

# Only a connection needs these, and the first three load pydantic.
if TYPE_CHECKING:
    from libacp.capabilities import check_client_takes as check_client_takes
    from libacp.capabilities import require_version as require_version
    from libacp.chunks import take_text_that_follows as take_text_that_follows
    from libacp.transports import checked_stdio as checked_stdio
else:
    __getattr__ = exported_on_demand(
        __name__,
        check_client_takes="capabilities",
        require_version="capabilities",
        take_text_that_follows="chunks",
        checked_stdio="transports",
    )
