"""The Gaussian process that preselects offspring. SciPy's submodules load on first use."""
