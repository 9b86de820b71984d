{{- /* All but the pods is made from warren's source, and lacks only the namespace and the port. */}}
{{- $webhooks := list }}
{{- range $name := prepend .Values.families "common" }}
---
{{ $.Files.Get (printf "generated/%s.yaml" $name) | replace "{namespace}" $.Release.Namespace | replace "targetPort: 9443" (print "targetPort: " (include "warren.webhookPort" $)) }}
{{- end }}
{{- range $family := .Values.families }}
{{- $text := $.Files.Get (printf "generated/%s-webhooks.yaml" $family) }}
{{- $webhooks = concat $webhooks ($text | replace "{namespace}" $.Release.Namespace | fromYamlArray) }}
{{- end }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: warren
webhooks: {{ toJson $webhooks }}
