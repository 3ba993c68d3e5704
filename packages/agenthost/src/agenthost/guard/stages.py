"""The life cycle of a session, as a table.

IDLE ──prompt──▶ RUNNING ──answer──▶ IDLE
                    ├─────answer `cancelled`────────────▶ CANCELLED ──prompt──▶ RUNNING
                    └─────cancel──▶ CANCELLING ──answer──▶ CANCELLED
"""

from enum import Enum, auto

# How long an agent has to answer a cancel. After that, its turn ends without the answer.
CANCEL_SECONDS = 5.0


class Stage(Enum):
    IDLE = auto()
    REPLAYING = auto()
    """The session is being loaded, so what the agent tells of tool calls is history."""
    RUNNING = auto()
    CANCELLING = auto()
    """The agent was told to stop, and has not yet answered the prompt."""
    CANCELLED = auto()
    CLOSED = auto()


class Step(Enum):
    LOAD = auto()
    LOADED = auto()
    PROMPT = auto()
    CANCEL = auto()
    ANSWER = auto()
    ANSWER_CANCELLED = auto()
    CLOSE = auto()


_BETWEEN_TURNS = {Step.LOAD: Stage.REPLAYING, Step.PROMPT: Stage.RUNNING, Step.CLOSE: Stage.CLOSED}

# A step that a stage does not list changes nothing. So a load during a turn cannot pass that
# turn's tool calls off as history, and a cancel between turns does not spoil the next.
NEXT: dict[Stage, dict[Step, Stage]] = {
    Stage.IDLE: _BETWEEN_TURNS,
    Stage.REPLAYING: _BETWEEN_TURNS | {Step.LOADED: Stage.IDLE},
    Stage.RUNNING: {
        Step.CANCEL: Stage.CANCELLING,
        Step.ANSWER: Stage.IDLE,
        Step.ANSWER_CANCELLED: Stage.CANCELLED,
        Step.CLOSE: Stage.CLOSED,
    },
    Stage.CANCELLING: {
        Step.ANSWER: Stage.CANCELLED,
        Step.ANSWER_CANCELLED: Stage.CANCELLED,
        Step.CLOSE: Stage.CLOSED,
    },
    Stage.CANCELLED: _BETWEEN_TURNS,
    Stage.CLOSED: {},
}

GRANTS_NOTHING = frozenset({Stage.CANCELLING, Stage.CANCELLED, Stage.CLOSED})
