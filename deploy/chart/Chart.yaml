apiVersion: v2
name: warren
description: Runs the hardware of an HPC or AI cluster from Kubernetes
type: application
version: 0.1.0
appVersion: 0.1.0
# For ValidatingAdmissionPolicy, and for tokens that name their node.
kubeVersion: ">=1.30.0-0"
