# From the repository's root: conda env create -f environment.yml && conda activate planner
name: planner
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python>=3.11,<3.14
  - highspy>=1.11
  - ipykernel>=6.29
  - ipywidgets>=8.1
  - jinja2>=3.1
  - jupyterlab>=4.2
  - msgspec>=0.19
  - networkx>=3.3
  - numpy>=1.26
  - pandas>=2.2
  - papermill>=2.6
  - plotly>=6
  - pytest>=8
  - pyyaml>=6
  - pip
  # The package itself, and from PyPI the rest of what pyproject.toml lists, such as cel-python and ryaml.
  - pip:
      - -e .[test]
