name: ciguard
description: Build, test and review what a pull request changes in a dbt project.
branding:
  icon: shield
  color: orange

inputs:
  command:
    description: >-
      `check` builds in temporary schemas, `verify` reads the results that `ciguard test` recorded
      and needs no warehouse, `site` writes dbt's documentation, and `cache` only parses, so that
      pull requests start warm. On a pull request from a fork, `check` becomes `verify`.
    default: check
  adapter:
    description: >-
      What to install in an environment of the action's own: a name such as `bigquery`, or pip
      requirements such as `dbt-postgres dbt-core==1.9.*`. Leave it empty to use your own dbt-core.
      A team on dbt 2 must set it.
  dbt2:
    description: >-
      A pip requirement for dbt 2, such as `dbt==2.0.*`. It is installed in an environment of its
      own, and parses the project too. Leave it empty if dbt 2 is on PATH, or you do not use it.
  python:
    description: The Python that has your dbt. By default, the one beside the `dbt` on PATH.
  project-dir:
    description: The folder of dbt_project.yml. Needed only if the repository has several.
  profiles-dir:
    description: The folder of profiles.yml.
  target:
    description: The profile's target to build on.
  vars:
    description: dbt's `--vars`, as YAML.
  base:
    description: The ref to compare with. By default, the pull request's target, or what preceded a push.
  expect-same:
    description: For a refactor, fail unless all the data is identical (`true` or `false`).
    default: "false"
  keep:
    description: >-
      Leave a pull request's tables for reviewers and for its next push, and drop them on the event
      `closed` (`true` or `false`). A merge queue, a push and a fork keep and reuse nothing.
    default: "false"
  args:
    description: More options for ciguard, such as `--depth 2`. No shell reads them.
  comment:
    description: Keep one comment on the pull request up to date (`true` or `false`).
    default: "true"
  token:
    description: Used to comment and to deepen a shallow clone. dbt never sees it.
    default: ${{ github.token }}

outputs:
  status:
    description: "`pass`, `fail` or `error`."
    value: ${{ steps.publish.outputs.status || steps.install.outputs.status }}
  errors:
    description: The number of errors.
    value: ${{ steps.publish.outputs.errors }}
  warnings:
    description: The number of warnings.
    value: ${{ steps.publish.outputs.warnings }}
  unchecked:
    description: The number of things that could not be checked.
    value: ${{ steps.publish.outputs.unchecked }}
  affected:
    description: The number of models, seeds and snapshots that the change affects.
    value: ${{ steps.publish.outputs.affected }}
  json:
    description: The path of the JSON report.
    value: ${{ steps.publish.outputs.json }}
  html:
    description: The path of the HTML report.
    value: ${{ steps.publish.outputs.html }}
  markdown:
    description: The path of the Markdown report.
    value: ${{ steps.publish.outputs.markdown }}
  sarif:
    description: The path of the SARIF report.
    value: ${{ steps.publish.outputs.sarif }}
  junit:
    description: The path of the JUnit report.
    value: ${{ steps.publish.outputs.junit }}
  site:
    description: With the command `site`, the folder that holds index.html.
    value: ${{ steps.prepare.outputs.site }}

# GitHub signals only a step's first process when it cancels a job, hence `exec`.
runs:
  using: composite
  steps:
    - name: Install ciguard
      id: install
      shell: bash
      run: exec python3 "$GITHUB_ACTION_PATH/action/install.py"
      env:
        INPUT_ADAPTER: ${{ inputs.adapter }}
        INPUT_DBT2: ${{ inputs.dbt2 }}
        INPUT_PYTHON: ${{ inputs.python }}

    - name: Find the project and the commit to compare with
      id: prepare
      shell: bash
      run: exec "$CIGUARD_PYTHON" "$GITHUB_ACTION_PATH/action/prepare.py"
      env:
        CIGUARD_PYTHON: ${{ steps.install.outputs.python }}
        CIGUARD_FOLDER: ${{ steps.install.outputs.folder }}
        INPUT_COMMAND: ${{ inputs.command }}
        INPUT_PROJECT_DIR: ${{ inputs.project-dir }}
        INPUT_PROFILES_DIR: ${{ inputs.profiles-dir }}
        INPUT_TARGET: ${{ inputs.target }}
        INPUT_VARS: ${{ inputs.vars }}
        INPUT_BASE: ${{ inputs.base }}
        INPUT_EXPECT_SAME: ${{ inputs.expect-same }}
        INPUT_KEEP: ${{ inputs.keep }}
        INPUT_ARGS: ${{ inputs.args }}
        INPUT_COMMENT: ${{ inputs.comment }}
        INPUT_TOKEN: ${{ inputs.token }}

    - name: Restore dbt's parse
      id: cache
      if: ${{ steps.prepare.outputs.restores-cache == 'true' }}
      uses: actions/cache/restore@55cc8345863c7cc4c66a329aec7e433d2d1c52a9 # v6.1.0
      with:
        path: ${{ steps.prepare.outputs.cache-path }}
        key: ${{ steps.prepare.outputs.cache-key }}
        restore-keys: ${{ steps.prepare.outputs.cache-prefix }}

    - name: Run ciguard
      shell: bash
      run: exec "$CIGUARD_PYTHON" "$GITHUB_ACTION_PATH/action/gate.py" 2>&1
      env:
        CIGUARD_PYTHON: ${{ steps.install.outputs.python }}
        CIGUARD_FOLDER: ${{ steps.install.outputs.folder }}

    - name: Drop what a killed run left
      if: ${{ cancelled() && steps.prepare.outputs.command == 'check' }}
      shell: bash
      run: exec "$CIGUARD_PYTHON" "$GITHUB_ACTION_PATH/action/gate.py" clean 2>&1
      env:
        CIGUARD_PYTHON: ${{ steps.install.outputs.python }}
        CIGUARD_FOLDER: ${{ steps.install.outputs.folder }}

    - name: Publish the report
      id: publish
      if: ${{ !cancelled() && steps.install.outcome == 'success' && inputs.command != 'site' && inputs.command != 'cache' && steps.prepare.outputs.command != 'clean' }}
      continue-on-error: true
      shell: bash
      run: exec "$CIGUARD_PYTHON" "$GITHUB_ACTION_PATH/action/publish.py"
      env:
        CIGUARD_PYTHON: ${{ steps.install.outputs.python }}
        CIGUARD_FOLDER: ${{ steps.install.outputs.folder }}
        INPUT_PROJECT_DIR: ${{ inputs.project-dir }}
        INPUT_COMMENT: ${{ inputs.comment }}
        INPUT_TOKEN: ${{ inputs.token }}

    - name: Save dbt's parse
      if: ${{ !cancelled() && steps.prepare.outputs.saves-cache == 'true' && steps.cache.outputs.cache-hit != 'true' }}
      uses: actions/cache/save@55cc8345863c7cc4c66a329aec7e433d2d1c52a9 # v6.1.0
      with:
        path: ${{ steps.prepare.outputs.cache-path }}
        key: ${{ steps.prepare.outputs.cache-key }}
