# Workers and the dashboard, for a Kafka and a Redis that you already run. Set the image and the addresses, then:
#   kubectl create secret generic stream-canopy --from-literal=redis-url=redis://redis:6379/0 \
#     --from-literal=web-token="$(openssl rand -hex 24)"
#   kubectl apply -f deploy/kubernetes.yaml
apiVersion: v1
kind: ConfigMap
metadata:
  name: stream-canopy
data:
  config.yaml: |
    kafka:
      bootstrap_servers: kafka:9092
    redis:
      url: file:/run/secrets/stream-canopy/redis-url
    monitor:
      host: 0.0.0.0
      port: 9464
      log_format: json
    web:
      host: 0.0.0.0
      port: 8080
      token: file:/run/secrets/stream-canopy/web-token
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: stream-canopy-worker
spec:
  replicas: 2
  # A model that is warming up or full is not ready, and that must not block the rollout which mends it.
  strategy:
    rollingUpdate: {maxUnavailable: 100%}
  selector:
    matchLabels: {app: stream-canopy-worker}
  template:
    metadata:
      labels: {app: stream-canopy-worker}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "9464"}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 30
      securityContext: {runAsNonRoot: true, runAsUser: 10001, fsGroup: 10001, seccompProfile: {type: RuntimeDefault}}
      containers:
        - name: worker
          image: stream-canopy:0.1.0
          args: [run, -c, /etc/stream-canopy/config.yaml]
          ports: [{name: monitor, containerPort: 9464}]
          startupProbe: {httpGet: {path: /live, port: monitor}, periodSeconds: 2, failureThreshold: 60}
          livenessProbe: {httpGet: {path: /live, port: monitor}, periodSeconds: 20, timeoutSeconds: 15}
          readinessProbe: {httpGet: {path: /ready, port: monitor}, periodSeconds: 10, timeoutSeconds: 5}
          resources:
            requests: {cpu: "1", memory: 1Gi}
            limits: {memory: 4Gi}
          securityContext: {readOnlyRootFilesystem: true, allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
          volumeMounts:
            - {name: config, mountPath: /etc/stream-canopy}
            - {name: secrets, mountPath: /run/secrets/stream-canopy}
            - {name: kernels, mountPath: /var/cache/stream-canopy}
      volumes:
        - {name: config, configMap: {name: stream-canopy}}
        - {name: secrets, secret: {secretName: stream-canopy}}
        - {name: kernels, emptyDir: {}}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: stream-canopy-dashboard
spec:
  replicas: 1
  selector:
    matchLabels: {app: stream-canopy-dashboard}
  template:
    metadata:
      labels: {app: stream-canopy-dashboard}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext: {runAsNonRoot: true, runAsUser: 10001, fsGroup: 10001, seccompProfile: {type: RuntimeDefault}}
      containers:
        - name: dashboard
          image: stream-canopy:0.1.0
          args: [serve, -c, /etc/stream-canopy/config.yaml]
          ports: [{name: http, containerPort: 8080}]
          livenessProbe: {tcpSocket: {port: http}, initialDelaySeconds: 10}
          readinessProbe: {httpGet: {path: /healthz, port: http}, timeoutSeconds: 5}
          resources:
            requests: {cpu: 200m, memory: 512Mi}
            limits: {memory: 2Gi}
          securityContext: {readOnlyRootFilesystem: true, allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
          volumeMounts:
            - {name: config, mountPath: /etc/stream-canopy}
            - {name: secrets, mountPath: /run/secrets/stream-canopy}
            - {name: kernels, mountPath: /var/cache/stream-canopy}
      volumes:
        - {name: config, configMap: {name: stream-canopy}}
        - {name: secrets, secret: {secretName: stream-canopy}}
        - {name: kernels, emptyDir: {}}
---
apiVersion: v1
kind: Service
metadata:
  name: stream-canopy-dashboard
spec:
  selector: {app: stream-canopy-dashboard}
  ports: [{name: http, port: 80, targetPort: http}]
