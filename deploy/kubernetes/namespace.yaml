apiVersion: v1
kind: Namespace
metadata:
  name: rankwatch
  labels:
    pod-security.kubernetes.io/enforce: restricted
