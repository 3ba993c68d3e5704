"""What the command line uses of this folder. It is not public, and may change."""

from agenthost.batches.batch import Batch as Batch
from agenthost.batches.batch import BatchListener as BatchListener
from agenthost.batches.cells import Tally as Tally
from agenthost.batches.cells import tally as tally
from agenthost.batches.cells import unsolved as unsolved
from agenthost.batches.landing import Destination as Destination
from agenthost.batches.landing import land_best as land_best
from agenthost.batches.landing import saved_cells as saved_cells
from agenthost.batches.tasks import gather_tasks as gather_tasks
