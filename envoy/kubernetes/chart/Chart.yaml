apiVersion: v2
name: nilgate
description: nilgate's limiter, which shares counts between a gateway's pods
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.25.0-0"
