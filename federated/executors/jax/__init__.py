"""This executor trains many clients side by side on each of JAX's devices.

A lane holds one client at a time. Clients of about one size form a group, which fills the lanes of
all devices and takes its steps together. `lanes` maps a client program over them, `widths` decides
how many there are, `groups` lays a cohort out in them, and `executor` runs any program that way.
`resident` lays out whole rounds, for `federated.engines.fused`.
"""
