# Publishes dbt's documentation to GitHub Pages. Copy it to .github/workflows/, and
# under Settings > Pages choose "GitHub Actions" as the source.
name: dbt documentation
on:
  push:
    branches: [main]
  workflow_dispatch:
permissions: {}
concurrency:
  group: pages
jobs:
  site:
    runs-on: ubuntu-latest
    permissions:
      contents: read
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      # Replace OWNER/ciguard@main with the repository that hosts ciguard and a commit in it.
      - uses: OWNER/ciguard@main # zizmor: ignore[unpinned-uses]
        id: ciguard
        with:
          command: site
          adapter: postgres
        env:
          DBT_ENV_SECRET_PASSWORD: ${{ secrets.DBT_PASSWORD }}
      - uses: actions/upload-pages-artifact@fc324d3547104276b827a68afc52ff2a11cc49c9 # v5.0.0
        with:
          path: ${{ steps.ciguard.outputs.site }}
  publish:
    needs: site
    runs-on: ubuntu-latest
    permissions:
      pages: write # to publish
      id-token: write # to prove where the site comes from
    environment:
      name: github-pages
      url: ${{ steps.pages.outputs.page_url }}
    steps:
      - uses: actions/deploy-pages@cd2ce8fcbc39b97be8ca5fce6e763baed58fa128 # v5.0.0
        id: pages
