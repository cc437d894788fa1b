# Runs each flow as a process of its own, so it needs no rights in the Kubernetes API.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: pca-dist-prefect-worker
spec:
  replicas: 1
  selector:
    matchLabels: {app.kubernetes.io/name: pca-dist-prefect-worker}
  template:
    metadata:
      labels:
        app.kubernetes.io/name: pca-dist-prefect-worker
    spec:
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: worker
          image: pca-dist:0.1.0
          args: [prefect, worker, start, --pool, pca-dist, --type, process, --limit, "1", --with-healthcheck]
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          envFrom:
            - secretRef: {name: pca-dist-prefect}
            - secretRef: {name: pca-dist-s3}
          resources:
            requests: {cpu: "1", memory: 4Gi}
            limits: {memory: 4Gi}
          livenessProbe:
            httpGet: {port: 8080, path: /health}
            initialDelaySeconds: 60
            periodSeconds: 30
