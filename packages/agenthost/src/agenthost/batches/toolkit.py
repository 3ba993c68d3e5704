"""What the command line uses of this folder. It is not public, and may change."""

from agenthost.batches.batch import Batch as Batch
from agenthost.batches.batch import Entrant as Entrant
from agenthost.batches.batch import Onlooker as Onlooker
from agenthost.batches.cells import Tally as Tally
from agenthost.batches.cells import tally as tally
from agenthost.batches.cells import unsolved as unsolved
from agenthost.batches.tasks import gather_tasks as gather_tasks
