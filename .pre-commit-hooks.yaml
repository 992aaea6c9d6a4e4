# These run the ciguard on your PATH, or else the one that ran `ciguard init` in the clone. Each judges
# the whole change, so it takes no file names, and it also runs for a commit that only deletes files.
- id: ciguard-verify
  name: ciguard verify
  description: Refuse a commit whose affected models have not passed `ciguard test`.
  entry: sh -c 'exec "$(command -v ciguard || git config ciguard.program || echo ciguard)" "$@"' ciguard verify --staged
  language: system
  always_run: true
  pass_filenames: false
  stages: [pre-commit]

- id: ciguard-lint
  name: ciguard lint
  description: Lint the changed SQL with sqlfluff.
  entry: sh -c 'exec "$(command -v ciguard || git config ciguard.program || echo ciguard)" "$@"' ciguard lint
  language: system
  always_run: true
  pass_filenames: false
  stages: [pre-commit]

- id: ciguard-format
  name: ciguard format
  description: Tidy the layout and keyword case of the changed SQL.
  entry: sh -c 'exec "$(command -v ciguard || git config ciguard.program || echo ciguard)" "$@"' ciguard format
  language: system
  always_run: true
  pass_filenames: false
  stages: [pre-commit]
