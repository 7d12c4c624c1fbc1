site_name: twinlens
site_description: A folder of images and a few examples in; classes, tags, defects or regions out

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections]
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
    - media: "(prefers-color-scheme: dark)"
      scheme: slate

hooks: [docs/reference_hook.py]
exclude_docs: "*.py"

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            heading_level: 3
            members_order: source
            show_bases: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false

markdown_extensions: [pymdownx.superfences, pymdownx.highlight, tables]

nav:
  - Tutorials:
      - Find classes: index.md
      - Find tags: tags.md
      - Find defects: defects.md
      - Find regions: regions.md
      - Count objects: objects.md
  - How to:
      - Steer fit: fit.md
      - The classifier: classifier.md
      - Let the labels train the encoder: tuning.md
      - Bring images and labels: inputs.md
      - Audits and decisions: decisions.md
      - Read the report: report.md
      - Maps and large images: maps.md
      - Label more images: labelling.md
      - Paint regions and click objects: marking.md
      - New images, changed images and corrections: growing.md
      - Work with labelling tools: tools.md
      - Find similar images and copies: duplicates.md
      - Use Python: python.md
      - Distil a small, fast model: distilling.md
      - Export a model: export.md
      - Choose an encoder: encoders.md
      - Pretrain by a recipe: pretraining.md
      - Evaluate an encoder: evaluation.md
      - Use a GPU: gpu.md
      - Use many processes: scaling.md
  - Reference:
      - Commands and functions: reference.md
      - The run folder: runs.md
      - Methods: methods.md
      - Accuracy: accuracy.md
      - How often its figures hold: honesty.md
      - Speed: speed.md
