import re
from pathlib import Path


def test_the_readmes_example_declares_an_agent(registry, spawn):
    readme = (Path(__file__).parents[1] / "README.md").read_text(encoding="utf-8")
    [example] = re.findall(r"```python\n(.*?)```", readme, re.DOTALL)
    assert spawn(example).wait() == 0
    assert registry.resolve("oc").config.args == ["acp"]
