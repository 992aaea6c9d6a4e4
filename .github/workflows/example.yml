name: the action on examples/shop
on:
  pull_request:
  push:
    branches: [main]
permissions: {}
concurrency:
  group: example-${{ github.ref }}
  cancel-in-progress: true
jobs:
  shop:
    runs-on: ubuntu-latest
    timeout-minutes: 15
    permissions:
      contents: read
      pull-requests: write # for the comment
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - uses: ./ # zizmor: ignore[self-repository] the checkout is what is being tested
        id: ciguard
        with:
          adapter: duckdb
          project-dir: examples/shop
          # The example rarely changes, so build all of it. A fork can only verify its own change.
          args: ${{ !github.event.pull_request.head.repo.fork && '--all' || '' }}
      - uses: actions/upload-artifact@043fb46d1a93c77aae656e7c1c64a875d1fc6a0a # v7.0.1
        if: ${{ !cancelled() && steps.ciguard.outputs.html }}
        with:
          name: ciguard-report
          path: ${{ steps.ciguard.outputs.html }}
