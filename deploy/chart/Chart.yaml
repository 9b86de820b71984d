apiVersion: v2
name: warren
description: Runs the hardware of an HPC or AI cluster from Kubernetes
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.33.0-0"
