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
        PULL_REQUEST_HEAD: ${{ github.event.pull_request.head.sha }}
        HEAD: ${{ inputs.head }}
        REPO: ${{ inputs.repo }}
        SUITE: ${{ inputs.suite }}
        ONLY: ${{ inputs.only }}
        PATTERN: ${{ inputs.pattern }}
        BUDGET: ${{ inputs.budget }}
      run: |
        # In a container job the checkout has another owner, and the exception that it made for itself is gone.
        # A clone also needs one for the git folder, and so does each submodule.
        if [[ "$(git -C "$REPO" rev-parse 2>&1)" == *safe.directory* ]]; then
          while IFS= read -r -d '' found; do
            git config --global --add safe.directory "${found%/.git}"
            git config --global --add safe.directory "$(git -C "${found%/.git}" rev-parse --absolute-git-dir)"
          done < <(find "$(cd "$GITHUB_WORKSPACE" && pwd -P)" -name .git -prune -print0)
        fi

        # This event checks out the repository's own branch, which would pass whatever the pull request does.
        if [[ "$GITHUB_EVENT_NAME" == pull_request_target ]]; then
          parents="$(git -C "$REPO" cat-file commit "$HEAD" | sed -n '1,/^$/s/^parent //p')"
          if [[ "$(git -C "$REPO" rev-parse "$HEAD") $parents" != *"$PULL_REQUEST_HEAD"* ]]; then
            echo "::error title=opgauge::$HEAD is not the pull request's commit. Run this on pull_request." >&2
            echo "verdict=error" >> "$GITHUB_OUTPUT"
            exit 2
          fi
        fi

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
