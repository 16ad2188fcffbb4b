# Goes in .github/workflows/ of a repository that has a benchmark. It needs the variables
# TTBENCH_URL and TTBENCH_REPOSITORY (where to clone ttbench from), and the secret TTBENCH_TOKEN.
# Put the device and the build in [tool.ttbench] of pyproject.toml. With that token, run once:
#   ttbench schedule add nightly --cron '0 2 * * *' -- python bench.py
name: Benchmark

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read
  pull-requests: write

# A push to a pull request stops its earlier run. Each push to main runs, so that none is missed.
concurrency:
  group: benchmark-${{ github.event.pull_request.number || github.sha }}
  cancel-in-progress: true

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
      BENCHMARK: python bench.py
      SCHEDULE: nightly
      TTBENCH_URL: ${{ vars.TTBENCH_URL }}
    steps:
      - uses: actions/checkout@v5
        with:
          ref: ${{ github.event.pull_request.head.sha }} # its own code, and not a trial merge
          fetch-depth: 0 # for the merge base
          submodules: recursive
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"

      - name: Install the client
        env:
          REPOSITORY: ${{ vars.TTBENCH_REPOSITORY }}
        run: pip install "ttbench @ git+$REPOSITORY"

      - name: Compare with the merge base
        if: github.event_name == 'pull_request'
        env:
          TTBENCH_TOKEN: ${{ secrets.TTBENCH_TOKEN }}
        run: |
          base=$(git merge-base "origin/$GITHUB_BASE_REF" HEAD)
          # A submodule's checkout may lack the commit that the merge base records.
          git submodule foreach --recursive git fetch --quiet origin
          ttbench ab --base "$base" --head "$(git rev-parse HEAD)" --label "ci_run=$GITHUB_RUN_ID" \
            --fail-on-regression --format markdown -- sh -c "$BENCHMARK" |
            tee "$RUNNER_TEMP/report.md" | tee -a "$GITHUB_STEP_SUMMARY"

      - name: Keep one comment up to date
        if: github.event_name == 'pull_request' && !cancelled()
        env:
          GH_TOKEN: ${{ github.token }}
          PULL_REQUEST: ${{ github.event.pull_request.number }}
        run: |
          cd "$RUNNER_TEMP"
          export MARK='<!-- ttbench -->'
          [ -s report.md ] || echo "The benchmark could not run. The workflow's log says why." > report.md
          { echo "$MARK"; cat report.md; } > comment.md
          issues="repos/$GITHUB_REPOSITORY/issues"
          ours=$(gh api --paginate "$issues/$PULL_REQUEST/comments" --jq \
            '.[] | select(.user.login == "github-actions[bot]" and (.body | startswith(env.MARK))) | .id')
          if [ -n "$ours" ]; then
            gh api --silent --method PATCH "$issues/comments/${ours%%$'\n'*}" --field body=@comment.md
          else
            gh api --silent --method POST "$issues/$PULL_REQUEST/comments" --field body=@comment.md
          fi

      - name: Update the schedule
        if: github.event_name == 'push'
        env:
          TTBENCH_TOKEN: ${{ secrets.TTBENCH_TOKEN }}
        run: ttbench schedule update "$SCHEDULE"

      - name: Free the device
        if: cancelled()
        env:
          TTBENCH_TOKEN: ${{ secrets.TTBENCH_TOKEN }}
        run: |
          ttbench jobs --label "ci_run=$GITHUB_RUN_ID" --json | jq '.[].id' |
            xargs --no-run-if-empty ttbench cancel
