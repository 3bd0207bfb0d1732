apiVersion: v2
name: bilgepump
description: Keeps finished containers from sinking a node, and etcd on the CPUs meant for it
type: application
version: 0.3.0
appVersion: 0.3.0
