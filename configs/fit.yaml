# EOFs of monthly anomalies, on the store that `make demo` writes. Paths start at this folder.
job: fit
source: ../pca-demo/field.zarr
output: ../pca-demo/anomalies-pca.zarr
overwrite: true
method:
  name: pca
  n_components: 3
  weights: coslat
  anomalies: month
  select:
    lat: -45..45
cluster: local # or threads, tcp://scheduler:8786, or {workers: 2, memory: 4GiB}
