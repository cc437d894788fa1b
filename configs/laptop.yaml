# A model folder for the store that `make demo` writes, on threads and in little memory.
# Run it again after the store has grown, and it adds only the new samples.
job: update
source: ../pca-demo/field.zarr
output: ../pca-demo/model
method: {n_components: 3, weights: coslat, memory_limit: 2GiB}
cluster: threads
