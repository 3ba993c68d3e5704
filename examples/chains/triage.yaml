# Needs CONTENOX_MODEL.
id: triage
description: Questions get read-only tools; requests for a change get all of them
tasks:
  - id: triage
    description: Tell a question from a change
    handler: route
    system_instruction: A question asks about the code. A change asks for the code to be edited.
    transition:
      branches:
        - {operator: equals, when: change, goto: change}
        - {operator: equals, when: question, goto: answer}
        - {operator: default, goto: answer}

  - id: answer
    description: Answer the question
    handler: chat_completion
    system_instruction: Answer from the project's files, and name the ones you used.
    prompt_template: "{{ input }}"
    execute_config:
      tools: [read_file, list_files]

  - id: change
    description: Make the change
    handler: chat_completion
    system_instruction: Make the smallest change that does the job, then run the tests.
    prompt_template: "{{ input }}"
    execute_config:
      tools: [read_file, list_files, write_file, edit_file, run_command, mcp]
