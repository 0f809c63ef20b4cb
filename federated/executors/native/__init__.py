"""This package runs plain SGD on a plain network, as machine code for this CPU.

On a client's small batches TensorFlow spends more between its kernels than in them. Here one call
trains many clients, updates the weights in place, and skips what ReLU has silenced.

`choice` and `network` say what is fit for it. `executor` runs a round through a `trainer`, which
calls `descent`. That takes steps with the layers' passes, in the memory that `layout` describes.
`corrections` states FedProx and SCAFFOLD as the one term that `terms` adds to a gradient.
"""
