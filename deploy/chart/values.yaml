# These mean what the options of `warren manifests` do.

# warren's container image. It has to be given.
image: ""
# The families of APIs to serve.
families: [storage, features, gpu, metal, tpu]
# Where each node's storage comes from, as `warren agent --pool` takes it.
pool: file:/var/lib/warren/pool
# Run agents only on the nodes that have these labels.
nodeSelector: {}
# The folder beneath which nodes mount jobs' storage.
mounts: /mnt/nnf
# The kubelets' own folder, which is their --root-dir.
kubeletDir: /var/lib/kubelet
# The port on which the API server reaches the operator's pods.
webhookPort: 9443
