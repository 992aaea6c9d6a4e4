# These run the ciguard on your PATH, beside your dbt. Each judges the whole change, so it takes no
# file names, and it also runs for a commit that only deletes files.
- id: ciguard-verify
  name: ciguard verify
  description: Refuse a commit whose affected models have not passed `ciguard test`.
  entry: ciguard verify --staged
  language: system
  always_run: true
  pass_filenames: false
  stages: [pre-commit]

- id: ciguard-lint
  name: ciguard lint
  description: Lint the changed SQL with sqlfluff.
  entry: ciguard lint
  language: system
  always_run: true
  pass_filenames: false
  stages: [pre-commit]

- id: ciguard-format
  name: ciguard format
  description: Tidy the layout and keyword case of the changed SQL.
  entry: ciguard format
  language: system
  always_run: true
  pass_filenames: false
  stages: [pre-commit]
