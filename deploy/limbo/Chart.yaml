apiVersion: v2
name: limbo
description: Shows what in your Kubernetes clusters is failing to delete, why, and the safest way to fix it.
type: application
version: 0.1.0
appVersion: 0.1.0
