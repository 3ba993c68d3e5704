"""What the command line needs for checks and project files. It is not public, and may change."""

from agenthost.jobs.commit import commit_if_it_passes as commit_if_it_passes
from agenthost.jobs.project import NAME as NAME
from agenthost.jobs.project.defaults import project_file_for as project_file_for
from agenthost.jobs.project.detection import detect as detect
from agenthost.jobs.project.draft import create_project_file as create_project_file
from agenthost.jobs.project.draft import draft_of as draft_of
from agenthost.jobs.project.draft import root_for_a_new_file as root_for_a_new_file
from agenthost.jobs.trial import Trial as Trial
from agenthost.jobs.trial import try_out as try_out
from agenthost.jobs.verify import Verifier as Verifier
from agenthost.profiles.installed import InstalledAgent as InstalledAgent
from agenthost.profiles.installed import installed_agents as installed_agents
