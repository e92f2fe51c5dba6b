site_name: gpuwire
docs_dir: ..
site_dir: ../../build/site
exclude_docs: site/
use_directory_urls: false # So that the pages also work as files.
strict: true
validation: {anchors: warn}
theme:
  name: material
  font: false
  features: [navigation.sections, content.code.copy]
hooks: [hooks.py]
markdown_extensions: [pymdownx.superfences, {toc: {permalink: true}}]
plugins:
- search
- mkdocstrings:
    handlers:
      python:
        paths: [../../python]
        options:
          allow_inspection: false
          show_source: false
          filters: ["!^_"]
          merge_init_into_class: true
          show_if_no_docstring: true
          show_signature_annotations: true
          separate_signature: true
nav:
- Overview: index.md
- installing.md
- changelog.md
- Tutorials: [tutorials/radio.md, tutorials/detector.md, tutorials/tone.md, tutorials/kv-cache.md]
- How-to guides: [tuning.md, nixl.md, recording.md, sharing.md, inference.md, plugins.md, coming-from.md]
- Reference:
  - glossary.md
  - command.md
  - configuration.md
  - instruments.md
  - reorder.md
  - sending.md
  - engines.md
  - library.md
  - python.md
  - transfer.md
  - device.md
  - security.md
  - benchmarks.md
  - results.md
  - performance.md
  - support.md
  - Python API: python-api.md
  - C++ API: cpp-api.md
- Internals: [internals.md, contributing.md]
