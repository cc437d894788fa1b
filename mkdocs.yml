site_name: pca-dist
strict: true
use_directory_urls: false # so that site/index.html opens from the disk
hooks: [docs/tools/layout.py]
theme: {name: mkdocs, color_mode: auto}
validation: {omitted_files: warn, absolute_links: warn, unrecognized_links: warn, anchors: warn}

nav:
  - Home: README.md
  - Tutorials:
      - docs/tutorials/climate.md
      - docs/tutorials/cells.md
      - docs/tutorials/ancestry.md
      - docs/tutorials/embeddings.md
      - docs/tutorials/plant.md
      - docs/examples.md
  - How to:
      - docs/python.md
      - docs/command.md
      - docs/migrating.md
      - docs/tables.md
      - docs/outputs.md
      - docs/preparation.md
      - docs/trends.md
      - docs/climate.md
      - docs/patterns.md
      - docs/coupled.md
      - docs/plots.md
      - docs/for-each.md
      - docs/clusters.md
      - docs/schedules.md
      - docs/updates.md
      - docs/monitoring.md
      - docs/deployment.md
      - docs/tls-and-slurm.md
  - Explanation:
      - docs/choosing.md
      - docs/diagnostics.md
      - docs/relatives.md
      - docs/accuracy.md
      - docs/performance.md
  - Reference:
      - docs/glossary.md
      - docs/sources.md
      - docs/objects.md
      - docs/reference/api.md
      - docs/reference/command.md
      - docs/reference/config.md
      - docs/reference/variables.md
      - docs/result-format.md
  - Develop:
      - docs/architecture.md
      - docs/contributing.md
      - CHANGELOG.md
