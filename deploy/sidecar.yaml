# toolmend beside vLLM in each pod. First push the image, and create the keys:
#   kubectl create secret generic toolmend --from-literal=key=YOUR_KEY --from-literal=admin=ANOTHER_KEY
apiVersion: apps/v1
kind: Deployment
metadata: {name: llm}
spec:
  replicas: 2
  selector: {matchLabels: {app: llm}}
  template:
    metadata: {labels: {app: llm}}
    spec:
      # Longer than toolmend's 10 s pause and its 30 s for open requests, together.
      terminationGracePeriodSeconds: 55
      # A Service named toolmend would otherwise set TOOLMEND_PORT.
      enableServiceLinks: false
      containers:
        - name: vllm
          image: vllm/vllm-openai
          # On loopback, so that other pods reach it only through toolmend.
          args: [Qwen/Qwen3-8B, --host, 127.0.0.1, --enable-auto-tool-choice, --tool-call-parser, hermes]
          resources: {limits: {nvidia.com/gpu: 1}}
          readinessProbe:
            timeoutSeconds: 5
            exec:
              command: [python3, -c, "import urllib.request as u; u.urlopen('http://127.0.0.1:8000/health')"]
          # vLLM must keep answering until toolmend has finished its open requests.
          lifecycle: {preStop: {exec: {command: [sleep, "45"]}}}
        - name: toolmend
          image: YOUR_REGISTRY/toolmend
          args: [serve, --upstream, "http://127.0.0.1:8000", --log-format, json]
          env:
            - name: TOOLMEND_API_KEY
              valueFrom: {secretKeyRef: {name: toolmend, key: key}}
            - name: TOOLMEND_ADMIN_KEY
              valueFrom: {secretKeyRef: {name: toolmend, key: admin}}
          ports: [{containerPort: 8787}]
          livenessProbe: {httpGet: {path: /_toolmend/health, port: 8787}}
          # Kubernetes sends SIGTERM while the Service still routes to the pod. This pause lets the
          # pod be taken out first, so that no new request finds the port closed.
          lifecycle: {preStop: {exec: {command: [sleep, "10"]}}}
          resources: {requests: {cpu: 100m, memory: 256Mi}}
          securityContext: {runAsNonRoot: true, allowPrivilegeEscalation: false}
---
apiVersion: v1
kind: Service
metadata: {name: llm}
spec:
  selector: {app: llm}
  ports: [{port: 80, targetPort: 8787}]
