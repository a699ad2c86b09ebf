name: Set up Tollhouse and OPA
description: Puts tollhouse and opa on PATH.
inputs:
  requirement:
    description: What pip installs, such as a git URL with a commit. Use the release that your proxies run.
    required: true
runs:
  using: composite
  steps:
    - uses: actions/setup-python@v5
      with:
        python-version: "3.12"
    - uses: open-policy-agent/setup-opa@v2
      with:
        version: 1.17.0
    - run: pip install "${REQUIREMENT:?set the repository variable TOLLHOUSE_REQUIREMENT}"
      shell: bash
      env:
        REQUIREMENT: ${{ inputs.requirement }}
