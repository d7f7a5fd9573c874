# Copy this to .github/workflows/model.yml, and check-model to ci/. Then set two variables of your repository:
# DFRUN_REPOSITORY, the OWNER/NAME of a repository with dfrun's source, and DFRUN_COMMIT, the commit to use.
name: model
on: [push, pull_request]
permissions:
  contents: read

jobs:
  train:
    runs-on: ubuntu-latest
    container: debian:12
    timeout-minutes: 30 # MAX_TIME, and room to build dfrun the first time
    steps:
      - uses: actions/checkout@v4

      - id: package
        uses: actions/cache@v4
        with:
          path: dfrun-source/build/*.deb
          key: dfrun-debian-12-${{ vars.DFRUN_COMMIT }}
      - if: steps.package.outputs.cache-hit != 'true'
        uses: actions/checkout@v4
        with:
          repository: ${{ vars.DFRUN_REPOSITORY }}
          ref: ${{ vars.DFRUN_COMMIT }}
          path: dfrun-source
      - name: Build dfrun
        if: steps.package.outputs.cache-hit != 'true'
        run: apt-get update && apt-get install -y make && make -C dfrun-source deb
      - name: Install dfrun
        run: apt-get update && apt-get install -y ./dfrun-source/build/*.deb

      - name: Check and train
        run: ci/check-model model.yaml 'accuracy>=0.9' >>"$GITHUB_STEP_SUMMARY"
        env:
          MAX_TIME: 5m

      - if: always()
        uses: actions/upload-artifact@v4
        with:
          name: run
          path: runs/ci
          if-no-files-found: ignore
