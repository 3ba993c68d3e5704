"""`route`: a model picks one of the task's `equals` branches."""

import re

from pydantic_ai.messages import ModelRequest
from pydantic_ai.models import ModelRequestParameters

from contenoxcli.chains.errors import TaskFailed
from contenoxcli.chains.handlers.model import ask, open_model, user_part
from contenoxcli.chains.step import Step


async def route(step: Step) -> str:
    branches = step.task.transition.branches
    labels = [branch.when for branch in branches if branch.operator == "equals" and branch.when]
    question = "Classify the user's message. Answer with exactly one of these labels:"
    instructions = "\n".join([await step.instruction(), question, *labels]).strip()
    request = ModelRequest([user_part(await step.prompt())], instructions=instructions)
    async with open_model(step.task) as model:
        response = await ask(model, [request], ModelRequestParameters())
    answer = (response.text or "").strip()
    if label := _label_in(answer, labels):
        return label
    if branches[-1].operator == "default":
        return answer
    step.output.add(answer)
    raise TaskFailed(f"the model picked none of: {', '.join(labels)}")


def _label_in(answer: str, labels: list[str]) -> str | None:
    """The one label that the answer names, or None if it names none or several.

    Models often change a label's case, quote it, or put it in a sentence.
    """
    if answer in labels:
        return answer
    longest_first = sorted(set(labels), key=len, reverse=True)
    choices = "|".join(f"({re.escape(label)})" for label in longest_first)
    matches = re.finditer(rf"(?<!\w)(?:{choices})(?!\w)", answer, re.IGNORECASE)
    named = {longest_first[match.lastindex - 1] for match in matches if match.lastindex}
    return named.pop() if len(named) == 1 else None
