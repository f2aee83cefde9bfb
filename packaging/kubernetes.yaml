# Three nodes, at tidelog:9092 within their namespace. It needs Kubernetes 1.28, and your own registry's image.
#
#   kubectl create secret generic tidelog --from-file=peer.secret=<(openssl rand -hex 32)
#   kubectl apply -f packaging/kubernetes.yaml
apiVersion: v1
kind: Service
metadata:
  name: tidelog
spec:
  clusterIP: None
  # No node is ready before it has found the others.
  publishNotReadyAddresses: true
  selector: { app: tidelog }
  ports:
    - { name: kafka, port: 9092 }
    - { name: http, port: 9308 }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: tidelog
spec:
  maxUnavailable: 1
  selector:
    matchLabels: { app: tidelog }
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: tidelog
spec:
  serviceName: tidelog
  replicas: 3
  # A cluster is founded only when all of its first nodes run.
  podManagementPolicy: Parallel
  selector:
    matchLabels: { app: tidelog }
  template:
    metadata:
      labels: { app: tidelog }
    spec:
      enableServiceLinks: false
      securityContext: { runAsNonRoot: true, fsGroup: 1000, fsGroupChangePolicy: OnRootMismatch }
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: DoNotSchedule
          labelSelector:
            matchLabels: { app: tidelog }
      containers:
        - name: tidelog
          image: tidelog
          env:
            - name: POD
              valueFrom:
                fieldRef: { fieldPath: metadata.name }
            - name: NAMESPACE
              valueFrom:
                fieldRef: { fieldPath: metadata.namespace }
            - name: TIDELOG_NODE_ID
              valueFrom:
                fieldRef: { fieldPath: "metadata.labels['apps.kubernetes.io/pod-index']" }
            - name: TIDELOG_PEER_SECRET
              valueFrom:
                secretKeyRef: { name: tidelog, key: peer.secret }
            - name: TIDELOG_PEERS
              value: 0=tidelog-0.tidelog:9192,1=tidelog-1.tidelog:9192,2=tidelog-2.tidelog:9192
            - name: TIDELOG_PEER_LISTENER
              value: 0.0.0.0:9192
            - name: TIDELOG_ADVERTISED_LISTENERS
              value: $(POD).tidelog.$(NAMESPACE).svc:9092
          ports:
            - { name: kafka, containerPort: 9092 }
            - { name: peer, containerPort: 9192 }
            - { name: http, containerPort: 9308 }
          livenessProbe:
            httpGet: { path: /healthz, port: http }
          # A rolling update waits for this, so the next node stops only when this one has caught up.
          readinessProbe:
            httpGet: { path: /readyz, port: http }
            periodSeconds: 2
          resources:
            requests: { cpu: 500m, memory: 1Gi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: data, mountPath: /var/lib/kafka/data }
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: { storage: 20Gi }
