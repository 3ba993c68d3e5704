name: Contenox
on:
  pull_request:
  workflow_dispatch:
    inputs:
      task:
        description: What the agent should do
        required: true
permissions:
  contents: read
env:
  REPO: https://git.example.com/contenox.git # Put Contenox's git URL here.
jobs:
  contenox:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0 # `verify` needs the commit at which the branch began.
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
      - name: Install Contenox
        run: uv tool install "git+$REPO#subdirectory=packages/contenoxcli"
      - name: Judge the pull request
        if: github.event_name == 'pull_request'
        run: |
          contenox verify --base "origin/$GITHUB_BASE_REF" --trust --markdown >> "$GITHUB_STEP_SUMMARY"
      - name: Declare the agent
        if: github.event_name == 'workflow_dispatch'
        run: contenox agent add claude-acp --name claude
      - name: Run the job
        if: github.event_name == 'workflow_dispatch'
        env:
          ANTHROPIC_API_KEY: ${{ secrets.ANTHROPIC_API_KEY }}
          TASK: ${{ inputs.task }}
        run: |
          contenox do --agent claude --trust --timeout 20m --json -- "$TASK" > "$RUNNER_TEMP/result.json"
          contenox job diff last > "$RUNNER_TEMP/fix.patch"
      - uses: actions/upload-artifact@v6
        if: always() && github.event_name == 'workflow_dispatch'
        with:
          name: patch
          path: |
            ${{ runner.temp }}/result.json
            ${{ runner.temp }}/fix.patch
