"""What the command line uses of agenthost's internals. It is not public, and may change."""

from typing import TYPE_CHECKING

from agenthost.errors import NotApproved as NotApproved
from agenthost.guard.reading import read_call as read_call
from agenthost.harness.connect import connect_launch as connect_launch
from agenthost.history.replay import follow as follow
from agenthost.history.replay import recorded_outcomes as recorded_outcomes
from agenthost.history.replay import replayed as replayed
from agenthost.history.stored_result import evidence_in as evidence_in
from agenthost.jobs.control import Control as Control
from agenthost.jobs.conversation import Conversation as Conversation
from agenthost.jobs.conversation import Sink as Sink
from agenthost.jobs.course import WAITING_FOR_INPUT as WAITING_FOR_INPUT
from agenthost.jobs.course import Course as Course
from agenthost.jobs.follow_up import session_of as session_of
from agenthost.jobs.job import Job as Job
from agenthost.jobs.job import job_of as job_of
from agenthost.jobs.job import policy_of as policy_of
from agenthost.jobs.options import TABLE as TABLE
from agenthost.jobs.options import Interface as Interface
from agenthost.jobs.options import Option as Option
from agenthost.jobs.options import Options as Options
from agenthost.jobs.options import options_for as options_for
from agenthost.jobs.options import read_options as read_options
from agenthost.jobs.plan import refuse_if_in_use as refuse_if_in_use
from agenthost.jobs.project import ONLY_ADD as ONLY_ADD
from agenthost.jobs.run import prepare_job as prepare_job
from agenthost.jobs.run import start_detached as start_detached
from agenthost.jobs.values import DURATION as DURATION
from agenthost.jobs.workplace_driver import WorkplaceDriver as WorkplaceDriver
from agenthost.launch.command import TOKEN_VARIABLE as TOKEN_VARIABLE
from agenthost.launch.delegation import plan_delegate as plan_delegate
from agenthost.launch.launch import plan_launch as plan_launch
from agenthost.patches.repository import repository_of as repository_of
from agenthost.policy.actions import CHANGING_KINDS as CHANGING_KINDS
from agenthost.policy.actions import as_line as as_line
from agenthost.profiles.profile import CHAIN_PROFILE as CHAIN_PROFILE
from agenthost.profiles.profile import profile_for as profile_for
from agenthost.profiles.profile import profile_name as profile_name
from agenthost.sandbox.network.hosts import is_metadata_service as is_metadata_service
from agenthost.secrets import Secrets as Secrets
from agenthost.session.login_links import LoginLinks as LoginLinks
from agenthost.session.named import NEW_CONVERSATION as NEW_CONVERSATION
from agenthost.state import events as events
from agenthost.state.changes import some_of as some_of
from agenthost.state.modes_and_options import values_of as values_of
from agenthost.state.reply import Reply as Reply
from agenthost.state.result import failure_of as failure_of
from agenthost.state.result import timed_out as timed_out
from agenthost.state.turn import output_of as output_of
from agenthost.state.verdicts import Evidence as Evidence
from agenthost.threads import in_thread as in_thread
from agenthost.workplaces.saved_patch import moved_head as moved_head
from libacp.toolkit import exported_on_demand

# A plain `contenox run` needs none of these, and its start-up is mostly imports.
if TYPE_CHECKING:
    from agenthost.gateway.client_offer import ClientOffer as ClientOffer
    from agenthost.history.tasks import prompts_of as prompts_of
    from agenthost.history.tasks import tasks_of as tasks_of
    from agenthost.jobs.agent_files import AgentFiles as AgentFiles
    from agenthost.jobs.chat_checks import ChatChecks as ChatChecks
    from agenthost.jobs.folder_changes import has_changed_since as has_changed_since
    from agenthost.jobs.kept import KeptConversation as KeptConversation
    from agenthost.jobs.saved_job import files_of as files_of
    from agenthost.jobs.saved_job import latest_unapplied as latest_unapplied
    from agenthost.jobs.saved_job import look_up as look_up
    from agenthost.jobs.saved_job import record_of as record_of
    from agenthost.jobs.saved_job import warn_of_failure as warn_of_failure
    from agenthost.policy.narrowest import narrowest_rules as narrowest_rules
else:
    __getattr__ = exported_on_demand(
        __name__,
        ClientOffer="gateway.client_offer",
        prompts_of="history.tasks",
        tasks_of="history.tasks",
        AgentFiles="jobs.agent_files",
        ChatChecks="jobs.chat_checks",
        has_changed_since="jobs.folder_changes",
        KeptConversation="jobs.kept",
        files_of="jobs.saved_job",
        latest_unapplied="jobs.saved_job",
        look_up="jobs.saved_job",
        record_of="jobs.saved_job",
        warn_of_failure="jobs.saved_job",
        narrowest_rules="policy.narrowest",
    )
