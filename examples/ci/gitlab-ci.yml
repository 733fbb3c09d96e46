# Copy into .gitlab-ci.yml, and set the CI/CD variable OPGAUGE_SOURCE to what pip should install opgauge from.
opgauge:
  image: python:3.12
  variables:
    GIT_DEPTH: "0"
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event"
    - if: $CI_COMMIT_BRANCH == $CI_DEFAULT_BRANCH
  before_script:
    - pip install torch --index-url https://download.pytorch.org/whl/cpu
    - pip install "$OPGAUGE_SOURCE"
  script:
    # The target's SHA is set only where the checkout is the merged result.
    - base="${CI_MERGE_REQUEST_TARGET_BRANCH_SHA:-${CI_MERGE_REQUEST_DIFF_BASE_SHA:-$CI_COMMIT_BEFORE_SHA}}"
    - case "$base" in *[!0]*) ;; *) base="HEAD~1" ;; esac
    - opgauge compare "$base" HEAD --markdown opgauge.md --junit opgauge.xml
  artifacts:
    when: always
    paths: [opgauge.md]
    reports:
      junit: opgauge.xml
