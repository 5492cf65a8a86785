site_name: genbound
site_description: Measure how much a model overfits, whom it exposes, and what you can promise about it.
use_directory_urls: false  # so that site/ opens from disk

theme:
  name: material
  font: false  # no request to a font host
  features: [content.code.copy, navigation.footer, navigation.sections]

nav:
  - Start: index.md
  - Tutorial: tutorial.md
  - Tasks:
      - tasks/audit.md
      - tasks/overfitting.md
      - tasks/privacy.md
      - tasks/fine-tuning.md
      - tasks/labels.md
      - tasks/compare.md
      - tasks/certify.md
      - tasks/time.md
      - tasks/gate.md
      - tasks/papers.md
      - tasks/cluster.md
  - Guide:
      - guide/data.md
      - guide/images.md
      - guide/learners.md
      - guide/unlabelled.md
      - guide/shipped-models.md
      - guide/encoders.md
      - guide/networks.md
      - guide/metrics.md
      - guide/reports.md
      - guide/warnings.md
      - guide/certificates.md
      - guide/running.md
      - guide/elsewhere.md
  - Theory:
      - theory/glossary.md
      - theory/every-bound.md
      - theory/proofs.md
      - theory/methods.md
      - theory/functions.md
  - Reference:
      - Commands and JSON: reference.md
      - run-folder.md
      - Python:
          - python/index.md
          - python/results.md
          - python/learners.md
          - python/bounds.md
  - Project:
      - results.md
      - performance.md
      - architecture.md
      - Changelog: changelog.md

validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.snippets:  # puts the changelog into the manual
      check_paths: true
  - pymdownx.superfences
  - toc:
      permalink: true

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            extensions: [scripts/docstring_examples.py]
            filters: ["!^_"]
            merge_init_into_class: false
            members_order: source
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            docstring_section_style: list
