# Copy to azure-pipelines.yml. It expects the jobs of docs/ci.md, and a requirements.txt that names doit-cross.
# Define the pipeline variables RESULTS_READ_URL, RESULTS_WRITE_URL and UPLOAD_TOKEN. The first two may be empty.
trigger:
  branches:
    include: [main]
  tags:
    include: ["v*"]
pr: [main]

pool:
  vmImage: ubuntu-24.04

variables:
  DOIT_CROSS_CACHE: $(Pipeline.Workspace)/caches/downloads
  CCACHE_DIR: $(Pipeline.Workspace)/caches/ccache

jobs:
  - job: plan
    steps:
      - checkout: self
        fetchDepth: 0 # --since needs the history
      - task: UsePythonVersion@0
        inputs:
          versionSpec: "3.12"
      - bash: pip install -r requirements.txt
      # The times are fetched once, here, because all shards must get the same ones.
      - task: DownloadBuildArtifacts@1
        continueOnError: true # the first run has none
        inputs:
          buildType: specific
          project: $(System.TeamProjectId)
          pipeline: $(System.DefinitionId)
          buildVersionToDownload: latestFromBranch
          branchName: refs/heads/main
          allowPartiallySucceededBuilds: true
          artifactName: reports
          itemPattern: reports/summary.json
          downloadPath: build
      - bash: |
          set -eo pipefail
          # A pull request is checked out as a merge, whose first parent is its target.
          needed=$(doit check_need_ci --print ${SYSTEM_PULLREQUEST_TARGETBRANCH:+--since=HEAD^1})
          matrix() { doit ci_matrix --format=azure --stage="$1" | sed 's/"runner":""/"runner":"Azure Pipelines"/g'; }
          build=$(matrix 1/2)
          test=$(matrix 2/2)
          echo "##vso[task.setvariable variable=needed;isOutput=true]$needed"
          echo "##vso[task.setvariable variable=build;isOutput=true]$build"
          echo "##vso[task.setvariable variable=test;isOutput=true]$test"
          mkdir -p build/reports
          [ -f build/reports/summary.json ] || echo '{"format": 1, "tests": []}' > build/reports/summary.json
        name: ask
      - task: PublishBuildArtifacts@1
        inputs:
          PathtoPublish: build/reports
          ArtifactName: timings

  - job: build
    dependsOn: plan
    condition: and(succeeded(), eq(dependencies.plan.outputs['ask.needed'], 'true'))
    strategy:
      matrix: $[ dependencies.plan.outputs['ask.build'] ]
    pool:
      name: $(runner)
      vmImage: ubuntu-24.04
    workspace:
      clean: all
    steps:
      - task: UsePythonVersion@0
        inputs:
          versionSpec: "3.12"
      - bash: pip install -r requirements.txt
      - bash: |
          set -e
          sudo apt-get update
          sudo apt-get install -y ninja-build ccache qemu-user strace g++-aarch64-linux-gnu g++-arm-linux-gnueabihf
        condition: and(succeeded(), eq(variables.runner, 'Azure Pipelines'))
      - task: Cache@2
        inputs:
          path: $(Pipeline.Workspace)/caches
          key: 'caches | "$(id)" | "$(Build.SourceVersion)"'
          restoreKeys: 'caches | "$(id)"'
      - bash: |
          mkdir -p "$DOIT_CROSS_CACHE" build/archives dist # the tasks fail on a folder that is not there
          echo "$DOIT_ARGS" | xargs env -u DOIT_ARGS -u ARGS doit
        displayName: doit
        env:
          DOIT_ARGS: $(args) --summary=build/summaries/$(id).json
      # Unlike pipeline artifacts, build artifacts take files from several jobs, and from a job that is run again.
      - task: PublishBuildArtifacts@1
        condition: and(succeeded(), ne(variables.archive, ''))
        inputs:
          PathtoPublish: build/archives
          ArtifactName: archives
      - task: PublishBuildArtifacts@1
        condition: and(succeeded(), startsWith(variables['Build.SourceBranch'], 'refs/tags/'))
        inputs:
          PathtoPublish: dist
          ArtifactName: packages
      - task: PublishBuildArtifacts@1
        condition: succeededOrFailed()
        inputs:
          PathtoPublish: build/summaries
          ArtifactName: summaries

  - job: test
    dependsOn: [plan, build]
    strategy:
      matrix: $[ dependencies.plan.outputs['ask.test'] ]
    pool:
      name: $(runner)
      vmImage: ubuntu-24.04
    workspace:
      clean: all
    variables:
      DOIT_CROSS_STORE: $(RESULTS_READ_URL)
      DOIT_CROSS_STORE_WRITE: "false"
    steps:
      - task: UsePythonVersion@0
        inputs:
          versionSpec: "3.12"
      - bash: pip install -r requirements.txt
      - bash: |
          set -e
          sudo apt-get update
          sudo apt-get install -y qemu-user strace
        condition: and(succeeded(), eq(variables.runner, 'Azure Pipelines'))
      - task: DownloadBuildArtifacts@1
        inputs:
          downloadType: specific
          itemPattern: |
            timings/summary.json
            archives/$(archive)
          downloadPath: build
      # A pull request reads the shared passes, and does not write them.
      - bash: |
          echo "##vso[task.setvariable variable=DOIT_CROSS_STORE;isSecret=true]$URL"
          echo "##vso[task.setvariable variable=DOIT_CROSS_STORE_WRITE]true"
        condition: and(succeeded(), ne(variables['Build.Reason'], 'PullRequest'))
        env:
          URL: $(RESULTS_WRITE_URL)
      - bash: |
          if [ -n "$DOIT_CROSS_RESULTS" ]; then
            printf '[results]\nremote = "{env:DOIT_CROSS_RESULTS}"\nwrite = %s\n' "$WRITE" > doit-cross.local.toml
          fi
          # A test that reads the whole environment must see the same one in every shard, or its pass is not shared.
          echo "$DOIT_ARGS" | xargs env -u DOIT_ARGS -u ARGS -u ID -u NAME -u SHARD -u WRITE doit
        displayName: doit
        env:
          DOIT_ARGS: $(args) --timings=build/timings/summary.json --summary=build/summaries/$(id).json
          DOIT_CROSS_RESULTS: $(DOIT_CROSS_STORE)
          WRITE: $(DOIT_CROSS_STORE_WRITE)
      - task: PublishBuildArtifacts@1
        condition: succeededOrFailed()
        inputs:
          PathtoPublish: build/summaries
          ArtifactName: summaries

  - job: merge
    dependsOn: [plan, build, test]
    condition: and(not(canceled()), eq(dependencies.plan.outputs['ask.needed'], 'true'))
    steps:
      - task: UsePythonVersion@0
        inputs:
          versionSpec: "3.12"
      - bash: pip install -r requirements.txt
      - task: DownloadBuildArtifacts@1
        inputs:
          artifactName: summaries
          downloadPath: build
      - bash: |
          doit-cross merge build/summaries/*.json \
            --summary=build/reports/summary.json --junit=build/reports/junit.xml --report=build/reports/report.html
        displayName: merge
      - task: PublishTestResults@2
        condition: succeededOrFailed()
        inputs:
          testResultsFiles: build/reports/junit.xml
      - task: PublishBuildArtifacts@1
        condition: succeededOrFailed()
        inputs:
          PathtoPublish: build/reports
          ArtifactName: reports

  - job: release
    dependsOn: [build, test, merge]
    condition: and(succeeded(), startsWith(variables['Build.SourceBranch'], 'refs/tags/'))
    steps:
      - task: UsePythonVersion@0
        inputs:
          versionSpec: "3.12"
      - bash: pip install -r requirements.txt
      - task: DownloadBuildArtifacts@1
        inputs:
          artifactName: packages
          downloadPath: build
      - bash: doit upload --packages=build/packages
        displayName: upload
        env:
          DOIT_CROSS_UPLOAD_TOKEN: $(UPLOAD_TOKEN)
