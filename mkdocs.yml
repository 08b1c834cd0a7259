site_name: Recurra
site_description: Write a recurrent cell's step in plain PyTorch and train it as fused native code.
site_dir: build/manual
strict: true
# The pages then open from the disk too, with no server.
use_directory_urls: false

theme:
  name: readthedocs
  highlightjs: false # It would load from the network. Pygments colours the code instead.
  navigation_depth: 2
extra_css: [site/manual.css, site/code.css]
exclude_docs: "*.py\n__pycache__/"
hooks: [docs/site/hooks.py]
watch: [src]

validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: { permalink: "#" }

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_section_style: list
            docstring_options: { warn_missing_types: false, warn_unknown_params: false }
            extensions: [docs/site/inheritance.py]
            filters: # Private names, and methods that only Recurra calls.
              - "!^_"
              - "!^(prepare|restore|describe|takes_context|constraints|path_in)$"
            inherited_members: true
            members_order: alphabetical
            merge_init_into_class: true
            separate_signature: true
            line_length: 88
            show_bases: false
            show_labels: false
            show_root_toc_entry: false
            show_source: false

nav:
  - Start here: index.md
  - A short course:
      - course/one-step.md
      - course/bptt.md
      - course/gates.md
      - course/spikes.md
  - Tasks:
      - "lm: text and music": language-models.md
      - "classify: labels": classify.md
      - "regress: numbers": regress.md
      - "tag: a label for each word": tag.md
      - "translate: text to text": translate.md
      - "caption: picture to text": caption.md
      - "transcribe: speech to text": transcribe.md
      - "forecast: time series": forecast.md
  - Data and models:
      - Tables: tables.md
      - Sound, pictures and other files: media.md
      - Resuming, and several machines: training.md
      - Saved models: saved-models.md
      - Export to ONNX: export.md
      - GPUs: gpu.md
      - Limits and faults: limits.md
  - The library:
      - Writing a cell: writing-a-cell.md
      - Layers: layers.md
      - Built-in cells: cells.md
      - Drop-ins for torch.nn: drop-ins.md
      - Learning rules: learning-rules.md
      - Analysis: analysis.md
      - One update by hand: explain.md
  - Spikes, reservoirs, memories:
      - Spiking networks: spiking.md
      - Echo state networks: reservoirs.md
      - Liquid state machines: liquid.md
      - Hopfield memories: hopfield.md
  - Neural circuits:
      - Trial tasks: trial-tasks.md
      - Taking a circuit apart: taking-apart.md
      - Closed loops: closed-loops.md
      - Plasticity: plasticity.md
  - Moving from:
      - torch.nn: moving/torch.md
      - snnTorch: moving/snntorch.md
      - Norse: moving/norse.md
      - ReservoirPy: moving/reservoirpy.md
  - Results:
      - Benchmarks: benchmarks.md
      - Experiments: experiments.md
      - Gallery: gallery.md
  - Reference:
      - Command line: reference/command-line.md
      - recurra: reference/recurra.md
      - Trained models: reference/models.md
      - recurra.cells: reference/cells.md
      - recurra.nn: reference/nn.md
      - recurra.learning: reference/learning.md
      - recurra.analysis: reference/analysis.md
      - recurra.spiking: reference/spiking.md
      - recurra.neuro: reference/neuro.md
      - recurra.neuro.plasticity: reference/plasticity.md
      - Export, explain and experiments: reference/tools.md
  - For contributors:
      - Architecture: architecture.md
