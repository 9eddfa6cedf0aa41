"""A mock of many API servers on loopback, for the sizes and faults that a real control plane cannot supply cheaply.

Every cluster has the same calm objects, which are rendered from byte templates and take no memory. The benchmark adds
stuck ones through `client.Mock`. The mock has no writes, RBAC, compression or logs. It honours a selector on
`metadata.name`, and any other selector matches nothing.
"""
