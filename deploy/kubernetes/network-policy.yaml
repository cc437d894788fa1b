# Dask runs any code that a client sends, so only these pods and the operator may connect.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: pca-dist
spec:
  podSelector:
    matchLabels: {dask.org/cluster-name: pca-dist}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {dask.org/cluster-name: pca-dist}
        - podSelector:
            matchLabels: {app.kubernetes.io/name: pca-dist-prefect-worker}
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: dask-operator}
