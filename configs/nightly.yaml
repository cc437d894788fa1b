# Every night, check the new samples and fold them in. deploy/compose.yaml serves this.
job: update
source: /data/field.zarr
output: /data/model
method: {n_components: 3, weights: coslat}
alpha: 0.01
hold_on_drift: true
keep: 30
cluster: tls://scheduler:8786
schedule: {cron: "0 3 * * *", timezone: UTC}
