site_name: mixtura
site_description: Mixture models and the EM algorithm
strict: true
theme:
  name: readthedocs
  highlightjs: false
validation:
  anchors: warn
nav:
  - Home: index.md
  - Choosing a model: models.md
  - Migrating from other tools: migrating.md
  - Command line: command-line.md
  - Plots and reports: plots.md
  - Inference: conclusions.md
  - Large data: large-data.md
  - Images: images.md
  - Registration: registration.md
  - Extending: extending.md
  - Architecture: architecture.md
  - Saved format: format.md
  - Limits: limits.md
  - Benchmarks: benchmarks.md
  - API reference: api.md
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_style: numpy
            docstring_options: { warnings: false }
            docstring_section_style: list
            filters: ["!^_"]
            heading_level: 3
            inherited_members: true
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_source: false
