"""What our other packages use of agentregistry's internals. It is not public, and may change."""

from agentregistry.defaults import StoredOptions as StoredOptions
from agentregistry.folders import remove_tree as remove_tree
from agentregistry.folders import replacing as replacing
from agentregistry.folders import write_json as write_json
from agentregistry.folders import writing_in as writing_in
from agentregistry.locks import exclusive as exclusive
from agentregistry.locks import is_held as is_held
from agentregistry.locks import shared as shared
from agentregistry.names import check_name as check_name
from agentregistry.patience import giving_up_when as giving_up_when
from agentregistry.patience import read_at_most as read_at_most
from agentregistry.registry import agent_defaults as agent_defaults
from agentregistry.registry import job_index as job_index
from agentregistry.registry import resolve_agent as resolve_agent
from agentregistry.session_locks import is_kept as is_kept
from agentregistry.session_locks import keeping as keeping
from agentregistry.sessions import COPIES as COPIES
from agentregistry.stop_pipes import StopPipe as StopPipe
from agentregistry.stop_pipes import open_stop_pipe as open_stop_pipe
from agentregistry.stop_pipes import request_stop as request_stop
