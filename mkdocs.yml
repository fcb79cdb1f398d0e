# The site that `make docs` builds. The build runs in build/, on a copy of this file and of the pages.
site_name: aioyarn
docs_dir: docs-source
site_dir: site

# Every page of docs/ has a line here. Its title is its first heading.
nav:
  - index.md
  - Tutorial: tutorial.md
  - How-to guides:
      - how-to/run-jobs.md
      - how-to/functions.md
      - how-to/files.md
      - how-to/find-jobs.md
      - how-to/fastapi.md
      - how-to/blocking.md
      - how-to/several-workers.md
      - how-to/testing.md
      - how-to/sweeps.md
      - how-to/services.md
      - how-to/mapreduce.md
      - how-to/spark.md
      - how-to/application-master.md
      - how-to/queues.md
      - how-to/capacity-scheduler.md
      - how-to/simulate.md
      - how-to/command-line.md
      - how-to/monitoring.md
      - how-to/usage.md
      - how-to/why-a-job-waits.md
      - how-to/several-machines.md
      - how-to/standby.md
      - how-to/slurm.md
  - Explanation:
      - explanation/sharing.md
      - explanation/security.md
      - explanation/recovery.md
      - explanation/logs.md
      - explanation/glossary.md
  - Reference:
      - reference/api.md
      - reference/api-applications.md
      - reference/api-records.md
      - reference/api-testing.md
      - reference/settings.md
      - reference/commands.md
      - reference/errors.md
      - reference/limits.md
      - reference/platforms.md
      - reference/environment.md
      - reference/command-line.md
      - reference/mapreduce.md
      - reference/slots.md
      - reference/slurm.md
      - reference/configuration.md
      - reference/traces.md
      - reference/state.md
      - reference/rest.md
      - reference/application-masters.md
      - reference/hadoop-rpc.md
      - reference/state-machines.md
  - The project:
      - performance.md
      - architecture.md

theme:
  font: false # The default fonts come from Google.
  favicon: assets/icon.svg
  logo: assets/icon.svg
  features: [content.code.copy, navigation.footer, navigation.sections, search.highlight]
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
      toggle: { icon: lucide/sun, name: Switch to dark }
    - media: "(prefers-color-scheme: dark)"
      scheme: slate
      toggle: { icon: lucide/moon, name: Switch to light }

plugins:
  - search:
      # The default separators without the underscore, so that a name such as max_pending stays one word.
      separator: '[\s\-,:!=\[\]()"`/.]+'
  - offline

extra:
  generator: false
  polyfills: [assets/iframe-worker.js] # Otherwise the offline plugin adds one from unpkg.com.
extra_css: [assets/manual.css]

markdown_extensions:
  - attr_list
  - tables
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      # GitHub's anchors, so that a link works both there and here.
      slugify: !!python/object/apply:pymdownx.slugs.slugify { kwds: { case: lower } }
