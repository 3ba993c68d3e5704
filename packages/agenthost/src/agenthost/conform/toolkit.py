"""What the command line uses of this folder. It is not public, and may change."""

from agenthost.conform.grader import TIMEOUT_SECONDS as TIMEOUT_SECONDS
