# Score a store with the model that fit.yaml writes.
job: transform
model: ../pca-demo/anomalies-pca.zarr
source: ../pca-demo/field.zarr
output: ../pca-demo/scores.zarr
overwrite: true
cluster: threads
