name: policy

on:
  pull_request:
  push:
    branches: [main]

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - uses: ./.github/actions/setup
        with:
          requirement: ${{ vars.TOLLHOUSE_REQUIREMENT }}
      - run: tollhouse policy test policy

  # Runs only where the repository variable AUDIT_DIR names a copy of the audit log on your own runner.
  replay:
    if: >-
      github.event_name == 'pull_request' && vars.AUDIT_DIR != ''
      && github.event.pull_request.head.repo.full_name == github.repository
    needs: test
    runs-on: self-hosted
    steps:
      - uses: actions/checkout@v4
      - uses: ./.github/actions/setup
        with:
          requirement: ${{ vars.TOLLHOUSE_REQUIREMENT }}
      - run: tollhouse policy replay policy --audit "$AUDIT_DIR" --markdown >> "$GITHUB_STEP_SUMMARY"
        env:
          AUDIT_DIR: ${{ vars.AUDIT_DIR }}

  build:
    if: github.event_name == 'push'
    needs: test
    runs-on: ubuntu-latest
    environment: policy-signing
    steps:
      - uses: actions/checkout@v4
      - uses: ./.github/actions/setup
        with:
          requirement: ${{ vars.TOLLHOUSE_REQUIREMENT }}
      - run: tollhouse policy build policy -o bundle.tar.gz --signing-key <(printenv SIGNING_KEY)
        shell: bash
        env:
          SIGNING_KEY: ${{ secrets.POLICY_SIGNING_KEY }}
      # Replace this step with a copy to wherever policy.bundle_url points.
      - uses: actions/upload-artifact@v4
        with:
          name: bundle
          path: bundle.tar.gz
