"""Times pca-dist beside its peers. Run `make bench`, or `python -m benchmarks --help`."""
