# A weekly fit from S3 to S3, on the Dask cluster of deploy/kubernetes.
# Credentials come from the environment, on the workers too.
job: fit
source: s3://your-bucket/field.zarr
output: s3://your-bucket/field-pca.zarr
overwrite: true
method: {n_components: 10, weights: coslat, anomalies: month}
cluster: tcp://pca-dist-scheduler:8786
schedule: {cron: "0 4 * * 0"}
