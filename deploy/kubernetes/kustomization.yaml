# Needs a Secret named leveret, with the keys cluster-secret and admin-password: see docs/deployment.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - services.yaml
  - statefulset.yaml
  - disruption-budget.yaml
images:
  - name: leveret
    # Where you have pushed the image.
    newName: leveret
    newTag: 0.1.0
