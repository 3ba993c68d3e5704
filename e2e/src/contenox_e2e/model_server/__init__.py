"""A scripted model server on loopback, in the dialects of OpenAI, Anthropic and Gemini.

rule = Rule("fix it", calls=[ToolCall("write", {"path": "a.txt"})], say="Fixed.")
with ModelServer([rule]) as model:
    ...  # point an agent at model.url, then look at model.requests
"""

from .conversation import ModelRequest
from .script import DEFAULT_REPLY, INPUT_TOKENS, OUTPUT_TOKENS, Rule, ToolCall
from .server import ModelServer

__all__ = [
    "DEFAULT_REPLY",
    "INPUT_TOKENS",
    "OUTPUT_TOKENS",
    "ModelRequest",
    "ModelServer",
    "Rule",
    "ToolCall",
]
