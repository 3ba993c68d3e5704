name: Agent
on:
  workflow_dispatch:
    inputs:
      task:
        description: What the agent should do
        required: true
permissions:
  contents: read
jobs:
  patch:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false # The agent can read git's config.
      - uses: actions/setup-node@v5
        with:
          node-version: 22
          package-manager-cache: false # Its default fails where a project uses pnpm.
      - uses: astral-sh/setup-uv@v7
      - name: Set up bubblewrap
        run: |
          sudo apt-get update && sudo apt-get install -y bubblewrap
          sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      - name: Install
        env:
          REPO: ${{ vars.CONTENOX_REPO }}
        run: |
          uv tool install "git+$REPO#subdirectory=packages/contenoxcli"
          contenox agent add claude-acp --name claude
          uv sync # Your project's dependencies.
      - name: Run the job
        env:
          ANTHROPIC_API_KEY: ${{ secrets.ANTHROPIC_API_KEY }}
          TASK: ${{ inputs.task }}
        run: |
          contenox run claude --isolate --verify '.venv/bin/pytest -q' --retries 2 \
            --timeout 20m --json -- "$TASK" > "$RUNNER_TEMP/result.json"
          contenox job diff last > "$RUNNER_TEMP/fix.patch"
      - uses: actions/upload-artifact@v6
        if: always()
        with:
          name: patch
          path: |
            ${{ runner.temp }}/result.json
            ${{ runner.temp }}/fix.patch
