"""What Contenox's other packages use of libacp's internals. It is not public, and may change."""

from libacp.acpexec.descendants import mark as mark
from libacp.acpexec.lifeline import lifeline as lifeline
from libacp.acpexec.lifeline import temporary_folder as temporary_folder
from libacp.acpexec.tree import CommandOutput as CommandOutput
from libacp.capabilities import require_version as require_version
from libacp.exports import claim_exports as claim_exports
from libacp.held import Held as Held
from libacp.held import held_open as held_open
from libacp.masking import StreamMasker as StreamMasker
from libacp.masking import mask_strings as mask_strings
from libacp.masking import masker as masker
from libacp.tasks import first as first
from libacp.wire.limits import limits_from_environment as limits_from_environment
