"""Direct encoding from `pure-ldp`, which also needs scikit-learn and statsmodels installed."""

from pure_ldp.frequency_oracles.direct_encoding import DEClient, DEServer

PLAIN, PROJECTED = 0, 2  # its settings of `normalization`


def collect(codes, categories, epsilon):
    """Its own index mapper counts from 1, so `codes` is a list of 1 to K."""
    client, server = DEClient(epsilon, categories), DEServer(epsilon, categories)
    server.aggregate_all([client.privatise(code) for code in codes])
    return server


def shares(server, normalization=PLAIN):
    counts = server.estimate_all(range(1, server.d + 1), True, normalization)
    return counts / server.n
