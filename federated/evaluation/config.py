"""The `federated.client_eval` section."""

from pipeline import schema


class ClientEval(schema.Section):
    pass
