# Goes in .github/workflows/ of a repository that has a suite. It needs the variables
# TTBENCH_URL and TTBENCH_REPOSITORY (where to clone ttbench from), and the secret TTBENCH_TOKEN.
name: Benchmark

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  benchmark:
    # A fork's pull request gets no secrets.
    if: github.event_name == 'push' || github.event.pull_request.head.repo.full_name == github.repository
    runs-on: ubuntu-latest # or a runner of your own, if the service is not public
    timeout-minutes: 120
    defaults:
      run:
        shell: bash # which sets pipefail
    env:
      SUITE: benchmarks/suite.json
      TTBENCH_URL: ${{ vars.TTBENCH_URL }}
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"

      - name: Install the client
        env:
          REPOSITORY: ${{ vars.TTBENCH_REPOSITORY }}
        run: pip install "ttbench @ git+$REPOSITORY"

      - name: Run the suite
        env:
          TTBENCH_TOKEN: ${{ secrets.TTBENCH_TOKEN }}
        run: |
          committed=$(git show --no-patch --format=%cI) # keeps a late run in its commit's place
          job=$(ttbench submit "$SUITE" --label "ref=$GITHUB_REPOSITORY/$GITHUB_REF" \
            --label "commit=$GITHUB_SHA" --label "commit_time=$committed")
          echo "JOB=$job" >> "$GITHUB_ENV"
          ttbench show "$job" --wait

      - name: Compare with main
        if: github.event_name == 'pull_request'
        env:
          TTBENCH_TOKEN: ${{ secrets.TTBENCH_TOKEN }}
        run: |
          ttbench compare "label:ref=$GITHUB_REPOSITORY/refs/heads/main" "$JOB" \
            --fail-on-regression --format markdown | tee -a "$GITHUB_STEP_SUMMARY"

      - name: Free the device
        if: cancelled() && env.JOB
        env:
          TTBENCH_TOKEN: ${{ secrets.TTBENCH_TOKEN }}
        run: ttbench cancel "$JOB"
