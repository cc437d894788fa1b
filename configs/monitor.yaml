# Find anomalies and drift with the model folder that laptop.yaml writes.
job: monitor
model: ../pca-demo/model
source: ../pca-demo/field.zarr
output: ../pca-demo/check.zarr
overwrite: true
alpha: 0.01
cluster: threads
