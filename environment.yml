# conda env create -f environment.yml && conda activate icflib
# conda-forge's pytorch resolves to a CUDA build where the solver sees a GPU driver, and to a CPU build
# otherwise. On a login node without one, put CONDA_OVERRIDE_CUDA=12.9 (your driver's version) in front.
name: icflib
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.14
  - pytorch>=2.11
  - numpy>=2
  - scipy>=1.15
  - h5py>=3.11
  - tqdm>=4.66
  - emcee>=3.1.6
  - beautifulsoup4>=4.12
  - hdf5plugin>=5
  - imagecodecs>=2024.6.1
  - netcdf4>=1.7.4
  - openpyxl>=3.1
  - pandas>=2.2.2
  - pint>=0.24.4
  - pyarrow>=17
  - tifffile>=2024.6.18
  - matplotlib-base>=3.9
  - cloudpickle>=3
  - filelock>=3.30
  - ipykernel>=6.29
  - ipywidgets>=8.1
  - nbconvert>=7.16
  - psutil>=6
  - pydantic>=2.7
  - pyyaml>=6.0.1
  - jupyterlab
  - pip
  - pip:
      - --editable .  # also brings papermill, xraydb and ziamath
