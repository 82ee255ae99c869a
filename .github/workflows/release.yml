# Pushing the tag vX.Y.Z publishes that release. docs/development.md says what goes where.
name: release
on:
  push:
    tags: ["v*"]

permissions:
  contents: write
  packages: write

jobs:
  release:
    runs-on: ubuntu-24.04
    env:
      GH_TOKEN: ${{ github.token }}
    steps:
      - uses: actions/checkout@v4
        with: {persist-credentials: false}
      - uses: mamba-org/setup-micromamba@v2
      - uses: docker/setup-qemu-action@v3
      - uses: docker/setup-buildx-action@v3

      - name: Name the image and the version
        run: |
          echo "REPOSITORY=ghcr.io/${GITHUB_REPOSITORY,,}" >>"$GITHUB_ENV"
          echo "TAG=${GITHUB_REF_NAME#v}" >>"$GITHUB_ENV"

      - name: Refuse a tag that is not the package's version
        run: grep --line-regexp --fixed-strings "__version__ = \"$TAG\"" shim/__init__.py

      - run: make lint test
      - run: make dist REPOSITORY="$REPOSITORY"

      - name: Publish the image
        run: |
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          docker buildx build --push --platform linux/amd64,linux/arm64 --tag "$REPOSITORY:$TAG" \
            --build-arg VERSION="$TAG" --build-arg REVISION="$GITHUB_SHA" \
            --build-arg SOURCE="$GITHUB_SERVER_URL/$GITHUB_REPOSITORY" .

      - name: Publish the chart
        run: |
          .tools/bin/helm registry login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          .tools/bin/helm push "dist/podresources-shim-$TAG.tgz" "oci://$REPOSITORY/charts"

      - name: Publish the wheel and the other files
        run: |
          sed -n "/^## $TAG\$/,/^## /{/^## /!p}" CHANGELOG.md >notes.md
          gh release create "$GITHUB_REF_NAME" --verify-tag --notes-file notes.md dist/*
