"""Local differential privacy, randomised response, and estimates from data with planted records.

Records come from P = αF + (1 - α)G, where α is the `genuine` share and G the `decoys`. An informed
learner knows G. A blind one knows its family at most. After Beatson, Wang and Liu (2016).
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
