# Needs two registered agents, `worker` and `reviewer`, and a project that `make test` tests.
id: implement
description: One agent implements until the tests pass, and a second one reviews
tasks:
  - id: implement
    description: Implement the change
    handler: agent
    execute_config: {agent: worker}
    prompt_template: |-
      {% if test is defined %}The tests failed. Fix the code, not the tests:
      {{ test }}{% else %}{{ input }}{% endif %}
    transition:
      branches:
        - {operator: default, goto: test}

  - id: test
    description: Run the tests
    handler: command
    execute_config: {argv: [make, test]}
    timeout: 10m
    transition:
      on_failure: retry
      branches:
        - {operator: default, goto: review}

  - id: retry
    description: Decide whether to try again
    handler: noop
    transition:
      branches:
        - {operator: edge_traversed_at_least, when: 3, goto: give_up}
        - {operator: default, goto: implement}

  - id: give_up
    handler: raise_error
    prompt_template: "The tests still fail after three attempts:\n{{ test }}"

  - id: review
    description: Review the change
    handler: agent
    execute_config: {agent: reviewer}
    prompt_template: |-
      Review the uncommitted changes, and change nothing. The request was:
      {{ input }}
