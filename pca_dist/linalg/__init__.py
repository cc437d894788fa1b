"""Pure array code: mergeable summaries and the algebra on them. No Dask, no I/O."""
