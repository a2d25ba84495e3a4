# Notebook 10's test of coverage at full size, on synthetic spectra. See docs/inference.md.
notebooks: [10]
analysis_model: xrts
analysis_spectra: 30
