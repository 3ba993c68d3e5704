# Every field, handler, tool and operator of version 1.
version: 1
id: sample
description: Sorts a request, works on it and tests the result
tasks:
  - id: sort
    description: Sort the request
    handler: route
    execute_config: {model: "openai-chat:small"}
    transition:
      branches:
        - {operator: equals, when: question, goto: answer}
        - {operator: default, goto: work}
  - id: answer
    handler: chat_completion
    system_instruction: Be exact.
    execute_config:
      model: "openai-chat:large"
      tools: [read_file, list_files, write_file, edit_file, run_command, mcp]
  - id: work
    handler: agent
    prompt_template: "{{ input }} {{ test }}"
    execute_config: {agent: worker}
    transition:
      branches:
        - {operator: edge_traversed_at_least, when: 3, goto: give_up}
        - {operator: starts_with, when: Sorry, goto: give_up}
        - {operator: ends_with, when: "?", goto: end}
        - {operator: default, goto: test}
  - id: test
    handler: command
    execute_config: {argv: [make, test]}
    timeout: 5m
    transition:
      on_failure: work
      branches:
        - {operator: contains, when: passed, goto: done}
  - {id: done, handler: noop, print: Done.}
  - {id: give_up, handler: raise_error}
