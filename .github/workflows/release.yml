name: Release

on:
  push:
    branches: [main]

concurrency: release

permissions:
  contents: read

jobs:
  checks:
    uses: ./.github/workflows/ci.yml

  prebuild:
    strategy:
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm]
    runs-on: ${{ matrix.runner }}
    # An old Debian, because a binary needs at least the glibc and libstdc++ that it was built with.
    container: node:20-bullseye
    steps:
      - uses: actions/checkout@v5
      - run: git config --global --add safe.directory "$GITHUB_WORKSPACE"
      - run: npm run build
      - name: Check that both were built
        run: ls packages/shm/prebuilds/*/*.node packages/triton-backend/prebuilds/*/*.so
      - name: Test them
        run: npx vitest run packages/shm/test/system-region.test.ts packages/triton-backend
      - uses: actions/upload-artifact@v4
        with:
          name: prebuild-${{ matrix.runner }}
          path: packages/*/prebuilds
          if-no-files-found: error

  publish:
    needs: [checks, prebuild]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
      pull-requests: write
      id-token: write # npm trusts this workflow by its OpenID token, and signs the provenance with it.
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0
      - uses: actions/setup-node@v5
        with:
          node-version: 24 # Trusted publishing needs npm 11.5.1 or later.
      - run: npm run build
      - uses: actions/download-artifact@v5
        with:
          pattern: prebuild-*
          merge-multiple: true
          path: packages
      - name: Name the repository that provenance is checked against
        run: npm pkg set "repository.url=git+$GITHUB_SERVER_URL/$GITHUB_REPOSITORY.git" --workspace=packages
      - name: Link the packages' READMEs to this commit's manual
        # The version pull request must not commit the links.
        if: hashFiles('.changeset/*.md') == ''
        run: node tools/dist/release/link-readmes.js "$GITHUB_SERVER_URL/$GITHUB_REPOSITORY/blob/$GITHUB_SHA"
      - name: Open the version pull request, or publish what it versioned
        uses: changesets/action@v1
        with:
          version: npm run release:version
          publish: npm run release:publish
        env:
          GITHUB_TOKEN: ${{ secrets.GITHUB_TOKEN }}
