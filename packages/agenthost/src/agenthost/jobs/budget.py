"""How many tool calls a job may make, and how much it may cost."""

from __future__ import annotations

from agenthost.state.result import Failure
from agenthost.state.turn import ToolCall
from libacp import schema as s


class Budget:
    """Counts a job's tool calls and cost. Each `spend_` method returns a failure past a limit."""

    def __init__(self, max_steps: int | None, max_cost: float | None) -> None:
        self._max_steps, self._max_cost = max_steps, max_cost
        self._steps: set[ToolCall] = set()
        self._cost = self._earlier_cost = 0.0
        self.cost_is_unknown = max_cost is not None

    def next_session(self) -> None:
        """A new session reports its cost from zero, but the limit is for the whole job."""
        self._earlier_cost = self._cost

    def spend_step(self, call: ToolCall) -> Failure | None:
        if self._max_steps is None:
            return None
        self._steps.add(call)
        return self._too_many() if len(self._steps) > self._max_steps else None

    def spend_request(self) -> Failure | None:
        """Check the limit on tool calls when a permission request arrives.

        Some agents ask before they announce a call, and it would have run by the time that it is
        counted. If every counted call has ended, the request must be about a new one.
        """
        if self._max_steps is None or len(self._steps) < self._max_steps:
            return None
        return self._too_many() if all(call.ended for call in self._steps) else None

    def spend_money(self, cost: s.Cost | None) -> Failure | None:
        """ACP spec, `usage_update`: the cost is that of the whole session so far."""
        if self._max_cost is None or cost is None:
            return None
        self.cost_is_unknown = False
        self._cost = self._earlier_cost + cost.amount
        if self._cost <= self._max_cost:
            return None
        spent = f"{self._cost:g} {cost.currency:.10}"
        problem = f"the agent reports a cost of {spent}, past the limit of {self._max_cost:g}"
        return Failure("budget", problem, hint=("max_cost",))

    def _too_many(self) -> Failure:
        problem = f"the agent went past the limit of {self._max_steps} tool calls"
        return Failure("budget", problem, hint=("max_steps",))
