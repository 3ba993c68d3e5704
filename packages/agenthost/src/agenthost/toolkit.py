"""What the command line uses of agenthost's internals. It is not public, and may change."""

from agenthost.guard.reading import read_call as read_call
from agenthost.harness.connect import connect_launch as connect_launch
from agenthost.history.saved_job import look_up as look_up
from agenthost.history.saved_job import record_of as record_of
from agenthost.jobs.agent_files import AgentFiles as AgentFiles
from agenthost.jobs.control import Control as Control
from agenthost.jobs.control import check_timeout as check_timeout
from agenthost.jobs.conversation import Conversation as Conversation
from agenthost.jobs.conversation import Sink as Sink
from agenthost.jobs.course import Course as Course
from agenthost.jobs.job import Job as Job
from agenthost.jobs.job import policy_of as policy_of
from agenthost.jobs.job import schema_of as schema_of
from agenthost.jobs.run import run_job as run_job
from agenthost.launch.delegation import plan_delegate as plan_delegate
from agenthost.launch.launch import plan_launch as plan_launch
from agenthost.policy import narrowest_rules as narrowest_rules
from agenthost.secrets import Secrets as Secrets
from agenthost.session.login_links import LoginLinks as LoginLinks
from agenthost.session.named import NEW_CONVERSATION as NEW_CONVERSATION
from agenthost.state import events as events
from agenthost.state.changes import some_of as some_of
from agenthost.state.reply import Reply as Reply
from agenthost.state.result import failure_of as failure_of
from agenthost.state.result import timed_out as timed_out
