name: opgauge
description: Finds accuracy and latency regressions in tensor kernels, on the runner that does the job.
branding:
  icon: activity
  color: orange

inputs:
  base:
    description: >-
      The revision to compare with. By default a pull request's or merge queue's base, or the commit before a push.
    default: ""
  head:
    description: The revision to judge.
    default: HEAD
  repo:
    description: The checkout.
    default: .
  suite:
    description: A suite file. By default each revision's opgauge.yaml.
    default: ""
  only:
    description: accuracy or latency.
    default: ""
  pattern:
    description: Only cases whose id holds this.
    default: ""
  budget:
    description: Stop measuring after this long, such as 10m.
    default: ""
  install:
    description: Whether to install opgauge into the Python on PATH.
    default: "true"

outputs:
  verdict:
    description: passed, regressed or error.
    value: ${{ steps.compare.outputs.verdict }}
  folder:
    description: The folder that holds report.json, report.md and junit.xml.
    value: ${{ steps.compare.outputs.folder }}

runs:
  using: composite
  steps:
    - name: Install opgauge
      if: inputs.install == 'true'
      shell: bash
      run: python -m pip install --quiet "$GITHUB_ACTION_PATH"

    - name: Compare
      id: compare
      shell: bash
      # Values reach the script as variables, so that none is read as shell code.
      env:
        BASE: ${{ inputs.base }}
        EVENT_BASE: >-
          ${{ github.event.pull_request.base.sha || github.event.merge_group.base_sha || github.event.before }}
        PULL_REQUEST: ${{ github.event.pull_request.number }}
        HEAD: ${{ inputs.head }}
        REPO: ${{ inputs.repo }}
        SUITE: ${{ inputs.suite }}
        ONLY: ${{ inputs.only }}
        PATTERN: ${{ inputs.pattern }}
        BUDGET: ${{ inputs.budget }}
      run: |
        options=(--repo "$REPO")
        if [[ -z "$BASE" ]]; then
          BASE="$EVENT_BASE"
          if [[ -n "$PULL_REQUEST" ]]; then
            # By default the checkout is the trial merge, whose first parent is the target as it was merged.
            if [[ "$GITHUB_REF" == refs/pull/*/merge && "$(git -C "$REPO" rev-parse "$HEAD")" == "$GITHUB_SHA" ]]; then
              BASE="$(git -C "$REPO" cat-file commit "$GITHUB_SHA" | awk '/^parent / && !seen++ { print $2 }')"
            else
              options+=(--merge-base)
            fi
          elif [[ "$BASE" =~ ^0*$ ]]; then # a new branch, or an event with no commit before it
            BASE="$(git -C "$REPO" cat-file commit "$HEAD" | awk '/^parent / && !seen++ { print $2 }')"
          fi
          # Where this fails, opgauge says what is missing.
          if ! git -C "$REPO" cat-file -e "$BASE^{commit}" 2> /dev/null; then
            git -C "$REPO" fetch --quiet --no-tags --depth=1 origin "$BASE" || true
          fi
        fi
        if [[ -n "$SUITE" ]]; then options+=(--suite "$SUITE"); fi
        if [[ -n "$ONLY" ]]; then options+=(--only "$ONLY"); fi
        if [[ -n "$PATTERN" ]]; then options+=(-k "$PATTERN"); fi
        if [[ -n "$BUDGET" ]]; then options+=(--budget "$BUDGET"); fi

        folder="$(mktemp -d "$RUNNER_TEMP/opgauge.XXXXXX")"
        options+=(--json --markdown "$folder/report.md" --junit "$folder/junit.xml")
        status=0
        opgauge compare "${options[@]}" -- "$BASE" "$HEAD" > "$folder/report.json" || status=$?
        verdicts=(passed regressed)
        printf 'verdict=%s\nfolder=%s\n' "${verdicts[status]:-error}" "$folder" >> "$GITHUB_OUTPUT"
        exit "$status"
