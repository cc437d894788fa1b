# For the Dask operator, which names the scheduler's service pca-dist-scheduler.
apiVersion: kubernetes.dask.org/v1
kind: DaskCluster
metadata:
  name: pca-dist
spec:
  scheduler:
    spec:
      automountServiceAccountToken: false
      securityContext: &pod
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: scheduler
          image: pca-dist:0.1.0
          args: [dask, scheduler, --no-dashboard]
          securityContext: &container
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          ports:
            - {name: tcp-comm, containerPort: 8786, protocol: TCP}
            - {name: http-dashboard, containerPort: 8787, protocol: TCP}
          resources:
            requests: {cpu: 500m, memory: 2Gi}
            limits: {memory: 2Gi}
          readinessProbe:
            httpGet: {port: http-dashboard, path: /health}
          livenessProbe:
            httpGet: {port: http-dashboard, path: /health}
            initialDelaySeconds: 30
            timeoutSeconds: 10
    service:
      type: ClusterIP
      selector:
        dask.org/cluster-name: pca-dist
        dask.org/component: scheduler
      ports:
        - {name: tcp-comm, port: 8786, targetPort: tcp-comm, protocol: TCP}
        - {name: http-dashboard, port: 8787, targetPort: http-dashboard, protocol: TCP}
  worker:
    replicas: 2
    spec:
      automountServiceAccountToken: false
      securityContext: *pod
      containers:
        - name: worker
          image: pca-dist:0.1.0
          args: [dask, worker, --name, $(DASK_WORKER_NAME), --nthreads, "4", --memory-limit, 7GiB, --no-dashboard]
          securityContext: *container
          envFrom:
            - secretRef: {name: pca-dist-s3}
          resources:
            requests: {cpu: "4", memory: 8Gi}
            limits: {memory: 8Gi}
